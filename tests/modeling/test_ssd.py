"""SSD's priors, matching, hard negatives and backbones."""

import math

import numpy as np
import paddle
import pytest

from ppdet_lite.batches import Batch, Targets
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.anchors import AnchorOutputs
from ppdet_lite.modeling.assigners.max_iou import match_priors
from ppdet_lite.modeling.backbones.ghostnet import GhostNet
from ppdet_lite.modeling.backbones.mobilenet import MobileNet, MobileNetV3
from ppdet_lite.modeling.backbones.vgg import ExtraBlock, extra_block
from ppdet_lite.modeling.losses.ssd import SSDLoss
from ppdet_lite.modeling.ops import native
from ppdet_lite.modeling.priors import AnchorGeneratorSSD
from ppdet_lite.weights import Weights, load_pretrained, model_arrays
from tests.gpu_rules.autocast import autocast
from tests.gpu_rules.kernels import gpu_kernels
from tests.modeling.scenes import masked_batch, random_images, total
from tests.modeling.test_partial_labels import (
    ALL_CLASSES,
    EVERYWHERE,
    LAST_CLASS,
    assert_only_labelled_classes_fall,
    gradients,
    head_outputs,
)
from tests.zoo.families import tiny_model


def objects(*boxes):
    valid = np.ones((1, len(boxes)), bool)
    arrays = (np.float32([boxes]), np.arange(len(boxes))[None], valid, ~valid, np.float32(valid))
    return Targets(*map(paddle.to_tensor, arrays), counts=(len(boxes),))


@pytest.mark.parametrize(("step", "flip", "squares_first"), [(0, True, False), (16, False, True)])
def test_priors_equal_those_of_paddles_operator(step, flip, squares_first):
    feature, image = paddle.zeros([1, 1, 3, 5]), paddle.zeros([1, 3, 40, 70])
    options = {"flip": flip, "clip": flip, "min_max_aspect_ratios_order": squares_first}
    ours = AnchorGeneratorSSD([step], [[2, 3]], min_sizes=[20], max_sizes=[30], **options)
    expected, _ = paddle.vision.ops.prior_box(
        feature, image, [20.0], [30.0], [2.0, 3.0], steps=[float(step)] * 2, **options
    )
    np.testing.assert_allclose(ours([feature], image), expected.reshape([-1, 4]), atol=1e-6)


def test_sizes_follow_from_the_ratios():
    priors = AnchorGeneratorSSD(
        min_ratio=20, max_ratio=95, base_size=100, min_sizes=[], max_sizes=[]
    )
    assert [shapes[0][0] for shapes in priors.shapes()] == [10, 20, 38, 56, 74, 92]


def test_each_object_takes_its_best_prior_even_from_a_closer_object():
    priors = paddle.to_tensor(np.float32([[0, 0, 4, 4], [0, 0, 5, 4], [6, 6, 9, 9], [6, 0, 9, 4]]))
    samples = match_priors(priors / 10, objects([0, 0, 0.5, 0.4], [0, 0, 0.005, 0.005]), 0.5)
    assert samples.positive.tolist() == [[True, True, False, False]]
    assert samples.gt_index.tolist()[0][:2] == [1, 0]


def test_only_the_hardest_negatives_count():
    priors = paddle.to_tensor(np.float32([[n, 0, n + 1, 1] for n in range(8)]) / 8)
    logits = paddle.to_tensor(np.float32([[[n, 0] for n in range(8)]]))
    outputs = AnchorOutputs(logits, paddle.zeros([1, 8, 4]), priors)
    terms = SSDLoss()(outputs, Batch(random_images(1), objects([56, 0, 64, 8]))).terms
    expected = math.log1p(math.exp(-7)) + sum(math.log1p(math.exp(n)) for n in (4, 5, 6))
    assert terms["loss_cls"].item() == pytest.approx(expected)
    assert terms["loss_bbox"].item() == 0


def test_what_the_labels_leave_open_is_not_mined():
    model, batch, outputs = head_outputs("ssd", (3, 0))
    logits = paddle.to_tensor(np.random.default_rng(0).random(outputs.head.logits.shape, "float32"))

    def loss_of(logits, batch):
        return total(model.ssd_head.loss(outputs.head._replace(logits=logits), batch))

    regions = (EVERYWHERE, LAST_CLASS), (EVERYWHERE, ALL_CLASSES)
    full, partial, nothing = gradients(loss_of, logits, batch, *regions)
    np.testing.assert_allclose(nothing[0], full[0], atol=1e-7)
    mined = np.flatnonzero(np.abs(partial[1]).max(axis=1) > 1e-6)
    assert len(mined) == math.ceil(0.01 * logits.shape[1])
    assert_only_labelled_classes_fall(partial[1, mined], paddle.to_tensor(logits.numpy()[1, mined]))
    np.testing.assert_allclose(nothing[1], 0, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options", "maps"),
    [
        (MobileNet, {}, [11, 13, 14]),
        (MobileNetV3, {"model_name": "small"}, [10, 13, 14]),
        (GhostNet, {}, [13, 18, 19]),
    ],
)
def test_extra_blocks_need_no_imagenet_weights(kind, options, maps):
    published = model_arrays(kind(scale=0.25, feature_maps=maps[0], **options))
    options = options | ({"multiplier": 0.5} if options else {})
    extras = {"with_extra_blocks": True, "extra_block_filters": [(8, 16)]}
    backbone = kind(scale=0.25, feature_maps=maps, **extras, **options)
    report = load_pretrained(paddle.nn.Sequential(("backbone", backbone)), Weights(published))
    assert report.loaded and report.absent
    with gpu_kernels():
        features = backbone(random_images(2).image)
    assert [one.shape[1:3] for one in features] == [[c, 64 // s] for c, s in backbone.out_shape]
    with autocast("O1") as faults:
        backbone(random_images(2).image)
    assert not faults


def test_a_map_that_is_too_small_for_an_extra_block_is_refused():
    with pytest.raises(ConfigError, match="too small"):
        extra_block(3, ExtraBlock(4, 4, 0, 1), ("0", "2"))(paddle.zeros([1, 3, 2, 2]))


@pytest.mark.parametrize(("images", "stride", "kernels"), [(2, 64, 0), (3, 64, 1), (2, 32, 1)])
def test_only_a_step_with_norms_of_two_values_is_left_to_paddle(images, stride, kernels):
    model, seen = tiny_model("ssd", f"PatchBackbone.strides=[8,16,{stride}]"), []
    model.backbone.register_forward_pre_hook(lambda _, x: seen.append(native.accepts(*x)))
    model.compute_outputs(masked_batch((1,) * images))
    assert seen == [bool(kernels) and native.threads() is not None]


def test_a_decoder_that_disagrees_with_the_loss_is_refused():
    with pytest.raises(ConfigError, match="same prior_box_var"):
        tiny_model("ssd", "SSDLoss.prior_box_var=[0.2,0.2,0.2,0.2]")
