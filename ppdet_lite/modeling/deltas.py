"""Boxes as shifts and log scales of other boxes (Girshick et al., 2014)."""

from __future__ import annotations

import math
from collections.abc import Sequence

import paddle
from paddle import Tensor

from ppdet_lite.config import Positive
from ppdet_lite.modeling.tensors import constant

DeltaWeights = tuple[Positive, Positive, Positive, Positive]

"""The factors of the regression targets for x, y, width and height."""

_MAX_LOG_SCALE = math.log(1000 / 16)

_MIN_SIDE = 1e-6


def get_deltas(boxes: Tensor, targets: Tensor, weights: Sequence[float]) -> Tensor:
    """The regression targets from `boxes` to `targets`: relative shifts and log scales."""
    center, size = _center_and_size(boxes)
    target_center, target_size = _center_and_size(targets)
    size, target_size = size.clip(min=_MIN_SIDE), target_size.clip(min=_MIN_SIDE)
    deltas = paddle.concat(
        [(target_center - center) / size, paddle.log(target_size / size)], axis=-1
    )
    return deltas * constant(weights)


def apply_deltas(boxes: Tensor, deltas: Tensor, weights: Sequence[float]) -> Tensor:
    """The inverse of `get_deltas`, with broadcasting."""
    center, size = _center_and_size(boxes)
    shift, log_scale = paddle.split(deltas / constant(weights), 2, axis=-1)
    center = shift * size + center
    half = 0.5 * paddle.exp(log_scale.clip(max=_MAX_LOG_SCALE)) * size
    return paddle.concat([center - half, center + half], axis=-1)


def _center_and_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    top_left, bottom_right = paddle.split(boxes, 2, axis=-1)
    size = bottom_right - top_left
    return top_left + 0.5 * size, size
