"""The layers and settings that no tiny model has keep a GPU's rules too."""

from typing import get_args

import paddle
import pytest

from ppdet_lite.config import Config
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ShapeSpec, ops
from ppdet_lite.modeling.backbones.hgnet_v2 import PPHGNetV2
from ppdet_lite.modeling.backbones.resnet import ResNet
from ppdet_lite.modeling.freezing import FrozenLayers
from ppdet_lite.modeling.layers import ConvNorm
from ppdet_lite.modeling.layers.drop_block import DropBlock
from ppdet_lite.modeling.rois import RoIAlign, RoIs
from tests.gpu_rules.autocast import autocast
from tests.gpu_rules.kernels import gpu_kernels
from tests.modeling.scenes import random_batch, random_images
from tests.zoo.families import tiny_model

LAYERS = {  # each with an operator that it must reach
    "deformable_conv": lambda: ResNet(
        variant="d", groups=2, base_width=8, dcn_v2_stages=1, num_stages=2, return_idx=1
    ),
    "pad3d": lambda: PPHGNetV2("S").stem,
    "uniform": lambda: DropBlock(block_size=3, keep_prob=0.9),
    "mish": lambda: paddle.nn.Sequential(
        *(ConvNorm(3, 3, act=act) for act in get_args(ops.Activation))
    ),
}


@pytest.mark.parametrize("operator", LAYERS)
def test_optional_layers_keep_the_rules(operator):
    layer, image = LAYERS[operator](), random_images(1, 20, 20).image
    with gpu_kernels() as called:
        layer(image)
        layer(image * float("nan"))
    with autocast("O1") as faults:
        layer(image)
    assert operator in called
    assert not faults


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["GIoULoss", "DIouLoss", "SIoULoss"])
def test_an_rcnn_with_group_norm_and_other_losses_keeps_the_rules(loss):
    model = tiny_model(
        "faster_rcnn",
        "FPN={out_channel: 32, norm_type: gn}",
        f"BBoxHead={{head: XConvNormHead, bbox_loss: {loss}}}",
        "XConvNormHead={num_convs: 1, conv_dim: 32, out_channel: 8}",
        "RPNHead.loss_rpn_bbox=SmoothL1Loss",
    )
    with gpu_kernels() as called:
        model.loss(random_batch((3, 0)))
    with autocast("O1") as faults:
        model.loss(random_batch((3, 0)))
    assert "group_norm" in called
    assert not faults


@pytest.mark.parametrize(
    ("pattern", "trained"),
    [
        (r"0\.conv", {"0.bn.weight", "0.bn.bias"}),
        (r"0\.bn\.weight", {"0.conv.weight"}),
        (r"0\.bn\.bias", {"0.conv.weight"}),
    ],
)
def test_freezing_a_part_of_a_layer_keeps_the_rules_of_batch_norm(pattern, trained):
    model = paddle.nn.Sequential(ConvNorm(3, 4))
    FrozenLayers(model, Config({}), [pattern])
    with gpu_kernels():
        output = model(random_images(2, 4, 4).image)
    output.sum().backward()
    assert {name for name, one in model.named_parameters() if one.grad is not None} == trained


def test_more_rois_than_int32_can_pool_are_refused():
    align = RoIAlign(resolution=14).for_levels([ShapeSpec(1024, 16)])
    rois = RoIs(paddle.ones([10_700, 4]), paddle.to_tensor([10_700], "int32"))
    with pytest.raises(ConfigError, match=r"10,700 RoIs.* at most 10,699 .*batch_size"):
        align([paddle.ones([1, 1024, 1, 1])], rois)
