"""MobileNet (Howard et al., 2017) and MobileNetV3 (Howard et al., 2019).

Their extra blocks serve SSD, which we lack; `extra_block_filters` has no effect without them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Literal, NamedTuple

from paddle import ParamAttr, Tensor, nn
from paddle.nn.initializer import KaimingNormal
from paddle.regularizer import L2Decay

from ppdet_lite.config import Between, NonNegative, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.detector import ShapeSpec
from ppdet_lite.modeling.layers import ConvNorm, SqueezeExcite, batch_norm, make_divisible

_Scale = Annotated[float, Between(1 / 32)]


class _Chain(nn.Layer):
    """A stem `conv1` and numbered blocks, some of whose outputs are the feature maps."""

    def __init__(self, stem: nn.Layer, first_number: int) -> None:
        super().__init__()
        self.conv1 = stem
        self.first_number = first_number
        self.blocks: list[nn.Layer] = []
        self.shapes: list[ShapeSpec] = []

    def append(self, name: str, block: nn.Layer, channels: int, stride: int) -> None:
        earlier = self.shapes[-1].stride if self.shapes else None
        self.shapes.append(ShapeSpec(channels, (earlier or 2) * stride))
        self.blocks.append(self.add_sublayer(name, block))

    def choose(self, feature_maps: int | Sequence[int]) -> None:
        numbers = {feature_maps} if isinstance(feature_maps, int) else set(feature_maps)
        valid = range(self.first_number, self.first_number + len(self.blocks))
        if not numbers or not numbers <= set(valid):
            raise ConfigError(
                f"feature_maps must list blocks from {valid[0]} to {valid[-1]}.", key="feature_maps"
            )
        self.chosen = sorted(map(valid.index, numbers))
        self.out_shape = [self.shapes[index] for index in self.chosen]

    def forward(self, image: Tensor) -> list[Tensor]:
        x, outputs = self.conv1(image), []
        for block in self.blocks:
            x = block(x)
            outputs.append(x)
        return [outputs[index] for index in self.chosen]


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
class MobileNet(_Chain):
    """`feature_maps` counts the blocks from 1."""

    __shared__ = ("norm_type",)

    def __init__(
        self,
        norm_type: Literal["bn", "sync_bn"] = "bn",
        norm_decay: NonNegative = 0.0,
        conv_decay: NonNegative = 0.0,
        scale: _Scale = 1.0,
        conv_learning_rate: NonNegative = 1.0,
        feature_maps: int | Sequence[int] = (4, 6, 13),
        with_extra_blocks: Literal[False] = False,
        extra_block_filters: Sequence[Sequence[int]] = (),
    ) -> None:
        unit = partial(
            ConvNorm,
            act="relu",
            weight_attr=ParamAttr(None, KaimingNormal(), conv_learning_rate, L2Decay(conv_decay)),
            norm=partial(batch_norm, decay=norm_decay),
            names=("_conv", "_batch_norm"),
        )
        width = int(32 * scale)
        super().__init__(unit(3, width, 3, 2), first_number=1)
        for name, (channels, stride) in _V1_BLOCKS.items():
            narrow, width = width, int(channels * scale)
            block = nn.Sequential(
                ("_depthwise_conv", unit(narrow, narrow, 3, stride, groups=narrow)),
                ("_pointwise_conv", unit(narrow, width)),
            )
            self.append(name, block, width, stride)
        self.choose(feature_maps)


class _Row(NamedTuple):
    """A block of the paper's tables 1 and 2."""

    kernel: int
    expanded: float
    channels: float
    stride: int = 1


