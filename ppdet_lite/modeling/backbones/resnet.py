"""ResNet (He et al., 2016), its variants b to d (He et al., 2019) and ResNeXt."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from string import ascii_lowercase
from typing import Annotated, Literal

from paddle import ParamAttr, Tensor, nn
from paddle.vision.ops import DeformConv2D

from ppdet_lite.config import Between, Count, NonNegative, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.backbones.stages import parse_stages, run_stages
from ppdet_lite.modeling.detector import ShapeSpec
from ppdet_lite.modeling.layers.conv_norm import ConvNorm, batch_norm
from ppdet_lite.modeling.layers.deformable import deform, offset_conv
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


@dataclass(frozen=True)
class _StageSpec:
    """The settings that the blocks of a stage share."""

    bottleneck: bool
    variant: str = "b"
    groups: int = 1
    base_width: int = 64
    freeze_norm: bool = True
    norm_decay: float = 0.0
    lr_mult: float = 1.0
    deformable: bool = False

    def width(self, stage: int) -> int:
        """A stage's output channels."""
        return (256 if self.bottleneck else 64) * 2**stage

    def norm(self, channels: int) -> nn.Layer:
        return batch_norm(
            channels, decay=self.norm_decay, lr_mult=self.lr_mult, frozen=self.freeze_norm
        )

    def conv_norm(self, *shape: int, act: ops.Activation | None = "relu") -> ConvNorm:
        """`shape` is as for `ConvNorm`: input and output channels, kernel, stride and groups."""
        attr = ParamAttr(learning_rate=self.lr_mult)
        return ConvNorm(*shape, act=act, weight_attr=attr, norm=self.norm, names=("conv", "norm"))

    def second_conv(self, width: int, stride: int) -> nn.Layer:
        """The only convolution of a block that can be grouped or deformable."""
        if self.deformable:
            return DeformableConvNorm(width, stride, self)
        return self.conv_norm(width, width, 3, stride, self.groups)


