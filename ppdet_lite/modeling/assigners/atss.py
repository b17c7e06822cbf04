"""Adaptive training sample selection (Zhang et al., 2020)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal

import paddle
from paddle import Tensor

from ppdet_lite.batches import Targets
from ppdet_lite.config import Count, register
from ppdet_lite.modeling.assigners.matching import (
    Assignment,
    DenseOutputs,
    FlatGroundTruth,
    match_candidates,
    squared_distances,
)
from ppdet_lite.modeling.boxes import contains, iou, split_edges
from ppdet_lite.modeling.grid import Grid
from ppdet_lite.modeling.tensors import topk


@register
@dataclass(frozen=True)
class ATSSAssigner:
    """An object's positives are those of its `topk` nearest anchors per level with a high IoU.

    The selection does not depend on the predictions, which suits the start of training.
    """

    topk: Count = 9
    force_gt_matching: Literal[False] = False

    among_selectors: ClassVar[bool] = False
    variance_correction: ClassVar[int] = 1

    @paddle.no_grad()
    def __call__(self, outputs: DenseOutputs, targets: Targets) -> Assignment:
        grid = outputs.grid
        matched = match_candidates(
            targets, partial(self._select, grid), grid.anchors, among_selectors=self.among_selectors
        )
        quality = iou(split_edges(outputs.boxes_at(matched.points)), split_edges(matched.boxes))
        return matched._replace(quality=quality * matched.valid)

    def _select(self, grid: Grid, gt: FlatGroundTruth) -> tuple[Tensor, Tensor]:
        candidates = self._nearest_points(gt, grid)
        index = candidates.unsqueeze(2)
        ious = iou(split_edges(paddle.gather_nd(grid.anchors, index)), gt.edges)
        x, y, _, _ = split_edges(paddle.gather_nd(grid.centers, index))
        return candidates, self._exceeds_mean_plus_std(ious) & contains(gt.edges, x, y)

    def _nearest_points(self, gt: FlatGroundTruth, grid: Grid) -> Tensor:
        levels = paddle.split(squared_distances(gt, grid.centers), grid.level_sizes, axis=1)
        nearest, start = [], 0
        for distances, size in zip(levels, grid.level_sizes, strict=True):
            nearest.append(topk(distances, min(self.topk, size), largest=False)[1] + start)
            start += size
        return paddle.concat(nearest, axis=1)

    def _exceeds_mean_plus_std(self, values: Tensor) -> Tensor:
        excess = values - values.mean(axis=1, keepdim=True)
        count = max(values.shape[1] - self.variance_correction, 1)
        return excess > ((excess * excess).sum(axis=1, keepdim=True) / count).sqrt()


class OriginalATSS(ATSSAssigner):
    """As GFL uses it: a point that several objects selected goes to one of those."""

    among_selectors = True
    variance_correction = 0
