"""Box geometry. Boxes are x1, y1, x2, y2 along the last axis, unless a name says otherwise."""

from __future__ import annotations

from collections.abc import Sequence

import paddle
import paddle.nn.functional as F
from paddle import Tensor

Edges = Sequence[Tensor]
"""Boxes as four tensors. Pairwise operations are much faster than with a last axis of four."""

_EPSILON = 1e-10


def split_edges(boxes: Tensor) -> Edges:
    return paddle.unbind(boxes, axis=-1)


def area(edges: Edges) -> Tensor:
    x1, y1, x2, y2 = edges
    return (x2 - x1) * (y2 - y1)


def intersection_and_union(a: Edges, b: Edges) -> tuple[Tensor, Tensor]:
    width = F.relu(paddle.minimum(a[2], b[2]) - paddle.maximum(a[0], b[0]))
    height = F.relu(paddle.minimum(a[3], b[3]) - paddle.maximum(a[1], b[1]))
    intersection = width * height
    return intersection, area(a) - intersection + (area(b) + _EPSILON)


def iou(a: Edges, b: Edges) -> Tensor:
    """Intersection over union, with broadcasting. It is fastest with the larger shape first."""
    intersection, union = intersection_and_union(a, b)
    return intersection / union


def generalized_iou(a: Edges, b: Edges) -> Tensor:
    """IoU minus the fraction of the enclosing box that neither box covers, with broadcasting."""
    intersection, union = intersection_and_union(a, b)
    width = paddle.maximum(a[2], b[2]) - paddle.minimum(a[0], b[0])
    height = paddle.maximum(a[3], b[3]) - paddle.minimum(a[1], b[1])
    enclosing = width * height + _EPSILON
    return intersection / union - (enclosing - union) / enclosing


def contains(edges: Edges, x: Tensor, y: Tensor) -> Tensor:
    """Whether points lie strictly inside boxes, with broadcasting."""
    x1, y1, x2, y2 = edges
    return (x > x1) & (y > y1) & (x < x2) & (y < y2)


def to_original_pixels(boxes: Tensor, scale_factor: Tensor) -> Tensor:
    """Undo the resizing of boxes [B, M, 4]; `scale_factor` [B, 2] is y, then x."""
    return boxes / hw_to_xyxy(scale_factor).unsqueeze(1)


def hw_to_xyxy(sizes: Tensor) -> Tensor:
    """Heights and widths [..., 2] as w, h, w, h, to scale or clip boxes."""
    height, width = paddle.split(sizes, 2, axis=-1)
    return paddle.concat([width, height, width, height], axis=-1)


def cxcywh_to_xyxy(boxes: Tensor) -> Tensor:
    center, size = paddle.split(boxes, 2, axis=-1)
    return paddle.concat([center - size * 0.5, center + size * 0.5], axis=-1)


def xyxy_to_cxcywh(boxes: Tensor) -> Tensor:
    top_left, bottom_right = paddle.split(boxes, 2, axis=-1)
    return paddle.concat([(top_left + bottom_right) * 0.5, bottom_right - top_left], axis=-1)