class DeformableConvNorm(nn.Layer):
    """A modulated deformable 3x3 convolution (DCNv2), a normalisation and a ReLU."""

    def __init__(self, width: int, stride: int, spec: _StageSpec) -> None:
        super().__init__()
        attr = ParamAttr(learning_rate=spec.lr_mult)
        self.conv_offset = offset_conv(width, stride)
        self.conv = DeformConv2D(
            width, width, 3, stride, 1, groups=spec.groups, weight_attr=attr, bias_attr=False
        )
        self.norm = spec.norm(width)

    def forward(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        return ops.norm_act(deform(self.conv, x, self.conv_offset(x)), self.norm, "relu", addend)


class _AvgPool(nn.Layer):
    def forward(self, x: Tensor) -> Tensor:
        return ops.avg_pool_2x2(x)


class ResidualBlock(nn.Layer):
    """Two 3x3 convolutions or a bottleneck, added to a shortcut."""

    def __init__(
        self, in_channels: int, out_channels: int, stride: int, spec: _StageSpec, *, project: bool
    ) -> None:
        super().__init__()
        conv = spec.conv_norm
        if spec.bottleneck:
            inner = out_channels // 4 * spec.base_width // 64 * spec.groups
            stride_1x1, stride_3x3 = (stride, 1) if spec.variant == "a" else (1, stride)
            self.branch2a = conv(in_channels, inner, 1, stride_1x1)
            self.branch2b = spec.second_conv(inner, stride_3x3)
            self.branch2c: nn.Layer | None = conv(inner, out_channels)
        else:
            self.branch2a = conv(in_channels, out_channels, 3, stride)
            self.branch2b = spec.second_conv(out_channels, stride=1)
            self.branch2c = None
        if not project:
            self.short: nn.Layer = nn.Identity()
        elif spec.variant == "d" and stride > 1:
            self.short = nn.Sequential(
                ("pool", _AvgPool()),
                ("conv", conv(in_channels, out_channels, act=None)),
            )
        else:
            self.short = conv(in_channels, out_channels, 1, stride, act=None)

    def forward(self, x: Tensor) -> Tensor:
        if self.branch2c is None:
            return self.branch2b(self.branch2a(x), self.short(x))
        return self.branch2c(self.branch2b(self.branch2a(x)), self.short(x))


def _stem(spec: _StageSpec) -> nn.Sequential:
    if spec.variant in ("a", "b"):
        name = "conv1" if spec.groups == 1 else "res_conv1"
        return nn.Sequential((name, spec.conv_norm(3, _STEM_WIDTH, 7, 2)))
    half = _STEM_WIDTH // 2
    return nn.Sequential(
        ("conv1_1", spec.conv_norm(3, half, 3, 2)),
        ("conv1_2", spec.conv_norm(half, half, 3)),
        ("conv1_3", spec.conv_norm(half, _STEM_WIDTH, 3)),
    )


def _stage(index: int, count: int, spec: _StageSpec) -> nn.Sequential:
    """Blocks are named res3a, res3b, res3c, or in a long stage res4a, res4b1, res4b2."""
    width, prefix = spec.width(index), f"res{index + 2}"
    in_channels, stride = (spec.width(index - 1), 2) if index else (_STEM_WIDTH, 1)
    blocks = [(f"{prefix}a", ResidualBlock(in_channels, width, stride, spec, project=True))]
    for number in range(1, count):
        suffix = f"b{number}" if count > 10 else ascii_lowercase[number]
        blocks.append((prefix + suffix, ResidualBlock(width, width, 1, spec, project=False)))
    return nn.Sequential(*blocks)


@register
class ResNet(nn.Layer):
    """Stage n, counted from 0, has a stride of 2**(n + 2).

    Variant a has the stride in a bottleneck's first convolution, and b in its second. Variant c
    adds a stem of three 3x3 convolutions, and d also average-pools before a strided shortcut.
    The stem and the stages up to `freeze_at` are frozen; -1 freezes nothing.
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
        spec = _StageSpec(depth >= 50, variant, groups, base_width, freeze_norm, norm_decay)
        if not spec.bottleneck and (groups, base_width) != (1, 64):
            raise ConfigError(
                f"groups and base_width need a depth of 50 or more, not {depth}.", key="depth"
            )
        stages, hint = range(num_stages), f", since num_stages is {num_stages}"
        self.return_idx = parse_stages("return_idx", return_idx, stages, hint)
        deformable = {dcn_v2_stages} if isinstance(dcn_v2_stages, int) else set(dcn_v2_stages)
        if listed := [stage for stage in deformable if stage != -1]:
            parse_stages("dcn_v2_stages", listed, stages, hint)

        self.conv1 = _stem(spec)
        self.stages = []
        for index, count in enumerate(_BLOCKS[depth][:num_stages]):
            stage = replace(spec, lr_mult=lr_mult_list[index], deformable=index in deformable)
            self.stages.append(self.add_sublayer(f"res{index + 2}", _stage(index, count, stage)))
        self.out_shape = [ShapeSpec(spec.width(n), 2 ** (n + 2)) for n in self.return_idx]

        if freeze_at >= 0:
            freeze([self.conv1, *self.stages[: 0 if freeze_stem_only else freeze_at + 1]])

    def forward(self, image: Tensor) -> list[Tensor]:
        return run_stages(ops.max_pool(self.conv1(image), 3, 2), self.stages, self.return_idx)


@register
class Res5Head(nn.Layer):
    """A ResNet's last stage with frozen norms: the RoI head of a C4 R-CNN."""

    def __init__(self, depth: _Depth = 50, in_channel: Count | None = None) -> None:
        super().__init__()
        spec = _StageSpec(bottleneck=depth >= 50)
        if in_channel not in (None, spec.width(2)):
            raise ConfigError(
                f"a depth of {depth} takes {spec.width(2)} channels, not {in_channel}. Set "
                "Res5Head.depth to the backbone's, and ResNet.return_idx to [2].",
                key="depth",
            )
        self.res5 = _stage(3, 3, spec)
        self.out_shape = [ShapeSpec(spec.width(3))]

    @classmethod
    def from_config(cls, _: object, input_shape: Sequence[ShapeSpec]) -> dict[str, int]:
        return {"in_channel": input_shape[0].channels}

    def forward(self, roi_features: Tensor) -> Tensor:
        return self.res5(roi_features)
