"""MobileNet (Howard et al., 2017) and MobileNetV3 (Howard et al., 2019).

`with_extra_blocks` appends SSD's blocks, which each halve the map. `extra_block_filters` lists
their inner and outer widths, and `feature_maps` counts on through them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal

from paddle import ParamAttr, Tensor, nn
from paddle.nn.initializer import KaimingNormal
from paddle.regularizer import L2Decay

from ppdet_lite.config import NonNegative, register
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.backbones.mobile_blocks import (
    EXTRA_BLOCKS,
    BlockSpec,
    ExtraWidths,
    MobileConvs,
    Scale,
    SequentialBackbone,
    SqueezeExcite,
)
from ppdet_lite.modeling.layers.conv_norm import ConvFactory, ConvNorm, batch_norm
from ppdet_lite.modeling.layers.init import make_divisible, start_depthwise_as_identity

_V1_BLOCKS = {  # channels at scale 1, and stride
    "conv2_1": (64, 1),
    "conv2_2": (128, 2),
    "conv3_1": (128, 1),
    "conv3_2": (256, 2),
    "conv4_1": (256, 1),
    "conv4_2": (512, 2),
    **{f"conv5_{number}": (512, 1) for number in range(1, 6)},
    "conv5_6": (1024, 2),
    "conv6": (1024, 1),
}


@register
class MobileNet(SequentialBackbone):
    """`feature_maps` counts the blocks from 1."""

    __shared__ = ("norm_type",)

    def __init__(
        self,
        norm_type: Literal["bn", "sync_bn"] = "bn",
        norm_decay: NonNegative = 0.0,
        conv_decay: NonNegative = 0.0,
        scale: Scale = 1.0,
        conv_learning_rate: NonNegative = 1.0,
        feature_maps: int | Sequence[int] = (4, 6, 13),
        with_extra_blocks: bool = False,
        extra_block_filters: ExtraWidths = EXTRA_BLOCKS,
    ) -> None:
        conv = partial(
            ConvNorm,
            act="relu",
            weight_attr=ParamAttr(None, KaimingNormal(), conv_learning_rate, L2Decay(conv_decay)),
            norm=partial(batch_norm, decay=norm_decay),
            names=("_conv", "_batch_norm"),
        )
        width = int(32 * scale)
        super().__init__(conv(3, width, 3, 2))
        for name, (channels, stride) in _V1_BLOCKS.items():
            in_width, width = width, int(channels * scale)
            block = nn.Sequential(
                ("_depthwise_conv", conv(in_width, in_width, 3, stride, groups=in_width)),
                ("_pointwise_conv", conv(in_width, width)),
            )
            self.append(name, block, width, stride)
        for number, (inner, channels) in enumerate(
            extra_block_filters if with_extra_blocks else ()
        ):
            block = nn.Sequential(
                ("pointwise_conv", conv(self.shapes[-1].channels, inner, act="relu6")),
                ("normal_conv", conv(inner, channels, 3, 2, act="relu6")),
            )
            self.added_layers.append(f"conv7_{number + 1}")
            self.append(self.added_layers[-1], block, channels, 2)
        self.select_outputs(feature_maps, first_number=1)
        start_depthwise_as_identity(self)


_V3_BLOCKS: Mapping[str, Sequence[BlockSpec]] = {
    "large": (
        BlockSpec(3, 16, 16),
        BlockSpec(3, 64, 24, 2), BlockSpec(3, 72, 24),
        BlockSpec(5, 72, 40, 2), BlockSpec(5, 120, 40), BlockSpec(5, 120, 40),
        BlockSpec(3, 240, 80, 2), BlockSpec(3, 200, 80), *[BlockSpec(3, 184, 80)] * 2,
        BlockSpec(3, 480, 112), BlockSpec(3, 672, 112),
        BlockSpec(5, 672, 160, 2), BlockSpec(5, 960, 160), BlockSpec(5, 960, 160),
    ),
    "small": (
        BlockSpec(3, 16, 16, 2),
        BlockSpec(3, 72, 24, 2), BlockSpec(3, 88, 24),
        BlockSpec(5, 96, 40, 2), BlockSpec(5, 240, 40), BlockSpec(5, 240, 40),
        BlockSpec(5, 120, 48), BlockSpec(5, 144, 48),
        BlockSpec(5, 288, 96, 2), BlockSpec(5, 576, 96), BlockSpec(5, 576, 96),
    ),
}  # fmt: skip
_V3_WITHOUT_SE = {"large": (0, 1, 2, 6, 7, 8, 9), "small": (1, 2)}
_V3_FIRST_HARD_SWISH = {"large": 6, "small": 3}


class _InvertedResidual(nn.Layer):
    def __init__(
        self,
        in_channels: int,
        spec: BlockSpec,
        conv: ConvFactory,
        act: ops.Activation,
        se: nn.Layer,
    ) -> None:
        super().__init__()
        kernel, inner, channels, stride = spec
        self.expand_conv = conv(in_channels, inner, act=act)
        self.bottleneck_conv = conv(inner, inner, kernel, stride, inner, act=act)
        self.mid_se = se
        self.linear_conv = conv(inner, channels)
        self.is_residual = stride == 1 and in_channels == channels

    def forward(self, x: Tensor) -> Tensor:
        return self.with_expansion(x)[1]

    def with_expansion(self, x: Tensor) -> tuple[Tensor, Tensor]:
        expanded = self.expand_conv(x)
        y = self.mid_se(self.bottleneck_conv(expanded))
        return expanded, self.linear_conv(y, x if self.is_residual else None)


def _scale_last_blocks(rows: Sequence[BlockSpec], multiplier: float) -> list[BlockSpec]:
    """Scale the channels of the last three blocks, starting at the first one's output."""
    first, *others = (row._replace(channels=int(row.channels * multiplier)) for row in rows[-3:])
    others = [row._replace(expanded=int(row.expanded * multiplier)) for row in others]
    return [*rows[:-3], first, *others]


