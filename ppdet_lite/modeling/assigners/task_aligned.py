"""Task-aligned assignment (Feng et al., 2021)."""

from __future__ import annotations

import math
from dataclasses import dataclass

import paddle
from paddle import Tensor

from ppdet_lite.batches import Targets
from ppdet_lite.config import Count, NonNegative, register
from ppdet_lite.modeling.assigners.matching import (
    Assignment,
    DenseOutputs,
    FlatGroundTruth,
    gather_image_edges,
    label_scores,
    match_candidates,
    squared_distances,
)
from ppdet_lite.modeling.boxes import contains, iou, split_edges
from ppdet_lite.modeling.grid import Grid
from ppdet_lite.modeling.tensors import arange, topk

_CENTER_RADIUS = 2  # in strides


@register
@dataclass(frozen=True)
class TaskAlignedAssigner:
    """An object's positives are the `topk` points in it with the best `score**alpha * IoU**beta`.

    With `is_close_gt`, the candidates are the anchor points near its center, inside it or not.
    """

    topk: Count = 13
    alpha: NonNegative = 1.0
    beta: NonNegative = 6.0
    eps: NonNegative = 1e-9
    is_close_gt: bool = False

    @paddle.no_grad()
    def __call__(self, outputs: DenseOutputs, targets: Targets) -> Assignment:
        predicted, size = outputs.boxes(), outputs.scores.shape[2]

        def select(gt: FlatGroundTruth) -> tuple[Tensor, Tensor]:
            scores = label_scores(outputs.scores, targets, gt)
            ious = iou(gather_image_edges(predicted, gt.image), gt.edges)
            eligible = self._eligible(gt, outputs.grid).astype("float32")
            _, candidates = topk(self._alignment(scores, ious) * eligible, min(self.topk, size))
            return candidates, paddle.index_sample(eligible, candidates)

        matched = match_candidates(targets, select, predicted)
        return matched._replace(quality=self._quality(matched, outputs.scores, targets))

    def _alignment(self, scores: Tensor, ious: Tensor) -> Tensor:
        return (scores if self.alpha == 1 else scores**self.alpha) * ious**self.beta

    def _eligible(self, gt: FlatGroundTruth, grid: Grid) -> Tensor:
        if self.is_close_gt:
            radius = grid.signed_strides[:, 2] * _CENTER_RADIUS
            return squared_distances(gt, grid.centers) < radius * radius
        shape = [gt.gt_index.shape[0], grid.centers.shape[0]]
        x, y, _, _ = split_edges(grid.centers)
        return contains(gt.edges, x.expand(shape), y.expand(shape))

    def _quality(self, matched: Assignment, scores: Tensor, targets: Targets) -> Tensor:
        """The alignment, rescaled so that each object's maximum equals its maximum IoU."""
        size, ious = scores.shape[2], matched.quality
        index = paddle.stack([matched.points // size, matched.labels, matched.points % size], 1)
        alignment = self._alignment(paddle.gather_nd(scores, index), ious) * matched.valid
        max_per_object = paddle.geometric.send_u_recv(
            paddle.stack([alignment, ious], axis=1),
            arange(ious.shape[0]),
            matched.gt_index,
            reduce_op="max",
            out_size=math.prod(targets.valid.shape),
        )
        max_alignment, max_iou = paddle.gather(max_per_object, matched.gt_index).unbind(axis=1)
        return alignment / (max_alignment + self.eps) * max_iou
