"""YOLOv3's assignment: an object matches the anchor closest in shape, in its center's grid cell.

Everything is computed for A anchors and N padded objects, so no shape depends on the data.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import paddle
from paddle import Tensor

from ppdet_lite.batches import Targets
from ppdet_lite.modeling.anchor_maps import AnchorMap
from ppdet_lite.modeling.assigners.matching import group_maxima
from ppdet_lite.modeling.boxes import split_edges
from ppdet_lite.modeling.tensors import arange, constant

_MIN_SIDE = 1e-6


class AnchorTargets(NamedTuple):
    """One level's targets, for each object at each of the level's anchors."""

    cells: Tensor  # [B, A, N] int64, within the level's H * W
    weights: Tensor  # [B, A, N]: the object's weight, or 0 if not assigned to this anchor
    boxes: Tensor  # [B, A, N, 4]: the center's offset in its cell, and log(size / anchor size)
    classes: Tensor  # [B, A, N, classes], 0 or 1
    slots: Tensor  # [B * A * N]: the cells as flat indices into [B, A, H * W]


class ShapeMatches(NamedTuple):
    """A batch's objects, and their IoU with the anchor shapes of all levels."""

    targets: Targets
    centers: Tensor  # [B, N, 2]
    sizes: Tensor  # [B, N, 2]
    ious: Tensor  # [B, anchors, N]: with the centers aligned; 0 for padding
    is_best: Tensor  # [B, anchors, N] bool


def match_shapes(targets: Targets, anchors: Sequence[tuple[float, float]]) -> ShapeMatches:
    x1, y1, x2, y2 = split_edges(targets.boxes)
    valid = (targets.valid & (x2 > x1) & (y2 > y1) & (targets.weights > 0)).unsqueeze(1)
    sizes = paddle.stack([x2 - x1, y2 - y1], axis=2).clip(min=_MIN_SIDE)
    priors = constant(anchors).unsqueeze(1)
    intersection = paddle.minimum(sizes.unsqueeze(1), priors).prod(axis=3)
    union = sizes.prod(axis=2).unsqueeze(1) + priors.prod(axis=2) - intersection
    ious = intersection / union * valid.astype("float32")
    is_best = ious.argmax(axis=1, keepdim=True) == arange(len(anchors)).unsqueeze(1)
    centers = paddle.stack([x1 + x2, y1 + y2], axis=2) / 2
    return ShapeMatches(targets, centers, sizes, ious, is_best & valid)


def assign_level(
    shapes: ShapeMatches, level: AnchorMap, mask: Sequence[int], iou_thresh: float
) -> AnchorTargets:
    """Assign objects to their best anchor, and to anchors with an IoU above `iou_thresh`.

    `mask` lists this level's anchors. If several objects match one anchor of one cell, the last
    whose best anchor it is wins, or else the first match. The class target is the union of the
    classes of the first match and of all objects whose best anchor it is.
    """
    images, _, fields, height, width = level.logits.shape
    indices = constant(mask, "int64")
    is_best = paddle.gather(shapes.is_best.astype("float32"), indices, axis=1)
    above_threshold = (paddle.gather(shapes.ious, indices, axis=1) > iou_thresh).astype("float32")
    is_candidate = paddle.maximum(is_best, above_threshold)

    points = shapes.centers / level.stride
    x, y = points.floor().unbind(axis=2)
    column, row = x.clip(0, width - 1), y.clip(0, height - 1)
    corners, cells = paddle.stack([column, row], axis=2), (row * width + column).astype("int64")

    cells = cells.unsqueeze(1).expand(is_best.shape)
    starts = arange(images * len(mask)).reshape([images, -1, 1]) * (height * width)
    labels = (shapes.targets.labels.unsqueeze([1, 3]) == arange(fields - 5)).astype("float32")
    slots = (cells + starts).flatten()
    is_assigned, classes = _resolve_conflicts(is_candidate, is_best, labels, slots, height * width)

    anchors = constant([[anchor] for anchor in level.anchors])
    log_sizes = paddle.log(shapes.sizes.unsqueeze(1) / anchors)
    offsets = (points - corners).clip(0, 1).unsqueeze(1).expand_as(log_sizes)
    return AnchorTargets(
        cells,
        is_assigned * shapes.targets.weights.unsqueeze(1),
        paddle.concat([offsets, log_sizes], axis=3),
        classes,
        slots,
    )


def _resolve_conflicts(
    is_candidate: Tensor, is_best: Tensor, labels: Tensor, slots: Tensor, cells: int
) -> tuple[Tensor, Tensor]:
    """Whether each object [B, A, N] wins its slot, and the slot's class targets."""
    shape, rows = is_best.shape, slots.shape[0]
    order = arange(rows, "float32").reshape(shape)
    earliness = is_candidate * (rows - order)  # highest for the first match
    priority = paddle.maximum(earliness, is_best * (order + (rows + 1)))
    ranks = paddle.stack([earliness, priority], axis=3)
    highest = group_maxima(ranks.flatten(0, 2), slots, shape[0] * shape[1] * cells)
    highest = highest.reshape(ranks.shape)
    is_first, is_assigned = (ranks == highest.clip(min=1)).astype("float32").unbind(axis=3)
    # A slot's highest earliness identifies it too, and needs a smaller table.
    groups = highest.unbind(axis=3)[0].astype("int64").flatten()
    classes = paddle.maximum(is_best, is_first).unsqueeze(3) * labels
    return is_assigned, group_maxima(classes.flatten(0, 2), groups, rows + 1).reshape(classes.shape)
