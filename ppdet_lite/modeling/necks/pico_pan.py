"""The path aggregation networks of PicoDet, which differ only in how they mix two levels."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import paddle
from paddle import Tensor, nn
from paddle.nn.initializer import KaimingUniform

from ppdet_lite.config import Count, register
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.backbones.lcnet import DepthwiseSeparable
from ppdet_lite.modeling.detector import ShapeSpec
from ppdet_lite.modeling.layers import ConvNorm, SeparableConv, join_upsampled

_conv_norm = partial(ConvNorm, weight_attr=KaimingUniform(), norm=nn.BatchNorm2D)
_Kernel = Literal[1, 3, 5, 7, 9]


def _spatial_conv(
    channels: int, kernel: int, act: ops.Activation, depthwise: bool, stride: int
) -> nn.Layer:
    if depthwise:
        return SeparableConv(channels, channels, kernel, stride, act=act)
    return _conv_norm(channels, channels, kernel, stride, act=act)


class _PicoPAN(nn.Layer):
    """Levels of one width, finest first. A `num_features` of 4 adds a coarser one."""

    def __init__(
        self,
        in_channels: Sequence[int],
        width: int,
        num_features: int,
        act: ops.Activation,
        downsampler: Callable[[], nn.Layer],
        mixer: Callable[[], nn.Layer],
    ) -> None:
        super().__init__()
        self.has_extra_level = num_features == 4
        projections = nn.LayerList(_conv_norm(each, width, act=act) for each in in_channels)
        self.conv_t = nn.LayerDict({"convs": projections})
        if self.has_extra_level:
            self.first_top_conv = downsampler()
            self.second_top_conv = downsampler()
        joints = range(len(in_channels) - 1)
        self.top_down_blocks = nn.LayerList(mixer() for _ in joints)
        self.downsamples = nn.LayerList(downsampler() for _ in joints)
        self.bottom_up_blocks = nn.LayerList(mixer() for _ in joints)
        self.out_shape = [ShapeSpec(width)] * (len(in_channels) + self.has_extra_level)

    @classmethod
    def from_config(
        cls, section: Mapping[str, Any], input_shape: Sequence[ShapeSpec]
    ) -> dict[str, Any]:
        return {"in_channels": [level.channels for level in input_shape]}

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        levels = [project(features[i]) for i, project in enumerate(self.conv_t["convs"])]
        coarsest_input = levels[-1]
        for i, mix in enumerate(self.top_down_blocks):
            levels[-i - 2] = mix(join_upsampled(levels[-i - 1], levels[-i - 2]))
        for i, mix in enumerate(self.bottom_up_blocks):
            shrunk = self.downsamples[i](levels[i])
            levels[i + 1] = mix(paddle.concat([shrunk, levels[i + 1]], axis=1))
        if self.has_extra_level:
            levels.append(self.first_top_conv(coarsest_input) + self.second_top_conv(levels[-1]))
        return levels


@register
class LCPAN(_PicoPAN):
    """Mixes with two blocks of LCNet, which use hard swish whatever `act` is."""

    def __init__(
        self,
        in_channels: Sequence[Count],
        out_channels: Count,
        kernel_size: _Kernel = 5,
        num_features: Literal[3, 4] = 3,
        use_depthwise: bool = True,
        act: ops.Activation = "hard_swish",
    ) -> None:
        def mixer() -> nn.Layer:
            joined = 2 * out_channels
            return nn.Sequential(
                DepthwiseSeparable(joined, joined, kernel_size),
                DepthwiseSeparable(joined, out_channels, kernel_size),
            )

        downsampler = partial(_spatial_conv, out_channels, kernel_size, act, use_depthwise, 2)
        super().__init__(in_channels, out_channels, num_features, act, downsampler, mixer)


class _CSPMixer(nn.Layer):
    def __init__(
        self, width: int, kernel: int, depth: int, act: ops.Activation, depthwise: bool
    ) -> None:
        super().__init__()
        half = width // 2
        self.main_conv = _conv_norm(2 * width, half, act=act)
        self.short_conv = _conv_norm(2 * width, half, act=act)
        self.final_conv = _conv_norm(2 * half, width, act=act)
        self.blocks = nn.Sequential()
        for number in range(depth):
            bottleneck = nn.Sequential(
                ("conv1", _conv_norm(half, half, act=act)),
                ("conv2", _spatial_conv(half, kernel, act, depthwise, stride=1)),
            )
            self.blocks.add_sublayer(str(number), bottleneck)

    def forward(self, x: Tensor) -> Tensor:
        halves = [self.blocks(self.main_conv(x)), self.short_conv(x)]
        return self.final_conv(paddle.concat(halves, axis=1))


@register
class CSPPAN(_PicoPAN):
    """Mixes with a cross-stage partial block."""

    def __init__(
        self,
        in_channels: Sequence[Count],
        out_channels: Count,
        kernel_size: _Kernel = 5,
        num_features: Literal[3, 4] = 3,
        num_csp_blocks: Count = 1,
        use_depthwise: bool = True,
        act: ops.Activation = "hard_swish",
    ) -> None:
        mixer = partial(_CSPMixer, out_channels, kernel_size, num_csp_blocks, act, use_depthwise)
        downsampler = partial(_spatial_conv, out_channels, kernel_size, act, use_depthwise, 2)
        super().__init__(in_channels, out_channels, num_features, act, downsampler, mixer)
