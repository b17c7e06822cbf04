"""Geometry of boxes, which are x1, y1, x2, y2 along the last axis unless a name says otherwise."""

from __future__ import annotations

from collections.abc import Sequence

import paddle
import paddle.nn.functional as F
from paddle import Tensor

Edges = Sequence[Tensor]
"""Boxes as four tensors. Large comparisons are much quicker so than with a last axis of four."""

_EPSILON = 1e-10


def edges_of(boxes: Tensor) -> Edges:
    return paddle.unbind(boxes, axis=-1)


def area(edges: Edges) -> Tensor:
    x1, y1, x2, y2 = edges
    return (x2 - x1) * (y2 - y1)


def _overlap_and_union(a: Edges, b: Edges) -> tuple[Tensor, Tensor]:
    width = F.relu(paddle.minimum(a[2], b[2]) - paddle.maximum(a[0], b[0]))
    height = F.relu(paddle.minimum(a[3], b[3]) - paddle.maximum(a[1], b[1]))
    overlap = width * height
    return overlap, area(a) - overlap + (area(b) + _EPSILON)


def iou(a: Edges, b: Edges) -> Tensor:
    """Intersection over union, with broadcasting. It is quickest with the larger shape first."""
    overlap, union = _overlap_and_union(a, b)
    return overlap / union


def generalized_iou(a: Edges, b: Edges) -> Tensor:
    """IoU less the share of the enclosing box that neither covers, with broadcasting."""
    overlap, union = _overlap_and_union(a, b)
    width = paddle.maximum(a[2], b[2]) - paddle.minimum(a[0], b[0])
    height = paddle.maximum(a[3], b[3]) - paddle.minimum(a[1], b[1])
    enclosing = width * height + _EPSILON
    return overlap / union - (enclosing - union) / enclosing


def contains(edges: Edges, x: Tensor, y: Tensor) -> Tensor:
    """Whether points lie strictly inside boxes, with broadcasting."""
    x1, y1, x2, y2 = edges
    return (x > x1) & (y > y1) & (x < x2) & (y < y2)


def to_original_pixels(boxes: Tensor, scale_factor: Tensor) -> Tensor:
    """Undo the resizing of boxes [B, M, 4]; `scale_factor` [B, 2] is y, then x."""
    y, x = paddle.split(scale_factor, 2, axis=1)
    return boxes / paddle.concat([x, y, x, y], axis=1).unsqueeze(1)
