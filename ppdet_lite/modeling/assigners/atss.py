"""Adaptive training sample selection (Zhang et al., 2020)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import paddle
from paddle import Tensor

from ppdet_lite.batches import Targets
from ppdet_lite.config import Count, register
from ppdet_lite.modeling.assigners.matching import (
    Assignment,
    Objects,
    edges_at,
    objects_of,
    settle_claims,
    squared_distances,
)
from ppdet_lite.modeling.boxes import contains, edges_of, iou
from ppdet_lite.modeling.grid import Grid, GridOutputs


@register
@dataclass(frozen=True)
class ATSSAssigner:
    """Of the `topk` nearest anchors on each level, an object takes those that fit unusually well.

    The choice ignores the predictions, which suits the start of training.
    """

    topk: Count = 9
    force_gt_matching: Literal[False] = False

    @paddle.no_grad()
    def __call__(self, outputs: GridOutputs, targets: Targets) -> Assignment:
        grid, objects = outputs.grid, objects_of(targets)
        nearest = self._nearest_cells(objects, grid)
        overlaps = iou(edges_at(grid.anchors, nearest), objects.edges)
        x, y, _, _ = edges_at(grid.centers, nearest)
        claimed = _stands_out(overlaps) & contains(objects.edges, x, y)
        matches = settle_claims(targets, objects, nearest, claimed, grid.anchors.unsqueeze(0))

        centers, steps = grid.at(matches.cells)
        predicted = centers + outputs.distances(outputs.side_logits_at(matches.cells)) * steps
        return matches.with_quality(iou(edges_of(predicted), edges_of(matches.boxes)))

    def _nearest_cells(self, objects: Objects, grid: Grid) -> Tensor:
        levels = paddle.split(squared_distances(objects, grid.centers), grid.level_sizes, axis=1)
        nearest, start = [], 0
        for distances, size in zip(levels, grid.level_sizes, strict=True):
            nearest.append(distances.topk(min(self.topk, size), largest=False)[1] + start)
            start += size
        return paddle.concat(nearest, axis=1)


def _stands_out(values: Tensor) -> Tensor:
    """Whether a value is over one standard deviation above the mean of its row."""
    excess = values - values.mean(axis=1, keepdim=True)
    variance = (excess * excess).sum(axis=1, keepdim=True) / max(values.shape[1] - 1, 1)
    return excess > variance.sqrt()