_V3_BLOCKS: Mapping[str, Sequence[_Row]] = {
    "large": (
        _Row(3, 16, 16),
        *(_Row(3, 64, 24, 2), _Row(3, 72, 24)),
        *(_Row(5, 72, 40, 2), _Row(5, 120, 40), _Row(5, 120, 40)),
        *(_Row(3, 240, 80, 2), _Row(3, 200, 80), _Row(3, 184, 80), _Row(3, 184, 80)),
        *(_Row(3, 480, 112), _Row(3, 672, 112)),
        *(_Row(5, 672, 160, 2), _Row(5, 960, 160), _Row(5, 960, 160)),
    ),
    "small": (
        _Row(3, 16, 16, 2),
        *(_Row(3, 72, 24, 2), _Row(3, 88, 24)),
        *(_Row(5, 96, 40, 2), _Row(5, 240, 40), _Row(5, 240, 40)),
        *(_Row(5, 120, 48), _Row(5, 144, 48)),
        *(_Row(5, 288, 96, 2), _Row(5, 576, 96), _Row(5, 576, 96)),
    ),
}
_V3_UNGATED = {"large": (0, 1, 2, 6, 7, 8, 9), "small": (1, 2)}
_V3_FIRST_HARD_SWISH = {"large": 6, "small": 3}


class _InvertedResidual(nn.Layer):
    def __init__(
        self, expand: nn.Layer, depthwise: nn.Layer, gate: nn.Layer, project: nn.Layer, adds: bool
    ) -> None:
        super().__init__()
        self.expand_conv, self.bottleneck_conv = expand, depthwise
        self.mid_se, self.linear_conv = gate, project
        self.adds = adds

    def forward(self, x: Tensor) -> Tensor:
        y = self.linear_conv(self.mid_se(self.bottleneck_conv(self.expand_conv(x))))
        return x + y if self.adds else y


def _with_scaled_tail(rows: Sequence[_Row], multiplier: float) -> list[_Row]:
    """The last three blocks have `multiplier` times the channels, from the first one's output."""
    entry, *others = (row._replace(channels=int(row.channels * multiplier)) for row in rows[-3:])
    others = [row._replace(expanded=int(row.expanded * multiplier)) for row in others]
    return [*rows[:-3], entry, *others]


@register
class MobileNetV3(_Chain):
    """`feature_maps` counts the blocks from 2. Each rate in `lr_mult_list` is for three blocks."""

    __shared__ = ("norm_type",)

    def __init__(
        self,
        scale: _Scale = 1.0,
        model_name: Literal["large", "small"] = "large",
        feature_maps: int | Sequence[int] = (6, 12, 15),
        with_extra_blocks: Literal[False] = False,
        extra_block_filters: Sequence[Sequence[int]] = (),
        lr_mult_list: Sequence[NonNegative] = (1.0,),
        conv_decay: NonNegative = 0.0,
        multiplier: _Scale = 1.0,
        norm_type: Literal["bn", "sync_bn"] = "bn",
        norm_decay: NonNegative = 0.0,
        freeze_norm: bool = False,
    ) -> None:
        if not lr_mult_list:
            raise ConfigError("lr_mult_list must list at least one rate.", key="lr_mult_list")

        def attr(rate: float) -> ParamAttr:
            return ParamAttr(learning_rate=rate, regularizer=L2Decay(conv_decay))

        def unit_at(rate: float) -> partial[ConvNorm]:
            norm = partial(batch_norm, decay=norm_decay, rate=rate, frozen=freeze_norm)
            return partial(ConvNorm, weight_attr=attr(rate), norm=norm)

        width = make_divisible(16 * scale)
        super().__init__(unit_at(lr_mult_list[0])(3, width, 3, 2, act="hard_swish"), first_number=2)
        for index, row in enumerate(_with_scaled_tail(_V3_BLOCKS[model_name], multiplier)):
            rate = lr_mult_list[min(index // 3, len(lr_mult_list) - 1)]
            unit, is_gated = unit_at(rate), index not in _V3_UNGATED[model_name]
            is_early = index < _V3_FIRST_HARD_SWISH[model_name]
            act: ops.Activation = "relu" if is_early else "hard_swish"
            narrow, width = width, make_divisible(row.channels * scale)
            inner = make_divisible(row.expanded * scale)
            block = _InvertedResidual(
                unit(narrow, inner, act=act),
                unit(inner, inner, row.kernel, row.stride, groups=inner, act=act),
                SqueezeExcite(inner, attr(rate), slope=0.2) if is_gated else nn.Identity(),
                unit(inner, width),
                adds=row.stride == 1 and narrow == width,
            )
            self.append(f"conv{index + 2}", block, width, row.stride)
        self.choose(feature_maps)
