"""Masks from prototypes: their targets, their loss and their decoding."""

from dataclasses import replace

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

from ppdet_lite.batches import Images, Predictions
from ppdet_lite.columns import Masks
from ppdet_lite.columns.masks import encode_mask
from ppdet_lite.columns.patches import BOX_MASK_LEVELS
from ppdet_lite.export.masks import mask_output
from ppdet_lite.modeling.losses.masks import dice_loss, mask_targets
from ppdet_lite.modeling.prototypes import PrototypeMasks
from ppdet_lite.runtime import BackendOptions
from ppdet_lite.runtime.comparison import Difference, compare_detections, synthetic_samples
from ppdet_lite.runtime.exported import ExportedNetwork
from ppdet_lite.tasks import InstanceSegmentation
from tests.export.small_models import lively_trainer, write_dataset
from tests.modeling.scenes import masked_batch, random_batch
from tests.zoo.families import tiny_model

SIZES = np.float32([[70, 100], [30, 41], [48, 64]])
BOXES = [[10.2, 5.3, 80.1, 50.7], [-20, -20, 200, 200], [300, 0, 310, 9], [3.1, 4.2, 40.3, 30.4]]


def predictions(within_boxes, counts=(3, 0, 1)):
    rng, count = np.random.default_rng(0), sum(counts)
    im_shape = np.float32([[48, 64], [48, 64], [24, 32]])  # the last image is padded
    images = Images(
        paddle.zeros([3, 3, 48, 64]), *map(paddle.to_tensor, (im_shape, im_shape / SIZES))
    )
    rows = np.c_[np.zeros(4), [0.9, 0.8, 0.7, 0.6], BOXES][:count]
    arrays = rng.normal(size=(count, 2)), rng.normal(size=(3, 2, 12, 16)), rows
    *tensors, rows = (paddle.to_tensor(one, "float32") for one in arrays)
    masks = PrototypeMasks(*tensors, images, 0.5 if within_boxes else 0.0, within_boxes)
    return Predictions(rows, paddle.to_tensor(counts, "int32"), {"masks": masks}), images


def decode(found, masks):
    outputs = [found.rows.numpy(), found.counts.numpy(), masks]
    pairs = zip(InstanceSegmentation().decode(outputs, range(3), SIZES), SIZES, strict=True)
    return [mask for one, size in pairs for mask in one.extra["masks"].to_numpy(size.astype(int))]


@pytest.mark.parametrize("within_boxes", [True, False])
def test_the_host_and_the_graph_give_the_resized_masks(within_boxes):
    found, images = predictions(within_boxes)
    masks = found.extra["masks"]
    on_host = decode(found, masks.packed().numpy())
    whole, packed = (mask_output(found, images, paddle.full([1], flag)) for flag in (0.0, 1.0))
    assert whole.shape == [4, 70, 100]
    for output in (whole.numpy(), packed.numpy()[None].astype("f") / BOX_MASK_LEVELS):
        assert sum((a != b).sum() for a, b in zip(decode(found, output), on_host, strict=True)) < 3

    for row, image in enumerate([0, 0, 0, 2]):
        scale = images.scale_factor.numpy()[image]
        values = (masks.coefficients[row].reshape([2, 1, 1]) * masks.prototypes[image]).sum(0)
        values = (F.sigmoid(values) if within_boxes else values).unsqueeze([0, 1])
        if within_boxes:
            x1, y1, x2, y2 = np.ceil(BOXES[row] * np.tile(scale[::-1], 2)).astype(int).clip(0)
            inside = np.zeros((48, 64), np.float32)
            inside[y1:y2, x1:x2] = 1
            values = F.interpolate(values, [48, 64], mode="bilinear") * paddle.to_tensor(inside)
        size = np.rint((48, 64) / scale).astype(int).tolist()
        expected = F.interpolate(values, size, mode="bilinear").numpy()[0, 0] > masks.threshold
        expected = expected[: len(on_host[row]), : on_host[row].shape[1]]
        assert expected.any() != (within_boxes and row == 2)
        assert (expected != on_host[row]).sum() <= 0.04 * expected.sum()


