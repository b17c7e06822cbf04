"""PP-HGNetV2: blocks that concatenate a chain of convolutions, built to be quick on a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import paddle
import paddle.nn.functional as F
from paddle import ParamAttr, Tensor, nn
from paddle.nn.initializer import KaimingNormal

from ppdet_lite.config import Between, NonNegative, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.detector import ShapeSpec
from ppdet_lite.modeling.layers import ConvNorm
from ppdet_lite.modeling.layers.conv_norm import batch_norm
from ppdet_lite.modeling.layers.init import freeze


class _Size(NamedTuple):
    stem: tuple[int, int]
    inner: tuple[int, ...]  # this and the next two: for each stage
    widths: tuple[int, ...]
    blocks: tuple[int, ...]
    chain: int


_SIZES = {
    "S": _Size((24, 32), (32, 48, 96, 192), (64, 256, 512, 1024), (1, 1, 2, 1), 3),
    "M": _Size((24, 32), (32, 64, 128, 256), (96, 384, 768, 1536), (1, 1, 3, 1), 4),
    "L": _Size((32, 48), (48, 96, 192, 384), (128, 512, 1024, 2048), (1, 1, 3, 1), 6),
    "X": _Size((32, 64), (64, 128, 256, 512), (128, 512, 1024, 2048), (1, 2, 5, 2), 6),
    "H": _Size((48, 96), (96, 192, 384, 768), (192, 512, 1024, 2048), (2, 3, 6, 3), 6),
}
_FIRST_LIGHT_STAGE = 2


@dataclass(frozen=True)
class _Style:
    rate: float
    freeze_norm: bool

    def norm(self, channels: int) -> nn.Layer:
        return batch_norm(channels, rate=self.rate, frozen=self.freeze_norm)

    def unit(self, *shape: int, relu: bool = True) -> ConvNorm:
        """`shape` is as for `ConvNorm`: channels in and out, kernel, stride and groups."""
        attr = ParamAttr(learning_rate=self.rate, initializer=KaimingNormal())
        return ConvNorm(*shape, act="relu" if relu else None, weight_attr=attr, norm=self.norm)

    def light_unit(self, in_channels: int, channels: int) -> nn.Layer:
        return nn.Sequential(
            ("conv1", self.unit(in_channels, channels, relu=False)),
            ("conv2", self.unit(channels, channels, 5, 1, channels)),
        )


class _Stem(nn.Layer):
    def __init__(self, inner: int, width: int, style: _Style) -> None:
        super().__init__()
        self.stem1 = style.unit(3, inner, 3, 2)
        self.stem2a = style.unit(inner, inner // 2, 2)
        self.stem2b = style.unit(inner // 2, inner, 2)
        self.stem3 = style.unit(2 * inner, inner, 3, 2)
        self.stem4 = style.unit(inner, width)

    def forward(self, image: Tensor) -> Tensor:
        x = _padded_for_2x2(self.stem1(image))
        convolved = self.stem2b(_padded_for_2x2(self.stem2a(x)))
        return self.stem4(self.stem3(paddle.concat([F.max_pool2d(x, 2, 1), convolved], axis=1)))


def _padded_for_2x2(x: Tensor) -> Tensor:
    return F.pad(x, [0, 1, 0, 1])


class _Block(nn.Layer):
    def __init__(self, size: _Size, stage: int, style: _Style, *, first: bool) -> None:
        super().__init__()
        inner, width = size.inner[stage], size.widths[stage]
        in_channels = (size.stem[1], *size.widths)[stage] if first else width
        self.has_shortcut = not first
        light = stage >= _FIRST_LIGHT_STAGE
        self.layers = nn.LayerList(
            [
                style.light_unit(channels, inner) if light else style.unit(channels, inner, 3)
                for channels in [in_channels, *[inner] * (size.chain - 1)]
            ]
        )
        self.aggregation_squeeze_conv = style.unit(in_channels + size.chain * inner, width // 2)
        self.aggregation_excitation_conv = style.unit(width // 2, width)

    def forward(self, x: Tensor) -> Tensor:
        chain = [x]
        for layer in self.layers:
            chain.append(layer(chain[-1]))
        y = self.aggregation_squeeze_conv(paddle.concat(chain, axis=1))
        y = self.aggregation_excitation_conv(y)
        return y + x if self.has_shortcut else y


def _stage(size: _Size, index: int, style: _Style) -> nn.Layer:
    parts: list[tuple[str, nn.Layer]] = []
    if index:
        width = size.widths[index - 1]
        parts.append(("downsample", style.unit(width, width, 3, 2, width, relu=False)))
    blocks = (_Block(size, index, style, first=n == 0) for n in range(size.blocks[index]))
    return nn.Sequential(*parts, ("blocks", nn.Sequential(*blocks)))


@register
class PPHGNetV2(nn.Layer):
    """Stage n, counted from 0, has a stride of 2**(n + 2). `lr_mult_list` begins with the stem.

    The stem and, without `freeze_stem_only`, the stages up to `freeze_at` do not learn; -1 lets
    everything learn.
    """

    def __init__(
        self,
        arch: Literal["S", "M", "L", "X", "H"],
        lr_mult_list: tuple[NonNegative, NonNegative, NonNegative, NonNegative, NonNegative] = (
            (1,) * 5
        ),
        return_idx: Sequence[Literal[0, 1, 2, 3]] = (1, 2, 3),
        freeze_stem_only: bool = True,
        freeze_at: Annotated[int, Between(-1)] = 0,
        freeze_norm: bool = True,
        use_lab: Literal[False] = False,
    ) -> None:
        super().__init__()
        if not return_idx:
            raise ConfigError("return_idx must name at least one stage.", key="return_idx")
        size = _SIZES[arch]
        of_stem, *styles = (_Style(rate, freeze_norm) for rate in lr_mult_list)
        self.return_idx = sorted(set(return_idx))
        self.stem = _Stem(*size.stem, of_stem)
        stages = [_stage(size, index, style) for index, style in enumerate(styles)]
        self.stages = nn.LayerList(stages)
        self.out_shape = [ShapeSpec(size.widths[n], 2 ** (n + 2)) for n in self.return_idx]
        if freeze_at >= 0:
            freeze([self.stem, *stages[: 0 if freeze_stem_only else freeze_at + 1]])

    def forward(self, image: Tensor) -> list[Tensor]:
        levels = [self.stem(image)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        return [levels[index + 1] for index in self.return_idx]
