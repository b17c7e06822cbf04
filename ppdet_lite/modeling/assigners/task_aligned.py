"""Task-aligned assignment (Feng et al., 2021)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

import paddle
from paddle import Tensor

from ppdet_lite.batches import Targets
from ppdet_lite.config import Count, NonNegative, register
from ppdet_lite.modeling.assigners.matching import (
    Assignment,
    DenseOutputs,
    FlatGroundTruth,
    gather_image_edges,
    group_maxima,
    label_scores,
    match_candidates,
    near_center,
    squared_distances,
)
from ppdet_lite.modeling.boxes import contains, iou, split_edges
from ppdet_lite.modeling.grid import Grid, gather_scores
from ppdet_lite.modeling.tensors import topk

_CENTER_RADIUS = 2  # in strides


@dataclass(frozen=True)
class _TaskAligned:
    """An object's positives are among the `topk` points by `score**alpha * IoU**beta`."""

    topk: Count = 13
    alpha: NonNegative = 1.0
    beta: NonNegative = 6.0
    eps: NonNegative = 1e-9

    among_selectors: ClassVar[bool] = False

    @paddle.no_grad()
    def __call__(self, outputs: DenseOutputs, targets: Targets) -> Assignment:
        predicted, size = outputs.boxes(), outputs.scores.shape[2]

        def select(gt: FlatGroundTruth) -> tuple[Tensor, Tensor]:
            scores = label_scores(outputs.scores, targets, gt)
            ious = iou(gather_image_edges(predicted, gt.image), gt.edges)
            metric, mask = self._metric_and_mask(self._alignment(scores, ious), gt, outputs.grid)
            _, candidates = topk(metric, min(self.topk, size))
            return candidates, paddle.index_sample(mask, candidates)

        matched = match_candidates(targets, select, predicted, among_selectors=self.among_selectors)
        return matched._replace(quality=self._quality(matched, outputs.scores, targets))

    def _metric_and_mask(
        self, alignment: Tensor, gt: FlatGroundTruth, grid: Grid
    ) -> tuple[Tensor, Tensor]:
        """[G, M]: the metric that ranks the points, and 1 for those that may be positives."""
        raise NotImplementedError

    def _alignment(self, scores: Tensor, ious: Tensor) -> Tensor:
        return (scores if self.alpha == 1 else scores**self.alpha) * ious**self.beta

    def _quality(self, matched: Assignment, scores: Tensor, targets: Targets) -> Tensor:
        """The alignment, rescaled so that each object's maximum equals its maximum IoU."""
        ious, own = matched.quality, gather_scores(scores, matched.points, matched.labels)
        alignment = self._alignment(own, ious) * matched.valid
        pairs, objects = paddle.stack([alignment, ious], axis=1), math.prod(targets.valid.shape)
        max_alignment, max_iou = group_maxima(pairs, matched.gt_index, objects).unbind(axis=1)
        return alignment / (max_alignment + self.eps) * max_iou


@register
@dataclass(frozen=True)
class TaskAlignedAssigner(_TaskAligned):
    """Ranks the points inside an object or, with `is_close_gt`, all those near its center."""

    is_close_gt: bool = False

    def _metric_and_mask(
        self, alignment: Tensor, gt: FlatGroundTruth, grid: Grid
    ) -> tuple[Tensor, Tensor]:
        if self.is_close_gt:
            radius = grid.signed_strides[:, 2] * _CENTER_RADIUS
            mask = (squared_distances(gt, grid.centers) < radius * radius).astype("float32")
        else:
            mask = _inside(gt, grid)
        return alignment * mask, mask


@register
@dataclass(frozen=True)
class TaskAlignedAssigner_CR(_TaskAligned):
    """For small objects: points within `center_radius` strides of the center may be positives too.

    They come first for an object that contains no point.
    """

    center_radius: NonNegative | None = None

    among_selectors = True

    def _metric_and_mask(
        self, alignment: Tensor, gt: FlatGroundTruth, grid: Grid
    ) -> tuple[Tensor, Tensor]:
        inside = _inside(gt, grid)
        radii = grid.signed_strides * (self.center_radius or 0.0)
        is_near = near_center(gt.edges, grid.centers, radii).astype("float32")
        is_empty = 1 - inside.max(axis=1, keepdim=True)
        return alignment + is_near * is_empty, paddle.maximum(inside, is_near)


def _inside(gt: FlatGroundTruth, grid: Grid) -> Tensor:
    shape = [gt.gt_index.shape[0], grid.centers.shape[0]]
    x, y, _, _ = split_edges(grid.centers)
    return contains(gt.edges, x.expand(shape), y.expand(shape)).astype("float32")
