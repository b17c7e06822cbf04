"""Box regression losses. Each returns one value per box, which the caller weights and sums."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar

import paddle
import paddle.nn.functional as F
from paddle import Tensor

from ppdet_lite.config import Between, NonNegative, register
from ppdet_lite.modeling.boxes import generalized_iou, iou, split_edges
from ppdet_lite.modeling.tensors import arange


@register
@dataclass(frozen=True)
class GIoULoss:
    """Rezatofighi et al., 2019."""

    loss_weight: NonNegative = 1.0

    averages: ClassVar[bool] = False

    def __call__(self, boxes: Tensor, targets: Tensor) -> Tensor:
        return (1 - generalized_iou(split_edges(boxes), split_edges(targets))) * self.loss_weight


@register
@dataclass(frozen=True)
class DistributionFocalLoss:
    """Cross entropy against the two bins around each distance (Li et al., 2020)."""

    loss_weight: NonNegative = 1.0

    def __call__(self, distance_logits: Tensor, distances: Tensor) -> Tensor:
        """`distance_logits` is [P, sides, bins], and `distances` lie in [0, bins - 1)."""
        # Weights for all bins, since the gradient of `index_sample` is wrong on a GPU.
        sides, bins = distance_logits.shape[1], arange(distance_logits.shape[2], "float32")
        weights = F.relu(1 - (distances.unsqueeze(2).expand(distance_logits.shape) - bins).abs())
        return (F.log_softmax(distance_logits) * weights).sum([1, 2]) * (-self.loss_weight / sides)


@register
@dataclass(frozen=True)
class DIouLoss:
    """Distance IoU or, by default, complete IoU (Zheng et al., 2020)."""

    loss_weight: NonNegative = 1.0
    eps: NonNegative = 1e-10
    use_complete_iou_loss: bool = True

    averages: ClassVar[bool] = True

    def __call__(self, boxes: Tensor, targets: Tensor) -> Tensor:
        overlap = iou(split_edges(boxes), split_edges(targets))
        offset, size, target_size, enclosing = _compare(boxes, targets)
        distance = (_squared_norm(offset) + self.eps) / (_squared_norm(enclosing) + self.eps)
        loss = 1 - overlap + distance
        if not self.use_complete_iou_loss:
            return loss * self.loss_weight
        angle = _diagonal_angle(target_size) - _diagonal_angle(size)
        aspect = angle * angle * (4 / math.pi**2)
        share = (aspect / (1 - overlap + aspect + self.eps)).detach()
        return (loss + share * aspect) * self.loss_weight


@register
@dataclass(frozen=True)
class SIoULoss:
    """IoU, with costs for the centers' angle and distance and for the shape (Gevorgyan, 2022)."""

    loss_weight: NonNegative = 1.0
    eps: NonNegative = 1e-10
    theta: Annotated[float, Between(1)] = 4.0

    averages: ClassVar[bool] = False

    def __call__(self, boxes: Tensor, targets: Tensor) -> Tensor:
        offset, size, target_size, enclosing = _compare(boxes, targets)
        x, y = paddle.unbind(offset, axis=-1)
        double_angle_sine = 2 * (x * y).abs() / (_squared_norm(offset) + self.eps)
        relative = offset / (enclosing + self.eps)
        distance = 1 - paddle.exp((double_angle_sine - 2).unsqueeze(-1) * relative * relative)
        mismatch = (size - target_size).abs() / (paddle.maximum(size, target_size) + self.eps)
        shape = (1 - paddle.exp(-mismatch)) ** self.theta
        overlap = iou(split_edges(boxes), split_edges(targets))
        return (1 - overlap + (distance + shape).sum(axis=-1) / 2) * self.loss_weight


IoULoss = GIoULoss | DIouLoss | SIoULoss
"""With `averages`, the caller takes the mean over the positives, as in PaddleDetection."""


@register
@dataclass(frozen=True)
class SmoothL1Loss:
    """Quadratic up to an error of `beta`, and linear beyond. It returns a value per coordinate."""

    beta: NonNegative = 1.0
    loss_weight: NonNegative = 1.0

    def __call__(self, values: Tensor, targets: Tensor) -> Tensor:
        error = (values - targets).abs()
        if self.beta:
            near = error.clip(max=self.beta)
            error = error - near + near * near * (0.5 / self.beta)
        return error if self.loss_weight == 1 else error * self.loss_weight


def _compare(boxes: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """As x and y: the centers' offset, the two sizes, and the size of the enclosing box."""
    start, end = paddle.split(boxes, 2, axis=-1)
    target_start, target_end = paddle.split(targets, 2, axis=-1)
    offset = (start + end - target_start - target_end) * 0.5
    enclosing = paddle.maximum(end, target_end) - paddle.minimum(start, target_start)
    return offset, end - start, target_end - target_start, enclosing


def _squared_norm(vectors: Tensor) -> Tensor:
    return (vectors * vectors).sum(axis=-1)


def _diagonal_angle(size: Tensor) -> Tensor:
    width, height = paddle.unbind(size, axis=-1)
    return paddle.atan(width / height.clip(min=1e-6))
