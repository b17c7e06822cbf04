"""The geometry of rotated boxes.

A box is its center's x and y, its width and height, and its clockwise angle in radians. Functions
take these as five tensors, which broadcast, as `boxes.Edges` do.
"""

from __future__ import annotations

from collections.abc import Sequence

import paddle
import paddle.nn.functional as F
from paddle import Tensor

from ppdet_lite.modeling.tensors import constant

Rotated = Sequence[Tensor]

_EPSILON = 1e-9
_PROB_IOU_EPSILON = 1e-3
_ALONG, _ACROSS = (-0.5, 0.5, 0.5, -0.5), (-0.5, -0.5, 0.5, 0.5)  # clockwise from the top left


def corners(boxes: Rotated) -> tuple[Tensor, Tensor]:
    """The corners' x and y, along a new last axis of four."""
    x, y, width, height, angle = (value.unsqueeze(-1) for value in boxes)
    along, across = width * constant(_ALONG), height * constant(_ACROSS)
    cos, sin = angle.cos(), angle.sin()
    return x + along * cos - across * sin, y + along * sin + across * cos


def enclosing_boxes(boxes: Rotated) -> Tensor:
    """[..., 4]: the axis-aligned boxes around them."""
    x, y, width, height, angle = boxes
    cos, sin = angle.cos().abs() * 0.5, angle.sin().abs() * 0.5
    half_width, half_height = width * cos + height * sin, width * sin + height * cos
    return paddle.stack([x - half_width, y - half_height, x + half_width, y + half_height], axis=-1)


def contains(boxes: Rotated, x: Tensor, y: Tensor) -> Tensor:
    along, across = _in_frame_of(boxes, x, y)
    return (along.abs() <= boxes[2] * 0.5) & (across.abs() <= boxes[3] * 0.5)


def iou(a: Rotated, b: Rotated) -> Tensor:
    """The exact intersection over union. It is fastest with the larger shape first.

    In the frame of `b`, the outline of `a` is clamped to `b`. It then encloses the intersection.
    """
    x, y = corners([*_in_frame_of(b, a[0], a[1]), a[2], a[3], a[4] - b[4]])
    half_width, half_height = b[2].unsqueeze(-1) * 0.5, b[3].unsqueeze(-1) * 0.5
    next_x, next_y = (paddle.concat([one[..., 1:], one[..., :1]], axis=-1) for one in (x, y))
    start, end, length = _clamp(x, half_width), _clamp(next_x, half_width), next_x - x
    inverse = length / (length * length + _EPSILON)
    first, last = (y + (next_y - y) * ((at - x) * inverse).clip(0, 1) for at in (start, end))
    intersection = ((end - start) * _mean_clamped(first, last, half_height)).sum(axis=-1).abs()
    return (intersection / (a[2] * a[3] - intersection + (b[2] * b[3] + _EPSILON))).clip(0, 1)


def prob_iou_loss(a: Rotated, b: Rotated) -> Tensor:
    """The Hellinger distance between the boxes as Gaussians (Llerena et al., 2021)."""
    xx, yy, xy = (one + other for one, other in zip(_covariance(a), _covariance(b), strict=True))
    dx, dy = a[0] - b[0], a[1] - b[1]
    determinant = F.relu(xx * yy - xy * xy) + _EPSILON
    offset = (xx * dy * dy + yy * dx * dx - 2 * xy * dx * dy) * 0.25 / determinant
    normalizer = a[2] * a[3] * b[2] * b[3] / 144  # the geometric mean of the two determinants
    shape = 0.5 * paddle.log(determinant / (4 * normalizer + _PROB_IOU_EPSILON))
    bhattacharyya = (offset + shape).clip(_PROB_IOU_EPSILON, 100.0)
    return paddle.sqrt(1 + _PROB_IOU_EPSILON - paddle.exp(-bhattacharyya))


def _covariance(boxes: Rotated) -> tuple[Tensor, Tensor, Tensor]:
    _, _, width, height, angle = boxes
    along, across, cos, sin = width * width / 12, height * height / 12, angle.cos(), angle.sin()
    excess = along - across
    return across + excess * cos * cos, across + excess * sin * sin, excess * cos * sin


def _in_frame_of(boxes: Rotated, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    dx, dy, cos, sin = x - boxes[0], y - boxes[1], boxes[4].cos(), boxes[4].sin()
    return dx * cos + dy * sin, dy * cos - dx * sin


def _clamp(values: Tensor, limit: Tensor) -> Tensor:
    return paddle.minimum(paddle.maximum(values, -limit), limit)


def _mean_clamped(first: Tensor, last: Tensor, limit: Tensor) -> Tensor:
    """The mean of `_clamp` over the values from `first` to `last`."""
    low, high = paddle.minimum(first, last), paddle.maximum(first, last)
    span = high - low + _EPSILON
    above, below = ((high - limit) / span).clip(0, 1), ((-low - limit) / span).clip(0, 1)
    between = (_clamp(low, limit) + _clamp(high, limit)) * 0.5
    return (above - below) * limit + (1 - above - below) * between
