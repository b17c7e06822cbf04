"""PP-HGNetV2, a backbone for GPUs whose blocks concatenate a chain of convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import paddle
import paddle.nn.functional as F
from paddle import ParamAttr, Tensor, nn
from paddle.nn.initializer import KaimingNormal

from ppdet_lite.config import Between, NonNegative, register
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.backbones.stages import parse_stages, run_stages
from ppdet_lite.modeling.detector import ShapeSpec
from ppdet_lite.modeling.layers.affine import AffineConvNorm
from ppdet_lite.modeling.layers.conv_norm import ConvFactory, ConvNorm, batch_norm
from ppdet_lite.modeling.layers.init import freeze


class _Architecture(NamedTuple):
    stem: tuple[int, int]
    inner: tuple[int, ...]  # per stage, as are `widths` and `blocks`
    widths: tuple[int, ...]
    blocks: tuple[int, ...]
    layers_per_block: int


_ARCHITECTURES = {
    "N": _Architecture((16, 16), (16, 32, 64, 128), (64, 256, 512, 1024), (1, 1, 2, 1), 3),
    "S": _Architecture((24, 32), (32, 48, 96, 192), (64, 256, 512, 1024), (1, 1, 2, 1), 3),
    "M": _Architecture((24, 32), (32, 64, 128, 256), (96, 384, 768, 1536), (1, 1, 3, 1), 4),
    "L": _Architecture((32, 48), (48, 96, 192, 384), (128, 512, 1024, 2048), (1, 1, 3, 1), 6),
    "X": _Architecture((32, 64), (64, 128, 256, 512), (128, 512, 1024, 2048), (1, 2, 5, 2), 6),
    "H": _Architecture((48, 96), (96, 192, 384, 768), (192, 512, 1024, 2048), (2, 3, 6, 3), 6),
}
_FIRST_LIGHT_STAGE = 2
_Multipliers = tuple[NonNegative, NonNegative, NonNegative, NonNegative, NonNegative]


def _conv_factory(lr_mult: float, freeze_norm: bool, use_lab: bool) -> ConvFactory:
    attr = ParamAttr(learning_rate=lr_mult, initializer=KaimingNormal())
    norm = partial(batch_norm, lr_mult=lr_mult, frozen=freeze_norm)

    def conv(*shape: int, act: ops.Activation | None = "relu", **options: Any) -> ConvNorm:
        block = partial(AffineConvNorm, lr_mult=lr_mult) if use_lab and act else ConvNorm
        return block(*shape, act=act, weight_attr=attr, norm=norm, **options)

    return conv


def _light_conv(in_channels: int, channels: int, conv: ConvFactory) -> nn.Layer:
    return nn.Sequential(
        ("conv1", conv(in_channels, channels, act=None)),
        ("conv2", conv(channels, channels, 5, groups=channels)),
    )


class _Stem(nn.Layer):
    def __init__(self, inner: int, width: int, conv: ConvFactory) -> None:
        super().__init__()
        self.stem1 = conv(3, inner, 3, 2)
        self.stem2a = conv(inner, inner // 2, 2)
        self.stem2b = conv(inner // 2, inner, 2)
        self.stem3 = conv(2 * inner, inner, 3, 2)
        self.stem4 = conv(inner, width)

    def forward(self, image: Tensor) -> Tensor:
        x = _pad_for_2x2(self.stem1(image))
        convolved = self.stem2b(_pad_for_2x2(self.stem2a(x)))
        return self.stem4(self.stem3(paddle.concat([F.max_pool2d(x, 2, 1), convolved], axis=1)))


def _pad_for_2x2(x: Tensor) -> Tensor:
    return F.pad(x, [0, 1, 0, 1])


class _Block(nn.Layer):
    def __init__(self, spec: _Architecture, stage: int, conv: ConvFactory, *, first: bool) -> None:
        super().__init__()
        inner, width = spec.inner[stage], spec.widths[stage]
        in_channels = (spec.stem[1], *spec.widths)[stage] if first else width
        self.has_shortcut = not first
        light = stage >= _FIRST_LIGHT_STAGE
        self.layers = nn.LayerList(
            _light_conv(channels, inner, conv) if light else conv(channels, inner, 3)
            for channels in [in_channels, *[inner] * (spec.layers_per_block - 1)]
        )
        concatenated = in_channels + spec.layers_per_block * inner
        self.aggregation_squeeze_conv = conv(concatenated, width // 2)
        self.aggregation_excitation_conv = conv(width // 2, width)

    def forward(self, x: Tensor) -> Tensor:
        chain = [x]
        for layer in self.layers:
            chain.append(layer(chain[-1]))
        y = self.aggregation_squeeze_conv(paddle.concat(chain, axis=1))
        y = self.aggregation_excitation_conv(y)
        return y + x if self.has_shortcut else y


def _stage(spec: _Architecture, index: int, conv: ConvFactory) -> nn.Layer:
    parts: list[tuple[str, nn.Layer]] = []
    if index:
        width = spec.widths[index - 1]
        parts.append(("downsample", conv(width, width, 3, 2, groups=width, act=None)))
    blocks = (_Block(spec, index, conv, first=n == 0) for n in range(spec.blocks[index]))
    return nn.Sequential(*parts, ("blocks", nn.Sequential(*blocks)))


@register
class PPHGNetV2(nn.Layer):
    """Stage n, counted from 0, has a stride of 2**(n + 2). `lr_mult_list` starts with the stem.

    The stem is frozen, and without `freeze_stem_only` so are the stages up to `freeze_at`.
    A `freeze_at` of -1 freezes nothing. `use_lab` puts a learnable affine block after each ReLU.
    PaddleClas calls the sizes B0, B1, B2, B4, B5 and B6.
    """

    def __init__(
        self,
        arch: Literal["N", "S", "M", "L", "X", "H"],
        lr_mult_list: _Multipliers = (1, 1, 1, 1, 1),
        return_idx: Sequence[Literal[0, 1, 2, 3]] = (1, 2, 3),
        freeze_stem_only: bool = True,
        freeze_at: Annotated[int, Between(-1)] = 0,
        freeze_norm: bool = True,
        use_lab: bool = False,
    ) -> None:
        super().__init__()
        spec = _ARCHITECTURES[arch]
        stem_conv, *stage_convs = (_conv_factory(lr, freeze_norm, use_lab) for lr in lr_mult_list)
        self.return_idx = parse_stages("return_idx", return_idx, range(4))
        self.stem = _Stem(*spec.stem, stem_conv)
        stages = [_stage(spec, index, conv) for index, conv in enumerate(stage_convs)]
        self.stages = nn.LayerList(stages)
        self.out_shape = [ShapeSpec(spec.widths[n], 2 ** (n + 2)) for n in self.return_idx]
        if freeze_at >= 0:
            freeze([self.stem, *stages[: 0 if freeze_stem_only else freeze_at + 1]])

    def forward(self, image: Tensor) -> list[Tensor]:
        return run_stages(self.stem(image), self.stages, self.return_idx)
