"""Mask RT-DETR's own parts. tests/zoo has the contract that it shares with the other families."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.assigners.hungarian import HungarianMatcher
from ppdet_lite.modeling.losses.mask_dino import MaskDINOLoss
from ppdet_lite.modeling.losses.masks import mask_targets
from ppdet_lite.modeling.queries import MaskSamples, TransformerOutputs
from ppdet_lite.modeling.transformers.denoising import Denoising
from ppdet_lite.modeling.transformers.mask_rtdetr import _boxes_around
from tests.modeling.scenes import masked_batch, total
from tests.modeling.test_detr_parts import LAYERS, QUERIES, scene
from tests.zoo.families import tiny_model

POINTS = 64


def masked_scene(counts):
    """Query n predicts prototype n, and object n's mask is that of the query n before the last."""
    outputs, gt = scene(counts)
    prototypes = np.random.default_rng(0).normal(size=(len(counts), QUERIES, POINTS))
    targets = prototypes[:, ::-1][:, : max(counts)] > 0
    parts = prototypes, targets, np.ones(targets.shape[:2])
    samples = MaskSamples(*(paddle.to_tensor(np.float32(one)) for one in parts))
    coefficients = paddle.eye(QUERIES).tile([LAYERS, len(counts), 1, 1])
    return outputs._replace(mask_coefficients=coefficients), gt._replace(masks=samples)


@pytest.mark.parametrize("cost", ["mask", "dice"])
def test_masks_decide_the_matching(cost):
    costs = {"class": 0, "bbox": 0, "giou": 0, "mask": 0, "dice": 0, cost: 1}
    matches = HungarianMatcher(costs, True, with_mask=True)(*masked_scene((3, 0, 2)))
    assert matches.queries.tolist() == [[4, 3, 2, 14, 13]] * LAYERS


def test_objects_without_masks_are_matched_and_rated_by_their_boxes():
    outputs, gt = masked_scene((3, 0, 2))
    gt = gt._replace(masks=gt.masks._replace(weights=gt.masks.weights * 0))
    with_masks, without = (
        HungarianMatcher({"dice": 1e3}, True, with_mask=one)(outputs, gt) for one in (True, False)
    )
    assert with_masks.queries.tolist() == without.queries.tolist()
    by_masks, by_boxes = (
        MaskDINOLoss(
            vfl_iou_type=one, matcher=lambda *_: without, use_focal_loss=True, use_vfl=True
        )(TransformerOutputs(outputs), gt, lambda count: count)
        for one in ("mask", "bbox")
    )
    assert by_masks.terms["loss_class"].item() == by_boxes.terms["loss_class"].item()


def test_each_match_compares_its_own_mask_and_favours_uncertain_points():
    outputs, gt = masked_scene((3, 0, 2))
    matcher = HungarianMatcher({"dice": 100}, True, with_mask=True)
    loss = MaskDINOLoss(matcher=matcher, use_focal_loss=True)
    terms = loss(TransformerOutputs(outputs), gt, lambda count: count).terms
    logits = gt.masks.prototypes.numpy().reshape(-1, POINTS)[[4, 3, 2, 14, 13]]
    is_uncertain = abs(logits) < np.quantile(abs(logits), 0.25, axis=1, keepdims=True)
    weights, scores = 0.25 + 3 * is_uncertain, F.sigmoid(paddle.to_tensor(logits)).numpy()
    entropy = (np.logaddexp(0, -abs(logits)) * weights).mean()
    shared, both = (
        (one * weights).sum(1) for one in (scores * (logits > 0), scores + (logits > 0))
    )
    assert terms["loss_mask"].item() == pytest.approx(5 * entropy, rel=1e-4)
    dice = np.mean(1 - (2 * shared + 1) / (both + 1))
    assert terms["loss_dice_aux"].item() == pytest.approx(5 * dice, rel=1e-4)


def test_targets_and_prototypes_are_sampled_at_the_same_pixels():
    batch = masked_batch((2, 0, 1))
    positions = paddle.to_tensor(np.float32([np.mgrid[:16, :16]] * 3))
    samples = MaskDINOLoss(num_sample_points=250, matcher=None).sample_masks(batch, positions)
    rows, columns = samples.prototypes.numpy()[0].astype(int)
    expected = mask_targets(batch, 4)[:, rows, columns] / 255
    assert expected.any(axis=1).all() and not samples.targets[1].numpy().any()
    np.testing.assert_allclose(samples.targets.numpy()[[0, 0, 2], [0, 1, 0]], expected, atol=1e-6)


def test_a_query_starts_from_the_box_around_its_mask():
    masks = -np.ones((1, 2, 4, 8), np.float32)
    masks[0, 0, 1, 2] = masks[0, 0, 3, 5] = 1
    boxes = _boxes_around(paddle.to_tensor(masks))
    np.testing.assert_allclose(boxes, [[[0.5, 0.625, 0.5, 0.75], [0, 0, 0, 0]]], atol=1e-6)


def test_denoising_may_leave_out_the_negative_copies():
    noisy = Denoising(3, 6, 0, 0, is_contrastive=False)(scene((3, 2))[1], QUERIES)
    assert noisy.matches.queries.tolist() == [[0, 1, 2, 3, 4, 5, 6, 7, 9, 10]]
    assert noisy.bias.shape == [6 + QUERIES] * 2


def test_options_leave_no_parameter_unused():
    options = "MaskRTDETR={num_denoising: 0, mask_enhanced: false}", "MaskDINOLoss.aux_loss=false"
    model = tiny_model("mask_rtdetr", *options)
    total(model(masked_batch((2, 1)))).backward()
    assert all(p.stop_gradient or p.grad is not None for p in model.parameters())


@pytest.mark.parametrize(
    ("name", "option", "words"),
    [
        ("mask_rtdetr", "with_mask=false", "masks need all of"),
        ("mask_rtdetr", "DINOHead.loss=DINOLoss", "masks need all of"),
        ("rtdetr", "with_mask=true", "masks need all of"),
        ("rtdetr", "DETR.transformer=MaskRTDETR", "neck: MaskHybridEncoder"),
        ("mask_rtdetr", "PatchBackbone.strides=[8,16,32]", "must begin with 4 and 8"),
    ],
)
def test_parts_that_do_not_fit_are_refused(name, option, words):
    with pytest.raises(ConfigError, match=words):
        tiny_model(name, option)
