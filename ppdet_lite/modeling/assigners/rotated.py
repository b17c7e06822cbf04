"""Task-aligned assignment by the IoU of rotated boxes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import paddle
from paddle import Tensor

from ppdet_lite.batches import Targets
from ppdet_lite.columns import CORNERS
from ppdet_lite.config import register
from ppdet_lite.modeling import rotated_boxes
from ppdet_lite.modeling.assigners.matching import (
    Assignment,
    FlatGroundTruth,
    gather_image_edges,
    gather_matched,
    label_scores,
    match_candidates,
)
from ppdet_lite.modeling.assigners.task_aligned import TaskAlignedAssigner
from ppdet_lite.modeling.boxes import Edges, iou, split_edges
from ppdet_lite.modeling.rotated_boxes import Rotated
from ppdet_lite.modeling.tensors import arange, topk

_POINTS_PER_OBJECT, _OBJECTS_PER_POINT = 256, 8


@register
@dataclass(frozen=True)
class RotatedTaskAlignedAssigner(TaskAlignedAssigner):
    """The exact IoU is costly, so the upright boxes first rule out all but the likeliest pairs.

    That changes nothing for an object with at most 256 anchor points in it.
    """

    is_close_gt: Literal[False] = False

    @paddle.no_grad()
    def __call__(self, outputs: Any, targets: Targets) -> Assignment:
        """`outputs` also has `rotated_boxes`, [B, M, 5]."""
        predicted, objects, upright = outputs.rotated_boxes, targets.extra[CORNERS], outputs.boxes()
        size, max_objects = predicted.shape[1], objects.shape[1]
        x, y, _, _ = split_edges(outputs.grid.centers)

        def select(gt: FlatGroundTruth) -> tuple[Tensor, Tensor]:
            own, shape = _gather(objects, gt.gt_index.unsqueeze(1)), [gt.image.shape[0], size]
            inside = rotated_boxes.contains(own, x.expand(shape), y.expand(shape)).astype("float32")
            scores = label_scores(outputs.scores, targets, gt)
            rough = self._alignment(scores, iou(gather_image_edges(upright, gt.image), gt.edges))
            _, near = topk(rough * inside + (inside - 1), min(_POINTS_PER_OBJECT, size))
            ious = rotated_boxes.iou(_gather(predicted, near + (gt.image * size).unsqueeze(1)), own)
            scores, inside = paddle.index_sample(scores, near), paddle.index_sample(inside, near)
            alignment = self._alignment(scores, ious) * inside + (inside - 1)
            _, best = topk(alignment, min(self.topk, near.shape[1]))
            return paddle.index_sample(near, best), paddle.index_sample(inside, best)

        def prefer(points: Tensor, edges: Edges, upright_ious: Tensor) -> Tensor:
            _, near = topk(upright_ious, min(_OBJECTS_PER_POINT, max_objects))
            points = points.unsqueeze(1)
            near_objects = _gather(objects, near + points // size * max_objects)
            _, best = topk(rotated_boxes.iou(near_objects, _gather(predicted, points)), 1)
            return (paddle.index_sample(near, best) == arange(max_objects)).astype("float32")

        matched = match_candidates(targets, select, upright, prefer)
        own = split_edges(gather_matched(objects, matched))
        ious = rotated_boxes.iou(_gather(predicted, matched.points), own) * matched.valid
        quality = self._quality(matched._replace(quality=ious), outputs.scores, targets)
        return matched._replace(quality=quality)


def _gather(boxes: Tensor, indices: Tensor) -> Rotated:
    """From `boxes` [B, N, 5], five tensors of the shape of the flat `indices`."""
    return split_edges(paddle.gather_nd(boxes.flatten(0, 1), indices.unsqueeze(-1)))
