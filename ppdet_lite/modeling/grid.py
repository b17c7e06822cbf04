"""The anchor points of a feature pyramid, and boxes predicted as distances from them.

A `points` argument holds flat indices into [B, M]: image * M + anchor point.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import paddle
from paddle import Tensor

from ppdet_lite.modeling.layers.precision import to_float32
from ppdet_lite.modeling.ops.boxes import expected_values
from ppdet_lite.modeling.ops.layout import channels_last
from ppdet_lite.modeling.tensors import device_cache


class Grid(NamedTuple):
    """M anchor points in input pixels, ordered by level, then row, then column.

    Distances in strides decode to the box `centers + distances * signed_strides`.
    """

    centers: Tensor  # [M, 4]: x, y, x, y
    signed_strides: Tensor  # [M, 4]: negative for left and top
    anchors: Tensor  # [M, 4]: a square box around each point
    level_sizes: tuple[int, ...]

    def at(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The centers and signed strides of `points`."""
        index = points % self.centers.shape[0]
        return paddle.gather(self.centers, index), paddle.gather(self.signed_strides, index)


@paddle.jit.not_to_static
def make_grid(
    features: Sequence[Tensor], strides: Sequence[int], offset: float, anchor_scale: float
) -> Grid:
    """The anchor points of `features`. `anchor_scale` is an anchor box's side, in strides."""
    shapes = tuple(height_and_width(feature) for feature in features)
    return _build_grid(shapes, tuple(strides), offset, anchor_scale)


@paddle.jit.not_to_static
def height_and_width(feature: Tensor) -> tuple[Any, Any]:
    """Integers, or tensors in a static graph with a dynamic image size."""
    shape = feature.shape if min(feature.shape[2:]) > 0 else paddle.shape(feature)
    return shape[2], shape[3]


@device_cache(maxsize=32)
def _build_grid(
    shapes: Sequence[tuple[int, int]], strides: Sequence[int], offset: float, anchor_scale: float
) -> Grid:
    level_centers, level_strides = [], []
    for (height, width), stride in zip(shapes, strides, strict=True):
        rows = (paddle.arange(height).astype("float32") + offset) * stride
        columns = (paddle.arange(width).astype("float32") + offset) * stride
        y, x = paddle.meshgrid(rows, columns)
        step = paddle.full_like(x, stride)
        level_centers.append(paddle.stack([x, y, x, y], axis=2).reshape([-1, 4]))
        level_strides.append(paddle.stack([-step, -step, step, step], axis=2).reshape([-1, 4]))
    centers, signed_strides = paddle.concat(level_centers), paddle.concat(level_strides)
    sizes = tuple(height * width for height, width in shapes)
    return Grid(centers, signed_strides, centers + signed_strides * (anchor_scale / 2), sizes)


class GridOutputs(NamedTuple):
    """A dense head's float32 outputs. Each box side is a distribution over distance bins (DFL)."""

    scores: Tensor  # [B, classes, M]: probabilities
    distance_logits: Tensor  # [B, M, 4, bins]
    bin_distances: Tensor  # [bins, 1], in strides
    grid: Grid

    def boxes(self) -> Tensor:
        """The decoded boxes, [B, M, 4]."""
        return self.grid.centers + self.distances(self.distance_logits) * self.grid.signed_strides

    def boxes_at(self, points: Tensor) -> Tensor:
        """The decoded boxes of `points`, [P, 4]."""
        centers, signed_strides = self.grid.at(points)
        return centers + self.distances(self.distance_logits_at(points)) * signed_strides

    def distances(self, distance_logits: Tensor) -> Tensor:
        """The expected value of each distribution along the last axis."""
        return expected_values(distance_logits, self.bin_distances)

    def distance_logits_at(self, points: Tensor) -> Tensor:
        """[P, 4, bins]."""
        return paddle.gather(self.distance_logits.flatten(0, 1), points)


def join_points(maps: Sequence[Tensor]) -> Tensor:
    """Concatenate each level's [B, C, H, W] into float32 [B, M, C]."""
    return channels_last(join_levels(maps))


def join_levels(maps: Sequence[Tensor]) -> Tensor:
    """Concatenate each level's [B, C, H, W] into float32 [B, C, M]."""
    return to_float32(paddle.concat([level.flatten(2) for level in maps], axis=2))


def join_distance_logits(maps: Sequence[Tensor], bins: int) -> Tensor:
    """Concatenate each level's [B, 4 * bins, H, W] into float32 [B, M, 4, bins]."""
    return join_points(maps).reshape([0, 0, 4, bins])


def gather_scores(scores: Tensor, points: Tensor, labels: Tensor) -> Tensor:
    """From `scores` [B, classes, M], the score of each of `points` for its label (broadcast)."""
    _, classes, size = scores.shape
    index = points + (points // size * (classes - 1) + labels) * size
    return paddle.gather_nd(scores.flatten(), index.unsqueeze(-1))
