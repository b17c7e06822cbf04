"""Task-aligned assignment (Feng et al., 2021)."""

from __future__ import annotations

from dataclasses import dataclass

import paddle
from paddle import Tensor

from ppdet_lite.batches import Targets
from ppdet_lite.config import Count, NonNegative, register
from ppdet_lite.modeling.assigners.matching import (
    Assignment,
    Matches,
    Objects,
    objects_of,
    rows_of,
    settle_claims,
    squared_distances,
)
from ppdet_lite.modeling.boxes import contains, edges_of, iou
from ppdet_lite.modeling.grid import Grid, GridOutputs

_CLOSE_IN_CELLS = 2


@register
@dataclass(frozen=True)
class TaskAlignedAssigner:
    """An object takes the `topk` cells inside it with the best `score**alpha * IoU**beta`.

    With `is_close_gt` it chooses among the cells near its middle, inside it or not.
    """

    topk: Count = 13
    alpha: NonNegative = 1.0
    beta: NonNegative = 6.0
    eps: NonNegative = 1e-9
    is_close_gt: bool = False

    @paddle.no_grad()
    def __call__(self, outputs: GridOutputs, targets: Targets) -> Assignment:
        objects, predicted = objects_of(targets), outputs.boxes()
        _, classes, size = outputs.scores.shape
        labels = paddle.gather(targets.labels.flatten(), objects.position)
        scores = paddle.gather(outputs.scores.flatten(0, 1), objects.image * classes + labels)
        overlaps = iou(rows_of(predicted, objects.image), objects.edges)
        eligible = self._eligible(objects, outputs.grid).astype("float32")
        _, best = (self._alignment(scores, overlaps) * eligible).topk(min(self.topk, size))
        claimed = paddle.index_sample(eligible, best) > 0
        matches = settle_claims(targets, objects, best, claimed, predicted)
        return matches.with_quality(self._quality(matches, outputs, predicted, targets))

    def _alignment(self, scores: Tensor, overlaps: Tensor) -> Tensor:
        return (scores if self.alpha == 1 else scores**self.alpha) * overlaps**self.beta

    def _eligible(self, objects: Objects, grid: Grid) -> Tensor:
        if self.is_close_gt:
            reach = grid.steps[:, 2] * _CLOSE_IN_CELLS
            return squared_distances(objects, grid.centers) < reach * reach
        shape = [objects.position.shape[0], grid.centers.shape[0]]
        x, y, _, _ = edges_of(grid.centers)
        return contains(objects.edges, x.expand(shape), y.expand(shape))

    def _quality(
        self, matches: Matches, outputs: GridOutputs, predicted: Tensor, targets: Targets
    ) -> Tensor:
        """Alignment, rescaled so that each object's best equals its best IoU."""
        boxes = paddle.gather(predicted.flatten(0, 1), matches.cells)
        overlaps = iou(edges_of(boxes), edges_of(matches.boxes)) * matches.used
        scores = outputs.scores_at(matches.cells, matches.labels)
        alignment = self._alignment(scores, overlaps) * matches.used
        best_by_object = paddle.geometric.send_u_recv(
            paddle.stack([alignment, overlaps], axis=1),
            paddle.arange(matches.owners.shape[0]),
            matches.owners,
            reduce_op="max",
            out_size=targets.valid.shape[0] * targets.valid.shape[1],
        )
        best_alignment, best_overlap = paddle.gather(best_by_object, matches.owners).unbind(axis=1)
        return alignment / (best_alignment + self.eps) * best_overlap
