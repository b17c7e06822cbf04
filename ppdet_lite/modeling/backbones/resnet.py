"""ResNet (He et al., 2016), its variants b to d (He et al., 2019) and ResNeXt."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from string import ascii_lowercase
from typing import Annotated, Literal

import paddle
from paddle import ParamAttr, Tensor, nn
from paddle.nn.initializer import Constant
from paddle.vision.ops import DeformConv2D

from ppdet_lite.config import Between, Count, NonNegative, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.detector import ShapeSpec
from ppdet_lite.modeling.layers import ConvNorm
from ppdet_lite.modeling.layers.conv_norm import batch_norm
from ppdet_lite.modeling.layers.init import freeze

_Depth = Literal[18, 34, 50, 101, 152]
_Stage = Literal[0, 1, 2, 3]
_StageOrNone = Literal[-1, 0, 1, 2, 3]

_BLOCKS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}
_STEM_WIDTH = 64
_TAPS = 3 * 3


@dataclass(frozen=True)
class _Style:
    """What the blocks of a stage have in common."""

    bottleneck: bool
    variant: str = "b"
    groups: int = 1
    base_width: int = 64
    freeze_norm: bool = True
    norm_decay: float = 0.0
    rate: float = 1.0
    deformable: bool = False

    def width(self, stage: int) -> int:
        """The channels that come out of a stage."""
        return (256 if self.bottleneck else 64) * 2**stage

    def norm(self, channels: int) -> nn.Layer:
        return batch_norm(channels, decay=self.norm_decay, rate=self.rate, frozen=self.freeze_norm)

    def unit(
        self,
        in_channels: int,
        out_channels: int,
        kernel: int = 1,
        stride: int = 1,
        groups: int = 1,
        *,
        act: ops.Activation | None = "relu",
        deformable: bool = False,
    ) -> nn.Layer:
        attr = ParamAttr(learning_rate=self.rate)
        if deformable:
            conv = DeformConv2D(
                in_channels, out_channels, 3, stride, 1, groups=groups, weight_attr=attr,
                bias_attr=False,
            )  # fmt: skip
            offsets = ops.Conv2D(in_channels, 3 * _TAPS, 3, stride, 1, weight_attr=Constant(0.0))
            return DeformableConvNorm(offsets, conv, self.norm(out_channels), act)
        return ConvNorm(
            in_channels, out_channels, kernel, stride, groups, act=act, weight_attr=attr,
            norm=self.norm, names=("conv", "norm"),
        )  # fmt: skip


class DeformableConvNorm(nn.Layer):
    """A 3x3 convolution whose taps are moved and weighted as `conv_offset` says (DCNv2)."""

    def __init__(
        self, conv_offset: nn.Layer, conv: nn.Layer, norm: nn.Layer, act: ops.Activation | None
    ) -> None:
        super().__init__()
        self.conv_offset, self.conv, self.norm, self.act = conv_offset, conv, norm, act

    def forward(self, x: Tensor) -> Tensor:
        moves, logits = paddle.split(self.conv_offset(x), [2 * _TAPS, _TAPS], axis=1)
        y = self.conv(x, moves, ops.activate(logits, "sigmoid"))
        return ops.norm_act(y, self.norm, self.act)


class ResidualBlock(nn.Layer):
    """Two 3x3 convolutions or a bottleneck, added to a shortcut."""

    def __init__(
        self, in_channels: int, out_channels: int, stride: int, style: _Style, *, project: bool
    ) -> None:
        super().__init__()
        unit, deformable = style.unit, style.deformable
        if style.bottleneck:
            inner = out_channels // 4 * style.base_width // 64 * style.groups
            early, late = (stride, 1) if style.variant == "a" else (1, stride)
            self.branch2a = unit(in_channels, inner, 1, early)
            self.branch2b = unit(inner, inner, 3, late, style.groups, deformable=deformable)
            self.branch2c = unit(inner, out_channels, act=None)
        else:
            self.branch2a = unit(in_channels, out_channels, 3, stride)
            self.branch2b = unit(out_channels, out_channels, 3, act=None, deformable=deformable)
            self.branch2c = nn.Identity()
        if not project:
            self.short: nn.Layer = nn.Identity()
        elif style.variant == "d" and stride > 1:
            self.short = nn.Sequential(
                ("pool", nn.AvgPool2D(stride, ceil_mode=True)),
                ("conv", unit(in_channels, out_channels, act=None)),
            )
        else:
            self.short = unit(in_channels, out_channels, 1, stride, act=None)

    def forward(self, x: Tensor) -> Tensor:
        residual = self.branch2c(self.branch2b(self.branch2a(x)))
        return ops.activate(residual + self.short(x), "relu")


def _stem(style: _Style) -> nn.Sequential:
    if style.variant in ("a", "b"):
        name = "conv1" if style.groups == 1 else "res_conv1"
        return nn.Sequential((name, style.unit(3, _STEM_WIDTH, 7, 2)))
    half = _STEM_WIDTH // 2
    return nn.Sequential(
        ("conv1_1", style.unit(3, half, 3, 2)),
        ("conv1_2", style.unit(half, half, 3)),
        ("conv1_3", style.unit(half, _STEM_WIDTH, 3)),
    )


def _stage(index: int, count: int, style: _Style) -> nn.Sequential:
    """Blocks are called res3a, res3b, res3c; those of a long stage res4a, res4b1, res4b2."""
    width, prefix = style.width(index), f"res{index + 2}"
    in_channels, stride = (style.width(index - 1), 2) if index else (_STEM_WIDTH, 1)
    blocks = [(f"{prefix}a", ResidualBlock(in_channels, width, stride, style, project=True))]
    for number in range(1, count):
        suffix = f"b{number}" if count > 10 else ascii_lowercase[number]
        blocks.append((prefix + suffix, ResidualBlock(width, width, 1, style, project=False)))
    return nn.Sequential(*blocks)


def _stages_named(key: str, value: int | Sequence[int], num_stages: int) -> list[int]:
    stages = sorted({value} if isinstance(value, int) else set(value))
    if stages and stages[-1] >= num_stages:
        raise ConfigError(
            f"{key} names stage {stages[-1]}, but with num_stages {num_stages} the last is "
            f"{num_stages - 1}. Change one of the two.",
            key=key,
        )
    return stages


@register
class ResNet(nn.Layer):
    """Stage n, counted from 0, has a stride of 2**(n + 2).

    Variant a strides in a bottleneck's first convolution and b in its second; c also has a stem
    of three small convolutions; d also averages before a strided shortcut. The stem and the
    stages up to `freeze_at` do not learn, and -1 lets everything learn.
    """

    __shared__ = ("norm_type",)

    def __init__(
        self,
        depth: _Depth = 50,
        variant: Literal["a", "b", "c", "d"] = "b",
        lr_mult_list: tuple[NonNegative, NonNegative, NonNegative, NonNegative] = (1, 1, 1, 1),
        groups: Count = 1,
        base_width: Count = 64,
        norm_type: Literal["bn", "sync_bn"] = "bn",
        norm_decay: NonNegative = 0.0,
        freeze_norm: bool = True,
        freeze_at: Annotated[int, Between(-1)] = 0,
        return_idx: _Stage | Sequence[_Stage] = (0, 1, 2, 3),
        dcn_v2_stages: _StageOrNone | Sequence[_StageOrNone] = (),
        num_stages: Literal[1, 2, 3, 4] = 4,
        freeze_stem_only: bool = False,
    ) -> None:
        super().__init__()
        style = _Style(depth >= 50, variant, groups, base_width, freeze_norm, norm_decay)
        if not style.bottleneck and (groups, base_width) != (1, 64):
            raise ConfigError(
                f"groups and base_width need a depth of 50 or more, not {depth}.", key="depth"
            )
        self.return_idx = _stages_named("return_idx", return_idx, num_stages)
        if not self.return_idx:
            raise ConfigError("return_idx must name at least one stage.", key="return_idx")
        deformable = _stages_named("dcn_v2_stages", dcn_v2_stages, num_stages)

        self.conv1 = _stem(style)
        self.stages = []
        for index, count in enumerate(_BLOCKS[depth][:num_stages]):
            own = replace(style, rate=lr_mult_list[index], deformable=index in deformable)
            self.stages.append(self.add_sublayer(f"res{index + 2}", _stage(index, count, own)))
        self.out_shape = [ShapeSpec(style.width(n), 2 ** (n + 2)) for n in self.return_idx]

        if freeze_at >= 0:
            freeze([self.conv1, *self.stages[: 0 if freeze_stem_only else freeze_at + 1]])

    def forward(self, image: Tensor) -> list[Tensor]:
        x = ops.max_pool(self.conv1(image), 3, 2, 1)
        levels = []
        for stage in self.stages:
            x = stage(x)
            levels.append(x)
        return [levels[index] for index in self.return_idx]


@register
class Res5Head(nn.Layer):
    """A ResNet's last stage, with frozen norms, for the regions of a C4 R-CNN."""

    def __init__(self, depth: _Depth = 50, in_channel: Count | None = None) -> None:
        super().__init__()
        style = _Style(bottleneck=depth >= 50)
        if in_channel not in (None, style.width(2)):
            raise ConfigError(
                f"a depth of {depth} takes {style.width(2)} channels, not {in_channel}. Set "
                "Res5Head.depth to the backbone's, and ResNet.return_idx to [2].",
                key="depth",
            )
        self.res5 = _stage(3, 3, style)
        self.out_shape = [ShapeSpec(style.width(3))]

    @classmethod
    def from_config(cls, _: object, input_shape: Sequence[ShapeSpec]) -> dict[str, int]:
        return {"in_channel": input_shape[0].channels}

    def forward(self, regions: Tensor) -> Tensor:
        return self.res5(regions)