def test_a_graph_gives_no_masks_without_detections():
    found, images = predictions(True, (0, 0, 0))
    assert mask_output(found, images, paddle.zeros([1])).shape == [0, 70, 100]
    assert decode(found, found.extra["masks"].packed().numpy()) == []


def test_targets_are_the_covered_share_of_each_cell():
    pixels = np.zeros((64, 64), np.uint8)
    pixels[6:16, 60:] = 1
    polygon = [np.float64([[60, 6], [64, 6], [64, 16], [60, 16]])]
    columns = Masks.of([encode_mask(pixels, 64, 64), []]), Masks.of([polygon])
    batch = random_batch((2, 1))
    batch = batch._replace(targets=batch.targets._replace(extra={"masks": columns}))
    for at_corners, column in ((False, [0, 128, 255, 255]), (True, [0, 0, 255, 255])):
        expected = np.zeros((3, 16, 16))
        expected[::2, :4, 15] = column
        np.testing.assert_array_equal(mask_targets(batch, 4, at_corners=at_corners), expected)


def test_dice_loss():
    logits, targets = paddle.to_tensor([[[99.0, 99], [-99, -99]], [[1.0, 0], [0, 0]]])
    np.testing.assert_allclose(dice_loss(logits, targets), [1 - 3 / 4, 0], atol=1e-6)


@pytest.mark.parametrize("counts", [(2, 0, 3), (30, 1)])
def test_the_mask_loss_counts_each_positive_once(counts):
    model, batch = tiny_model("ppyoloe_seg"), masked_batch(counts, epoch=99)
    head, outputs = model.yolo_head, model.compute_outputs(batch).head
    assignment, targets = head.assign(outputs.detection, batch), mask_targets(batch, 4) / 255
    coefficients, prototypes = outputs.coefficients.numpy(), outputs.prototypes.numpy()
    expected, centers = 0, np.arange(16) * 4 + 2
    for row in np.flatnonzero(assignment.valid.numpy()):
        image, point = divmod(assignment.points[row].item(), coefficients.shape[1])
        target = targets[sum(counts[:image]) + assignment.gt_index[row].item() % max(counts)]
        logits = np.tensordot(coefficients[image, point], prototypes[image], 1)
        box = assignment.boxes[row].numpy().reshape(2, 2, 1)
        columns, rows = (centers > box[0] - 4) & (centers < box[1] + 4)
        expected += (np.logaddexp(0, logits) - logits * target)[rows][:, columns].mean()
    loss = head.loss(outputs, batch).terms["loss_mask"] * head.loss_normalizer(assignment, batch)
    assert expected > 5 and loss.item() == pytest.approx(expected, rel=1e-4)


def test_paddledetections_targets_warn_at_other_sizes_than_640(caplog):
    tiny_model("ppyoloe_seg", "PPYOLOEInsHead.legacy_targets=true").loss(masked_batch((1, 1)))
    assert "legacy_targets to false" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    "format", ["paddle", pytest.param("onnx", marks=pytest.mark.needs("paddle3"))]
)
def test_an_export_gives_other_tools_whole_masks(format, tmp_path):
    trainer = lively_trainer("ppyoloe_seg", write_dataset(tmp_path))
    network = ExportedNetwork(trainer.export(tmp_path / "export", format=format), BackendOptions())
    batch = network.manifest.pipeline()(synthetic_samples())
    expected = network(batch)
    network.manifest = replace(network.manifest, box_masks=None)
    outputs = network.run_graph(batch)
    assert outputs[2].shape[1:] == tuple(np.rint(batch.im_shape / batch.scale_factor).max(axis=0))
    assert np.unique(outputs[2]).tolist() == [0, 1]
    difference = Difference.largest(
        map(compare_detections, expected, network.decode(outputs, batch))
    )
    assert difference.compared >= 30 and difference.is_small