@register
class MobileNetV3(SequentialBackbone):
    """`feature_maps` counts the blocks from 2. Each entry of `lr_mult_list` covers three.

    With extra blocks, a block's feature map is its wide inner one.
    """

    __shared__ = ("norm_type",)

    def __init__(
        self,
        scale: Scale = 1.0,
        model_name: Literal["large", "small"] = "large",
        feature_maps: int | Sequence[int] = (6, 12, 15),
        with_extra_blocks: bool = False,
        extra_block_filters: ExtraWidths = EXTRA_BLOCKS,
        lr_mult_list: Sequence[NonNegative] = (1.0,),
        conv_decay: NonNegative = 0.0,
        multiplier: Scale = 1.0,
        norm_type: Literal["bn", "sync_bn"] = "bn",
        norm_decay: NonNegative = 0.0,
        freeze_norm: bool = False,
    ) -> None:
        convs = MobileConvs(lr_mult_list, conv_decay, norm_decay, freeze_norm)
        width = make_divisible(16 * scale)
        specs = _scale_last_blocks(_V3_BLOCKS[model_name], multiplier)
        super().__init__(convs.factory(convs.lr_mult(0))(3, width, 3, 2, act="hard_swish"))
        for index, unscaled in enumerate(specs):
            spec, lr_mult, name = unscaled.scaled(scale), convs.lr_mult(index), f"conv{index + 2}"
            has_se = index not in _V3_WITHOUT_SE[model_name]
            se = SqueezeExcite(spec.expanded, convs.attr(lr_mult), 0.2) if has_se else nn.Identity()
            is_early = index < _V3_FIRST_HARD_SWISH[model_name]
            act: ops.Activation = "relu" if is_early else "hard_swish"
            block = _InvertedResidual(width, spec, convs.factory(lr_mult), act, se)
            width = spec.channels
            self.append(
                name, block, width, spec.stride, spec.expanded if with_extra_blocks else None
            )
            if unscaled != _V3_BLOCKS[model_name][index]:
                self.added_layers.append(name)
        if with_extra_blocks:
            conv = convs.factory(convs.lr_mult(len(specs)))
            self.append_lite_blocks(conv, spec.expanded, "hard_swish", extra_block_filters, "SAME")
        self.select_outputs(feature_maps, first_number=2)
