"""YOLOv3's targets, loss, box decoding and backbones."""

import math

import numpy as np
import paddle
import pytest

from ppdet_lite.batches import Batch, Targets
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.anchor_maps import AnchorMap
from ppdet_lite.modeling.assigners.best_anchor import assign_level, match_shapes
from ppdet_lite.modeling.backbones.darknet import DarkNet
from ppdet_lite.modeling.backbones.mobilenet import MobileNetV3
from ppdet_lite.modeling.heads.yolov3 import YOLOBox, YOLOv3Head
from ppdet_lite.modeling.losses.yolov3 import IouAwareLoss, IouLoss, YOLOv3Loss
from ppdet_lite.modeling.necks.yolov3_fpn import PPYOLOFPN, PPYOLOTinyFPN
from tests.gpu_rules.autocast import autocast
from tests.gpu_rules.kernels import gpu_kernels
from tests.modeling.scenes import CLASSES, random_batch, random_images, random_targets
from tests.zoo.families import tiny_model

ANCHORS = ((8, 8), (12, 20), (24, 16))
LOG_2 = math.log(2)


def blank_level(count=1, anchors=ANCHORS):
    """Of a 64 x 64 image, so 2 x 2 cells."""
    return AnchorMap(paddle.zeros([count, len(anchors), 5 + CLASSES, 2, 2]), anchors, 32)


def one_object(box, weight=1.0):
    arrays = (np.float32([[box]]), [[1]], [[True]], [[False]], np.float32([[weight]]))
    return Targets(*map(paddle.to_tensor, arrays), counts=(1,))


def losses_of_blank_outputs(targets, **options):
    head = YOLOv3Head([1], ANCHORS, [[0, 1, 2]], CLASSES, YOLOv3Loss(downsample=[32], **options))
    terms = head.loss([blank_level()], Batch(random_images(1), targets)).terms
    return {name: term.item() for name, term in terms.items()}


