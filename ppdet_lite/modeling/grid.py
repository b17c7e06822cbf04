"""The cells of a feature pyramid, and boxes predicted as distances from their centres."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import paddle
import paddle.nn.functional as F
from paddle import Tensor


class Grid(NamedTuple):
    """M cells, level after level and row after row, in the pixels of the input.

    A box that reaches `distances` cells to each side is `centers + distances * steps`.
    """

    centers: Tensor  # [M, 4]: x, y, x, y
    steps: Tensor  # [M, 4]: the stride, negative for left and top
    anchors: Tensor  # [M, 4]: a square around each centre
    level_sizes: tuple[int, ...]

    def at(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """The centres and steps of `cells`, which count on through a batch."""
        within_image = cells % self.centers.shape[0]
        return paddle.gather(self.centers, within_image), paddle.gather(self.steps, within_image)


@paddle.jit.not_to_static
def grid_of(
    features: Sequence[Tensor], strides: Sequence[int], offset: float, anchor_scale: float
) -> Grid:
    """The cells of these very feature maps; `anchor_scale` is an anchor's side in cells."""
    shapes = tuple(height_and_width(feature) for feature in features)
    if paddle.in_dynamic_mode():
        return _cached_grid(shapes, tuple(strides), offset, anchor_scale, paddle.get_device())
    return _build_grid(shapes, strides, offset, anchor_scale)


def height_and_width(feature: Tensor) -> tuple[Any, Any]:
    """Numbers, or tensors in a graph that takes images of any size."""
    shape = feature.shape if min(feature.shape[2:]) > 0 else paddle.shape(feature)
    return shape[2], shape[3]


@lru_cache(maxsize=32)
def _cached_grid(
    shapes: tuple[tuple[int, int], ...],
    strides: tuple[int, ...],
    offset: float,
    anchor_scale: float,
    device: str,
) -> Grid:
    return _build_grid(shapes, strides, offset, anchor_scale)


def _build_grid(
    shapes: Sequence[tuple[int, int]], strides: Sequence[int], offset: float, anchor_scale: float
) -> Grid:
    level_centers, level_steps = [], []
    for (height, width), stride in zip(shapes, strides, strict=True):
        rows = (paddle.arange(height).astype("float32") + offset) * stride
        columns = (paddle.arange(width).astype("float32") + offset) * stride
        y, x = paddle.meshgrid(rows, columns)
        step = paddle.full_like(x, stride)
        level_centers.append(paddle.stack([x, y, x, y], axis=2).reshape([-1, 4]))
        level_steps.append(paddle.stack([-step, -step, step, step], axis=2).reshape([-1, 4]))
    centers, steps = paddle.concat(level_centers), paddle.concat(level_steps)
    sizes = tuple(height * width for height, width in shapes)
    return Grid(centers, steps, centers + steps * (anchor_scale / 2), sizes)


class GridOutputs(NamedTuple):
    """A head's float32 predictions. Each side of a box is a distribution over its distance."""

    scores: Tensor  # [B, classes, M]: probabilities
    side_logits: Tensor  # [B, M, 4, bins]
    bin_distances: Tensor  # [bins, 1], in cells
    grid: Grid

    def boxes(self) -> Tensor:
        """Every cell's box, [B, M, 4]."""
        return self.grid.centers + self.distances(self.side_logits) * self.grid.steps

    def distances(self, side_logits: Tensor) -> Tensor:
        """The mean of each distribution along the last axis."""
        return paddle.matmul(F.softmax(side_logits), self.bin_distances).squeeze(-1)

    def side_logits_at(self, cells: Tensor) -> Tensor:
        """[P, 4, bins] for `cells` [P], which count on through the batch."""
        return paddle.gather(self.side_logits.flatten(0, 1), cells)

    def scores_at(self, cells: Tensor, labels: Tensor) -> Tensor:
        """The score [P] that each of `cells` gives to one class."""
        _, classes, size = self.scores.shape
        index = cells + (cells // size * (classes - 1) + labels) * size
        return paddle.gather(self.scores.flatten(), index)
