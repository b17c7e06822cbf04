"""Focal losses on probabilities, summed over a batch.

Nearly every target is 0. So each loss treats all `scores` as background, and then corrects the
few `assigned` scores, whose target is `quality`. This needs no dense target tensor.
`positive` is 1 for the valid entries of `assigned`, else 0.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import paddle
import paddle.nn.functional as F
from paddle import Tensor
from paddle.autograd import PyLayer

from ppdet_lite.config import NonNegative, register
from ppdet_lite.errors import ConfigError

_EPS = 1e-12


def _cross_entropy(scores: Tensor, targets: Tensor) -> Tensor:
    return (targets - 1) * paddle.log(1 - scores + _EPS) - targets * paddle.log(scores + _EPS)


class _BackgroundLoss(PyLayer):
    """The sum of `-p**gamma * log(1 - p)`. Its own backward pass is several times faster."""

    @staticmethod
    def forward(context: Any, scores: Tensor, gamma: float) -> Tensor:
        p = scores.reshape([-1, 1])
        modulation = p * p if gamma == 2 else p**gamma
        losses = modulation * F.log_loss(p, paddle.zeros_like(p), _EPS)  # vectorised, unlike `log`
        derivatives = losses * gamma / (p + _EPS) + modulation / (1 - p + _EPS)
        context.save_for_backward(derivatives.reshape(scores.shape))
        return losses.sum()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        (derivatives,) = context.saved_tensor()
        return derivatives * gradient


def _background_loss(scores: Tensor, assigned: Tensor, positive: Tensor, gamma: float) -> Tensor:
    return _BackgroundLoss.apply(scores, gamma) - _BackgroundLoss.apply(assigned * positive, gamma)


def focal_loss(
    scores: Tensor, assigned: Tensor, quality: Tensor, positive: Tensor, *, alpha: float | None
) -> Tensor:
    """Cross entropy times the squared error. `alpha` balances foreground and background."""
    error = assigned - quality
    foreground = _cross_entropy(assigned, quality) * error * error * positive
    background = _background_loss(scores, assigned, positive, gamma=2)
    if alpha is None:
        return foreground.sum() + background
    balance = quality * alpha + (1 - quality) * (1 - alpha)
    return (foreground * balance).sum() + background * (1 - alpha)


@register
@dataclass(frozen=True)
class VarifocalLoss:
    """Zhang et al., 2021."""

    use_sigmoid: bool = True
    alpha: NonNegative = 0.75
    gamma: NonNegative = 2.0
    iou_weighted: bool = True
    loss_weight: NonNegative = 1.0

    def __post_init__(self) -> None:
        if self.use_sigmoid:
            raise ConfigError(
                "the head already applies a sigmoid. Set 'use_sigmoid: false'.", key="use_sigmoid"
            )

    def __call__(
        self, scores: Tensor, assigned: Tensor, quality: Tensor, positive: Tensor
    ) -> Tensor:
        weights = quality * positive if self.iou_weighted else positive
        foreground = (_cross_entropy(assigned, quality) * weights).sum()
        background = _background_loss(scores, assigned, positive, self.gamma)
        return (foreground + background * self.alpha) * self.loss_weight


varifocal_loss = VarifocalLoss(use_sigmoid=False)  # with the paper's settings
