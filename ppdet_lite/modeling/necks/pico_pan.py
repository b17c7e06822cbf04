"""The path aggregation networks of PicoDet. They differ only in the block that merges levels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import paddle
from paddle import Tensor, nn
from paddle.nn.initializer import KaimingUniform

from ppdet_lite.config import Count, register
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.backbones.lcnet import lcnet_block
from ppdet_lite.modeling.detector import ShapeSpec, from_input_shape
from ppdet_lite.modeling.layers.conv_norm import ConvNorm, SeparableConv
from ppdet_lite.modeling.layers.init import start_depthwise_as_identity
from ppdet_lite.modeling.layers.pyramid import aggregate_paths

_conv_norm = partial(ConvNorm, weight_attr=KaimingUniform(), norm=nn.BatchNorm2D)
_Kernel = Literal[1, 3, 5, 7, 9]


def _spatial_conv(
    channels: int, kernel: int, act: ops.Activation, depthwise: bool, stride: int
) -> nn.Layer:
    if depthwise:
        return SeparableConv(channels, channels, kernel, stride, act=act)
    return _conv_norm(channels, channels, kernel, stride, act=act)


class _PicoPAN(nn.Layer):
    """Outputs levels of equal width, finest first. A `num_features` of 4 adds a coarser one."""

    from_config = from_input_shape(channels="in_channels")

    def __init__(
        self,
        in_channels: Sequence[int],
        width: int,
        num_features: int,
        act: ops.Activation,
        downsampler: Callable[[], nn.Layer],
        block: Callable[[], nn.Layer],
    ) -> None:
        super().__init__()
        self.has_extra_level = num_features == 4
        projections = nn.LayerList(_conv_norm(channels, width, act=act) for channels in in_channels)
        self.conv_t = nn.LayerDict({"convs": projections})
        if self.has_extra_level:
            self.first_top_conv = downsampler()
            self.second_top_conv = downsampler()
        steps = range(len(in_channels) - 1)
        self.top_down_blocks = nn.LayerList(block() for _ in steps)
        self.downsamples = nn.LayerList(downsampler() for _ in steps)
        self.bottom_up_blocks = nn.LayerList(block() for _ in steps)
        self.out_shape = [ShapeSpec(width)] * (len(in_channels) + self.has_extra_level)
        start_depthwise_as_identity(self)

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        levels = [project(features[i]) for i, project in enumerate(self.conv_t["convs"])]
        coarsest_input = levels[-1]
        levels = aggregate_paths(
            levels, None, self.top_down_blocks, self.downsamples, self.bottom_up_blocks
        )
        if self.has_extra_level:
            levels.append(self.first_top_conv(coarsest_input) + self.second_top_conv(levels[-1]))
        return levels


@register
class LCPAN(_PicoPAN):
    """Merges with two LCNet blocks, which always use hard swish, whatever `act` is."""

    def __init__(
        self,
        in_channels: Sequence[Count],
        out_channels: Count,
        kernel_size: _Kernel = 5,
        num_features: Literal[3, 4] = 3,
        use_depthwise: bool = True,
        act: ops.Activation = "hard_swish",
    ) -> None:
        def block() -> nn.Layer:
            joined = 2 * out_channels
            return nn.Sequential(
                lcnet_block(joined, joined, kernel_size),
                lcnet_block(joined, out_channels, kernel_size),
            )

        downsampler = partial(_spatial_conv, out_channels, kernel_size, act, use_depthwise, 2)
        super().__init__(in_channels, out_channels, num_features, act, downsampler, block)


class _CSPBlock(nn.Layer):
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
    """Merges with a cross-stage partial (CSP) block."""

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
        block = partial(_CSPBlock, out_channels, kernel_size, num_csp_blocks, act, use_depthwise)
        downsampler = partial(_spatial_conv, out_channels, kernel_size, act, use_depthwise, 2)
        super().__init__(in_channels, out_channels, num_features, act, downsampler, block)