def reference_assignment(boxes, labels, iou_thresh):
    """Maps (anchor, cell) to its object and its classes, by a loop over the objects."""
    matched, classes = {}, {}
    for index, ((x1, y1, x2, y2), label) in enumerate(zip(boxes, labels, strict=True)):
        overlaps = np.minimum(ANCHORS, [x2 - x1, y2 - y1]).prod(axis=1)
        ious = overlaps / (np.prod(ANCHORS, axis=1) + (x2 - x1) * (y2 - y1) - overlaps)
        cell = int((y1 + y2) // 64 * 2 + (x1 + x2) // 64)
        for anchor, iou in enumerate(ious):
            if anchor == ious.argmax() or (iou > iou_thresh and (anchor, cell) not in matched):
                matched[anchor, cell] = index
                classes.setdefault((anchor, cell), set()).add(label)
    return {slot: (index, classes[slot]) for slot, index in matched.items()}


@pytest.mark.parametrize("iou_thresh", [1.0, 0.3])
@pytest.mark.parametrize("seed", range(4))
def test_conflicts_in_a_cell_are_resolved_as_in_the_reference(seed, iou_thresh):
    targets = random_targets((9, 0, 3), 64, seed)
    found = assign_level(match_shapes(targets, ANCHORS), blank_level(3), [0, 1, 2], iou_thresh)
    cells, weights, _, classes, _ = (part.numpy() for part in found)
    for image, count in enumerate(targets.counts):
        boxes, labels = targets.boxes.numpy()[image], targets.labels.numpy()[image]
        expected = reference_assignment(boxes[:count], labels[:count], iou_thresh)
        assert weights[image].sum() == len(expected)
        assert expected == {
            (anchor, cells[image, anchor, n]): (n, set(np.flatnonzero(classes[image, anchor, n])))
            for anchor, n in np.argwhere(weights[image])
        }


@pytest.mark.parametrize("weight", [1.0, 0.25])
def test_the_loss_of_one_object_by_hand(weight):
    small = 2 - 20 * 16 / 64**2
    assert losses_of_blank_outputs(one_object((30, 2, 50, 18), weight)) == pytest.approx(
        {
            "loss_xy": 2 * LOG_2 * small * weight,
            "loss_wh": math.log(24 / 20) * small * weight,
            "loss_obj": (11 + weight) * LOG_2,
            "loss_cls": CLASSES * LOG_2 * weight,
        },
        rel=1e-5,
    )


def test_a_box_above_ignore_thresh_is_not_background():
    on_the_first_cell = one_object((4, 8, 28, 24))
    lenient = losses_of_blank_outputs(on_the_first_cell, ignore_thresh=0.3)
    assert lenient["loss_obj"] == pytest.approx(11 * LOG_2)  # without the anchor of 12 x 20


@pytest.mark.parametrize("box", [(10, 10, 10, 30), (60, 60, 68, 68), (-9, -9, 3, 3)])
def test_a_flat_box_or_one_centerd_off_the_image_gives_finite_losses(box):
    assert np.isfinite(list(losses_of_blank_outputs(one_object(box)).values())).all()


@pytest.mark.parametrize("scale_x_y", [1.0, 1.1])
def test_decoding_equals_paddles_operator(scale_x_y):
    logits = paddle.to_tensor(np.float32(np.random.default_rng(0).normal(size=(2, 3, 8, 2, 3)) * 2))
    images = random_images(2, 64, 96)._replace(scale_factor=paddle.to_tensor([[0.5, 2.0]] * 2))
    found = YOLOBox(0.3, scale_x_y=scale_x_y)([AnchorMap(logits, ANCHORS, 32)], images)
    sizes, anchors = paddle.to_tensor([[128, 48]] * 2, "int32"), np.ravel(ANCHORS).tolist()
    boxes, scores = paddle.vision.ops.yolo_box(
        logits.flatten(1, 2), sizes, anchors, CLASSES, 0.3, 32, scale_x_y=scale_x_y
    )
    np.testing.assert_allclose(found.scores.transpose([0, 2, 1]), scores, atol=1e-6)
    kept = scores.numpy().any(axis=2)
    inside = boxes.numpy().clip(0, [47, 127, 47, 127])
    np.testing.assert_allclose(found.boxes.numpy()[kept], inside[kept], atol=1e-3)


def with_reader_targets(**changes):
    head = tiny_model("yolov3").yolo_head
    settings = {
        "anchors": np.array(head.anchors).tolist(),
        "anchor_masks": np.array(head.anchor_masks).tolist(),
        "downsample_ratios": [32, 16, 8],
    }
    step = {"Gt2YoloTarget": settings | changes}
    return tiny_model("yolov3", f"TrainReader.batch_transforms=[{step}]")


def test_the_readers_iou_thresh_reaches_the_loss():
    def positives(model):
        return model(random_batch((4,))).terms["loss_cls"].item()

    assert positives(with_reader_targets(iou_thresh=0.2)) > 1.5 * positives(with_reader_targets())


def test_a_reader_with_other_anchors_is_refused_for_training_only():
    model = with_reader_targets(anchors=[[5, 5]] * 9)
    assert model.candidates(random_images(1)).boxes.shape == [1, 3 * (4 + 16 + 64), 4]
    with pytest.raises(ConfigError, match=r"Gt2YoloTarget has the anchors \[\[5, 5\]"):
        model(random_batch((1,)))


def test_levels_of_other_strides_than_stated_are_refused():
    model = tiny_model("yolov3", "MobileNet.feature_maps=[2, 4, 6]")
    for use in (lambda batch: model(batch), lambda batch: model.predict(batch.images)):
        with pytest.raises(ConfigError, match="stride of 16, not 32"):
            use(random_batch((1,)))


def test_darknet_has_the_published_names_and_freezes_up_to_a_stage():
    backbone = DarkNet(num_stages=3, return_idx=[1, 2], freeze_at=1)
    trainable = {name: not p.stop_gradient for name, p in backbone.named_parameters()}
    assert not trainable["downsample0.conv_bn_layer.conv.weight"]
    assert not trainable["stage.1.stage.1.1.conv2.batch_norm.bias"]
    assert trainable["stage.1.downsample.conv_bn_layer.conv.weight"]
    assert trainable["stage.2.basicblock0.conv1.conv.weight"]
    levels = backbone(random_images(1).image)
    assert [(x.shape[1], 64 // x.shape[2]) for x in levels] == backbone.out_shape


def test_mobilenet_v3_has_one_learning_rate_for_every_three_blocks():
    backbone = MobileNetV3(model_name="small", feature_maps=[4, 9, 12], lr_mult_list=[0.1, 0.5])
    multipliers = {
        name: p.optimize_attr["learning_rate"] for name, p in backbone.named_parameters()
    }
    assert (
        multipliers["conv2.mid_se.conv1.bias"] == multipliers["conv4.linear_conv.bn.weight"] == 0.1
    )
    assert (
        multipliers["conv5.expand_conv.conv.weight"]
        == multipliers["conv12.linear_conv.conv.weight"]
        == 0.5
    )
    assert backbone.out_shape == [(24, 8), (48, 16), (96, 32)]


def test_pp_yolos_iou_losses():
    """The first anchor's box is 8 x 8 at the cell's center, and the object's is half of it."""
    loss = YOLOv3Loss(downsample=[32], iou_loss=IouLoss(), iou_aware_loss=IouAwareLoss())
    head = YOLOv3Head([1], ANCHORS, [[0, 1, 2]], CLASSES, loss, iou_aware=True)
    level = blank_level()._replace(iou_logits=paddle.ones([1, 3, 1, 2, 2]))
    terms = head.loss([level], Batch(random_images(1), one_object([12, 12, 16, 20]))).terms
    assert terms["loss_iou"].item() == pytest.approx(2.5 * (1 - 0.5**2) * (2 - 32 / 64**2))
    assert terms["loss_iou_aware"].item() == pytest.approx(math.log1p(math.e) - 0.5)


@pytest.mark.parametrize(
    "neck",
    [
        lambda: PPYOLOFPN([4, 4], coord_conv=True, conv_block_num=0, drop_block=True, spp=True),
        lambda: PPYOLOTinyFPN([4, 4], [8, 4], drop_block=True, spp=True),
    ],
)
def test_pp_yolos_necks_keep_a_gpus_rules_down_to_one_pixel(neck):
    neck, stages = neck(), [paddle.rand([2, 4, side, side]) for side in (2, 1)]
    with gpu_kernels():
        levels = neck(stages)
    assert [level.shape[1] for level in levels] == [shape.channels for shape in neck.out_shape]
    assert all(np.isfinite(level.numpy()).all() for level in levels)
    with autocast("O1") as faults:
        neck(stages)
    assert not faults
