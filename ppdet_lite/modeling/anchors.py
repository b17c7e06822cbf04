"""Anchor boxes of several sizes and aspect ratios at every position of a feature map."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import paddle
from paddle import Tensor

from ppdet_lite.config import Count, Fraction, Positive, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.layers.precision import to_float32
from ppdet_lite.modeling.ops.layout import channels_last
from ppdet_lite.modeling.tensors import constant

_SharedOrPerLevel = Sequence[Positive] | Sequence[Sequence[Positive]]


@dataclass(frozen=True)
class AnchorGenerator:
    """A size is the side of a square of equal area, and a ratio is height over width."""

    anchor_sizes: _SharedOrPerLevel = (32, 64, 128, 256, 512)
    aspect_ratios: _SharedOrPerLevel = (0.5, 1.0, 2.0)
    strides: Sequence[Positive] = (16,)
    offset: Fraction = 0.0  # of the anchor points, in strides

    def __post_init__(self) -> None:
        counts = {len(self._base_anchors(level)) for level in range(len(self.strides))}
        if len(counts) != 1 or 0 in counts:
            raise ConfigError(
                "every stride needs the same number of anchors, and at least one. Change "
                "anchor_sizes or aspect_ratios.",
                key="anchor_sizes",
            )

    @property
    def per_point(self) -> int:
        return len(self._base_anchors(0))

    def check_strides(self, strides: list[int | None]) -> None:
        if list(self.strides) != strides:
            raise ConfigError(
                f"the feature maps have the strides {strides}. Set anchor_generator.strides to "
                "these.",
                key="anchor_generator",
            )

    def __call__(self, level: int, feature: Tensor) -> Tensor:
        """[rows * columns * per_point, 4], in that order."""
        shape = feature.shape if paddle.in_dynamic_mode() else paddle.shape(feature)
        stride = self.strides[level]
        x = (paddle.arange(shape[3]).astype("float32") + self.offset) * stride
        y = (paddle.arange(shape[2]).astype("float32") + self.offset) * stride
        corners = constant(self._base_anchors(level)).reshape([-1])
        row = x.unsqueeze(1) * constant([1, 0] * 2 * self.per_point) + corners
        shifts = y.unsqueeze([1, 2]) * constant([0, 1] * 2 * self.per_point)
        return (row.unsqueeze(0) + shifts).reshape([-1, 4])

    @paddle.jit.not_to_static
    def _base_anchors(self, level: int) -> list[list[float]]:
        anchors = []
        for size in self._level_values("anchor_sizes", level):
            for ratio in self._level_values("aspect_ratios", level):
                x = size / math.sqrt(ratio) / 2
                anchors.append([-x, -x * ratio, x, x * ratio])
        return anchors

    def _level_values(self, key: str, level: int) -> Sequence[float]:
        values: Any = getattr(self, key)
        if not values or not isinstance(values[0], Sequence):
            return values
        if len(values) not in (1, len(self.strides)):
            raise ConfigError(
                f"{key} has {len(values)} lists for {len(self.strides)} strides. Give one list "
                "for each stride, or one for all.",
                key=key,
            )
        return values[level % len(values)]


@register
class RetinaAnchorGenerator(AnchorGenerator):
    """Each level's sizes start at `octave_base_scale` strides, and divide the octave above."""

    def __init__(
        self,
        octave_base_scale: Positive = 4,
        scales_per_octave: Count = 3,
        aspect_ratios: _SharedOrPerLevel = (0.5, 1.0, 2.0),
        strides: Sequence[Positive] = (8, 16, 32, 64, 128),
        offset: Fraction = 0.0,
    ) -> None:
        scales = [
            octave_base_scale * 2 ** (n / scales_per_octave) for n in range(scales_per_octave)
        ]
        sizes = [[stride * scale for scale in scales] for stride in strides]
        super().__init__(sizes, aspect_ratios, strides, offset)


class AnchorOutputs(NamedTuple):
    """A head's float32 outputs for M anchors, ordered by level, row, column and shape."""

    logits: Tensor  # [B, M, classes]
    deltas: Tensor  # [B, M, 4]
    anchors: Tensor  # [M, 4]


def join_anchors(maps: Sequence[Tensor], values: int) -> Tensor:
    """Concatenate each level's [B, A * values, H, W] into float32 [B, M, values]."""
    levels = [channels_last(to_float32(level)).reshape([0, -1, values]) for level in maps]
    return paddle.concat(levels, axis=1) if len(levels) > 1 else levels[0]
