"""The parts of an R-CNN: anchors, deltas, RoIAlign, proposals, mask targets and pasting."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from pycocotools import mask as coco_mask

from ppdet_lite.batches import Images, Predictions
from ppdet_lite.columns import Masks
from ppdet_lite.columns.patches import BOX_MASK_LEVELS
from ppdet_lite.export.masks import mask_output
from ppdet_lite.modeling import ShapeSpec
from ppdet_lite.modeling.anchors import AnchorGenerator
from ppdet_lite.modeling.assigners.masks import MaskAssigner
from ppdet_lite.modeling.deltas import apply_deltas, get_deltas
from ppdet_lite.modeling.heads import mask as mask_head
from ppdet_lite.modeling.heads.rpn import ProposalGenerator, RPNOutputs
from ppdet_lite.modeling.necks.fpn import FPN
from ppdet_lite.modeling.rois import RoIAlign, RoIs

OBJECT, FAR = [0, 0, 10, 10], [50, 50, 60, 60]


def tensor(values):
    return paddle.to_tensor(np.float32(values))


def rois(*images):
    counts = paddle.to_tensor([len(boxes) for boxes in images], "int32")
    return RoIs(tensor([box for boxes in images for box in boxes]), counts)


def test_anchors_go_by_row_then_column_then_size_then_ratio():
    anchors = AnchorGenerator([4, 8], [0.25, 1], [16], 0.5)(0, paddle.zeros([1, 1, 2, 3])).numpy()
    assert anchors.shape == (2 * 3 * 4, 4)
    assert anchors[:4].tolist() == [[4, 7, 12, 9], [6, 6, 10, 10], [0, 6, 16, 10], [4, 4, 12, 12]]
    assert (anchors[[4, 12]] - anchors[0]).tolist() == [[16, 0, 16, 0], [0, 16, 0, 16]]


def test_deltas_decode_to_their_targets_and_the_scale_is_limited():
    box, target, weights = tensor([[0, 0, 10, 20]]), tensor([[5, 0, 25, 10]]), (10, 10, 5, 5)
    deltas = get_deltas(box, target, weights)
    np.testing.assert_allclose(deltas, [[10, -2.5, 5 * np.log(2), -5 * np.log(2)]], rtol=1e-6)
    np.testing.assert_allclose(apply_deltas(box, deltas, weights), target, atol=1e-5)
    assert np.isfinite(apply_deltas(box, deltas * 1e4, weights).numpy()).all()


def numbered_pyramid(**settings):
    """An extractor, and features whose value is ten times the image's number plus the level's."""
    strides = [4, 8, 16, 32]
    images = tensor([0, 10]).reshape([2, 1, 1, 1])
    features = [images + paddle.full([1, 1, 512 // s, 512 // s], n) for n, s in enumerate(strides)]
    extractor = RoIAlign(2, aligned=True, **settings)
    return extractor.for_levels([ShapeSpec(1, stride) for stride in strides]), features


def squares(*images):
    return [[[0, 0, side, side] for side in sides] for sides in images]


def test_an_roi_is_pooled_from_its_own_image_at_the_level_for_its_size():
    extract, features = numbered_pyramid()
    pooled = extract(features, rois(*squares([500, 20], [224, 223, 111])))
    np.testing.assert_allclose(pooled[:, 0, 0, 0], [3, 0, 12, 11, 10], atol=1e-3)


@pytest.mark.parametrize("settings", [{}, {"start_level": 1, "end_level": 2}, {"end_level": 0}])
def test_training_pools_as_prediction_does_and_drops_the_padding(settings):
    extract, features = numbered_pyramid(**settings)
    boxes = squares([500, 0, 20, np.nan, 448], [224, 223, 0, 111, 30])
    distributed = extract.distribute(tensor(boxes))
    rows = distributed.rows.tolist()
    assert sorted(rows) == [0, 2, 4, 5, 6, 8, 9]
    expected = extract(features, rois(*boxes)).numpy()[rows]
    np.testing.assert_array_equal(extract.pool(features, distributed), expected)


@pytest.mark.parametrize("box", [[0, 0, 0, 0], [5, 5, 5, 90], [0, 0, 1e-9, 9], [np.nan] * 4])
def test_a_box_without_area_is_pooled_to_finite_values(box):
    extract, features = numbered_pyramid()
    in_training = extract.pool(features, extract.distribute(tensor([[box], [box]])))
    assert in_training[:, 0, 0, 0].tolist() == [0]
    assert extract(features, rois([box], [box]))[:, 0, 0, 0].tolist() == [0, 10]


def test_the_pyramid_takes_odd_sizes():
    neck = FPN([1, 1], 1, [1 / 4, 1 / 8], extra_stage=0)
    neck.fpn_res4_sum.weight.set_value(np.pad(np.ones((1, 1, 1, 1), "f"), [(0,), (0,), (1,), (1,)]))
    coarse = paddle.randn([1, 1, 3, 4])
    even, odd = (neck([paddle.zeros([1, 1, *size]), coarse])[0] for size in [(6, 8), (5, 7)])
    np.testing.assert_allclose(odd, even[:, :, :5, :7], atol=1e-6)


@pytest.mark.parametrize(("limit", "lefts"), [(2, [30, 0]), (3, [0, 30, 60])])
def test_proposals_are_the_best_of_all_levels(limit, lefts):
    def level(logit, left):
        anchor = tensor([[left, 0, left + 10, 10]])
        return RPNOutputs(paddle.full([1, 1, 1, 1], logit), paddle.zeros([1, 4, 1, 1]), anchor)

    levels = [level(-1, 0), level(5, 30), level(-2, 60)]
    found = ProposalGenerator(post_nms_top_n=limit)(levels, tensor([[99, 99]]))
    assert (found.boxes[:, 0].tolist(), found.counts.tolist()) == (lefts, [limit])


def test_an_image_with_only_nan_logits_gets_one_empty_proposal():
    logits = tensor([[np.nan, np.nan], [np.nan, 1], [2, 1]]).reshape([3, 1, 1, 2])
    level = RPNOutputs(logits, paddle.zeros([3, 4, 1, 2]), tensor([OBJECT, FAR]))
    found = ProposalGenerator(post_nms_top_n=3)([level], tensor([[99, 99]] * 3))
    assert found.counts.tolist() == [1, 1, 2]
    assert found.boxes.tolist() == [[0, 0, 0, 0], FAR, OBJECT, FAR]


def segmentations_of_two_bars():
    pixels = np.zeros((30, 40), np.uint8, order="F")
    pixels[4:8, 10:26] = pixels[12:20, 10:14] = 1
    changes = np.flatnonzero(np.diff(pixels.ravel("F"))) + 1
    encoded = coco_mask.encode(pixels)
    bars = [[10, 4, 26, 8], [10, 12, 14, 20]]
    return [
        [np.float64(bar)[[[0, 1], [2, 1], [2, 3], [0, 3]]] for bar in bars],
        encoded,
        encoded | {"counts": encoded["counts"].decode()},
        encoded | {"counts": np.diff([0, *changes, pixels.size]).tolist()},
    ]


@pytest.mark.parametrize("segmentation", segmentations_of_two_bars())
def test_polygons_and_run_lengths_give_the_same_targets(segmentation):
    boxes = np.float32([[10, 4, 26, 20], [12, 6, 16, 10], [-20, 12, 12, 44]])
    expected = np.zeros((3, 8, 8), bool)
    expected[0, :2] = expected[0, 4:, :2] = expected[1, :4] = True
    found = MaskAssigner(8)(segmentation, boxes)
    np.testing.assert_array_equal(found[:2], expected[:2])
    assert not found[2, 2:].any()


@pytest.mark.parametrize("threshold", [0.1, 0.5])
def test_pasting_is_bilinear_on_the_host_and_in_a_graph(threshold):
    masks = tensor(np.random.default_rng(0).random((3, 7, 7)))
    boxes = np.float32([[3.3, 5.1, 40.7, 20.2], [0, 0, 9, 30], [-8, 20, 70, 41]])
    box_masks = mask_head.MaskPostProcess(threshold)(masks)
    pasted = Masks.from_detections(box_masks.numpy(), np.arange(3), boxes, (30, 50))
    images = Images(None, tensor([[50, 100], [60, 20]]), tensor([[2, 2]] * 2))
    found = Predictions(tensor(np.pad(boxes, ((0, 0), (2, 0)))), None, {"masks": box_masks})
    whole, levels = (mask_output(found, images, tensor([n])) for n in (0, 1))
    centers = np.stack(np.meshgrid(np.arange(50), np.arange(30)), axis=2) + 0.5
    grid = [(centers - box[:2]) / (box[2:] - box[:2]) * 2 - 1 for box in boxes]
    expected = F.grid_sample(masks.unsqueeze(1), tensor(grid), align_corners=False)[:, 0]
    np.testing.assert_array_equal(pasted.to_numpy((30, 50)), expected >= threshold)
    np.testing.assert_array_equal(whole, expected >= threshold)
    np.testing.assert_allclose(levels.numpy() / BOX_MASK_LEVELS, box_masks[:, 0], atol=4e-5)
