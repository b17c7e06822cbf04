"""Box regression losses. Each returns one value per box, which the caller weights and sums."""

from __future__ import annotations

from dataclasses import dataclass

import paddle
import paddle.nn.functional as F
from paddle import Tensor

from ppdet_lite.config import NonNegative, register
from ppdet_lite.modeling.boxes import generalized_iou, split_edges


@register
@dataclass(frozen=True)
class GIoULoss:
    """Rezatofighi et al., 2019."""

    loss_weight: NonNegative = 1.0

    def __call__(self, boxes: Tensor, targets: Tensor) -> Tensor:
        return (1 - generalized_iou(split_edges(boxes), split_edges(targets))) * self.loss_weight


@register
@dataclass(frozen=True)
class DistributionFocalLoss:
    """Cross entropy against the two bins around each distance (Li et al., 2020)."""

    loss_weight: NonNegative = 1.0

    def __call__(self, distance_logits: Tensor, distances: Tensor) -> Tensor:
        """`distance_logits` is [P, 4, bins], and `distances` [P, 4] lie in [0, bins - 1)."""
        distances = distances.reshape([-1, 1])
        lower = distances.floor()
        fraction, bins = distances - lower, lower.astype("int64")
        log_probabilities = paddle.index_sample(
            F.log_softmax(distance_logits.flatten(0, 1)), paddle.concat([bins, bins + 1], axis=1)
        )
        weights = paddle.concat([1 - fraction, fraction], axis=1)
        return (log_probabilities * weights).reshape([-1, 8]).sum(axis=1) * (-self.loss_weight / 4)
