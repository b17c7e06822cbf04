"""Simplified optimal transport assignment (Ge et al., 2021)."""

from __future__ import annotations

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
    near_center,
)
from ppdet_lite.modeling.assigners.parts import max_over_objects
from ppdet_lite.modeling.boxes import Edges, contains, generalized_iou, iou, split_edges
from ppdet_lite.modeling.grid import Grid, gather_scores
from ppdet_lite.modeling.losses.classification import cross_entropy, varifocal_loss
from ppdet_lite.modeling.tensors import arange, topk

_OFF_CENTER_COST = 1e5
_PROHIBITIVE_COST = 1e9
_EPSILON = 1e-7


@register
@dataclass(frozen=True)
class SimOTAAssigner:
    """An object's positives are its k cheapest points, where k is the sum of its best IoUs.

    Points inside it and within `center_radius` strides of its center come first. The cost is the
    varifocal loss and GIoU loss with `use_vfl`, and else the cross entropy and -log(IoU).
    """

    center_radius: NonNegative = 2.5
    candidate_topk: Count = 10
    iou_weight: NonNegative = 3.0
    cls_weight: NonNegative = 1.0
    use_vfl: bool = True

    @paddle.no_grad()
    def __call__(self, outputs: DenseOutputs, targets: Targets) -> Assignment:
        scores, grid, predicted = outputs.scores, outputs.grid, outputs.boxes()
        size = scores.shape[2]
        count = min(self.candidate_topk, size)
        near_any = self._near_any_object(targets, grid)
        as_background = self._background_cost(scores).sum(axis=1) * self.cls_weight

        def select(gt: FlatGroundTruth) -> tuple[Tensor, Tensor]:
            boxes, eligible = gather_image_edges(predicted, gt.image), near_any.gather(gt.image)
            ious = iou(boxes, gt.edges)
            cost = self._cost(label_scores(scores, targets, gt), ious, boxes, gt.edges)
            cost += as_background.gather(gt.image) + (1 - eligible) * _PROHIBITIVE_COST
            cost += self._off_center_cost(gt.edges, grid.centers, grid.signed_strides)
            k = topk(ious * eligible, count)[0].sum(axis=1, keepdim=True).clip(min=1.0)
            return topk(cost, count, largest=False)[1], arange(count, "float32") + 1 <= k

        def prefer(points: Tensor, edges: Edges, ious: Tensor) -> Tensor:
            images = points // size
            own = gather_scores(scores, points.unsqueeze(1), targets.labels.gather(images))
            boxes = predicted.flatten(0, 1).gather(points).split(4, axis=1)
            cost = self._cost(own, ious, boxes, edges)
            cost += self._off_center_cost(edges, *(one.unsqueeze(1) for one in grid.at(points)))
            return (targets.valid.astype("float32").gather(images) - 1) * _PROHIBITIVE_COST - cost

        return match_candidates(targets, select, predicted, prefer)

    def _cost(self, scores: Tensor, ious: Tensor, boxes: Edges, gt: Edges) -> Tensor:
        """What a pair costs, less what its point would cost as background."""
        if self.use_vfl:
            class_cost = cross_entropy(scores, ious) * ious
            saved = self._background_cost(scores) * (ious > 0).astype("float32")
            box_cost = 1 - generalized_iou(boxes, gt)
        else:
            class_cost = cross_entropy(scores, paddle.ones_like(scores))
            saved, box_cost = self._background_cost(scores), -paddle.log(ious + _EPSILON)
        return (class_cost - saved) * self.cls_weight + box_cost * self.iou_weight

    def _background_cost(self, scores: Tensor) -> Tensor:
        entropy = cross_entropy(scores, paddle.zeros_like(scores))
        return entropy * scores * scores * varifocal_loss.alpha if self.use_vfl else entropy

    def _off_center_cost(self, gt: Edges, centers: Tensor, signed_strides: Tensor) -> Tensor:
        in_box, in_center = self._locate(gt, centers, signed_strides)
        return (1 - (in_box & in_center).astype("float32")) * _OFF_CENTER_COST

    def _locate(self, gt: Edges, centers: Tensor, signed_strides: Tensor) -> tuple[Tensor, Tensor]:
        """Whether each point is inside each box, and whether it is near the box's center."""
        x, y, _, _ = split_edges(centers)
        return contains(gt, x, y), near_center(gt, centers, signed_strides * self.center_radius)

    def _near_any_object(self, targets: Targets, grid: Grid) -> Tensor:
        """[B, M]: 1 for the points in some object of their image, or near its center."""

        def is_near(boxes: Tensor, valid: Tensor) -> Tensor:
            located = self._locate(boxes.split(4, axis=2), grid.centers, grid.signed_strides)
            return paddle.logical_or(*located).astype("float32") * valid.unsqueeze(2)

        return max_over_objects(is_near, targets.boxes, targets.valid.astype("float32"))
