"""GhostNet (Han et al., 2020)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import paddle
from paddle import ParamAttr, Tensor, nn

from ppdet_lite.config import NonNegative, register
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.backbones.mobile_blocks import (
    EXTRA_BLOCKS,
    BlockSpec,
    ExtraWidths,
    MobileConvs,
    Scale,
    SequentialBackbone,
)
from ppdet_lite.modeling.layers.conv_norm import ConvFactory
from ppdet_lite.modeling.layers.init import make_divisible

_BLOCKS = (
    BlockSpec(3, 16, 16),
    BlockSpec(3, 48, 24, 2), BlockSpec(3, 72, 24),
    BlockSpec(5, 72, 40, 2), BlockSpec(5, 120, 40),
    BlockSpec(3, 240, 80, 2), BlockSpec(3, 200, 80), *[BlockSpec(3, 184, 80)] * 2,
    BlockSpec(3, 480, 112), BlockSpec(3, 672, 112),
    BlockSpec(5, 672, 160, 2), *[BlockSpec(5, 960, 160)] * 4,
)  # fmt: skip
_WITH_SE = (3, 4, 9, 10, 11, 13, 15)


class _GhostModule(nn.Layer):
    """A pointwise convolution makes half of the channels, and a depthwise one the rest of those."""

    def __init__(
        self, in_channels: int, channels: int, conv: ConvFactory, act: ops.Activation | None
    ) -> None:
        super().__init__()
        half = channels // 2
        self.primary_conv = conv(in_channels, half, act=act)
        self.cheap_operation = conv(half, half, 3, groups=half, act=act)

    def forward(self, x: Tensor) -> Tensor:
        x = self.primary_conv(x)
        return paddle.concat([x, self.cheap_operation(x)], axis=1)


class _SqueezeExcite(nn.Layer):
    def __init__(self, channels: int, lr_mult: float) -> None:
        super().__init__()
        attr = ParamAttr(learning_rate=lr_mult)
        self.squeeze = nn.Linear(channels, channels // 4, attr, attr)
        self.excitation = nn.Linear(channels // 4, channels, attr, attr)

    def forward(self, x: Tensor) -> Tensor:
        squeezed = ops.activate(self.squeeze(ops.channel_means(x).flatten(1)), "relu")
        return ops.gate(x, self.excitation(squeezed).clip(0.0, 1.0).unsqueeze([2, 3]))


class _GhostBottleneck(nn.Layer):
    def __init__(self, in_channels: int, spec: BlockSpec, conv: ConvFactory, se: nn.Layer) -> None:
        super().__init__()
        kernel, inner, channels, stride = spec

        def depthwise(width: int) -> nn.Layer:
            return conv(width, width, kernel, stride, width)

        self.ghost_module_1 = _GhostModule(in_channels, inner, conv, "relu")
        self.depthwise_conv = depthwise(inner) if stride > 1 else nn.Identity()
        self.se_block = se
        self.ghost_module_2 = _GhostModule(inner, channels, conv, None)
        keeps_shape = stride == 1 and in_channels == channels
        self.shortcut_depthwise = nn.Identity() if keeps_shape else depthwise(in_channels)
        self.shortcut_conv = nn.Identity() if keeps_shape else conv(in_channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.with_expansion(x)[1]

    def with_expansion(self, x: Tensor) -> tuple[Tensor, Tensor]:
        expanded = self.ghost_module_1(x)
        y = self.ghost_module_2(self.se_block(self.depthwise_conv(expanded)))
        return expanded, y + self.shortcut_conv(self.shortcut_depthwise(x))


@register
class GhostNet(SequentialBackbone):
    """Its arguments mean what MobileNetV3's do."""

    __shared__ = ("norm_type",)

    def __init__(
        self,
        scale: Scale = 1.3,
        feature_maps: int | Sequence[int] = (6, 12, 15),
        with_extra_blocks: bool = False,
        extra_block_filters: ExtraWidths = EXTRA_BLOCKS,
        lr_mult_list: Sequence[NonNegative] = (1.0,),
        conv_decay: NonNegative = 0.0,
        norm_type: Literal["bn", "sync_bn"] = "bn",
        norm_decay: NonNegative = 0.0,
        freeze_norm: bool = False,
    ) -> None:
        convs = MobileConvs(lr_mult_list, conv_decay, norm_decay, freeze_norm)
        width = make_divisible(16 * scale, 4)
        super().__init__(convs.factory(1.0)(3, width, 3, 2, act="relu"))
        for index, unscaled in enumerate(_BLOCKS):
            spec, lr_mult = unscaled.scaled(scale, 4), convs.lr_mult(index)
            se = _SqueezeExcite(spec.expanded, lr_mult) if index in _WITH_SE else nn.Identity()
            block = _GhostBottleneck(width, spec, convs.factory(lr_mult), se)
            width, expanded = spec.channels, spec.expanded if with_extra_blocks else None
            self.append(f"_ghostbottleneck_{index}", block, width, spec.stride, expanded)
        if with_extra_blocks:
            conv = convs.factory(convs.lr_mult(len(_BLOCKS)))
            self.append_lite_blocks(conv, spec.expanded, "relu6", extra_block_filters, padding=1)
        self.select_outputs(feature_maps, first_number=2)
