"""Focal losses on probabilities, summed over a batch.

Nearly every target is 0. So each loss treats all `scores` as background, and then corrects the
few `assigned` scores, whose target is `quality`. This needs no dense target tensor.
`positive` is 1 for the valid entries of `assigned`, else 0. With an `axis`, only that is summed.
"""

from __future__ import annotations

from dataclasses import dataclass

import paddle.nn.functional as F
from paddle import Tensor

from ppdet_lite.config import NonNegative, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.ops.scores import background_loss

_EPS = 1e-12


def cross_entropy(scores: Tensor, targets: Tensor) -> Tensor:
    """No gradient reaches `targets`."""
    losses = F.log_loss(scores.reshape([-1, 1]), targets.reshape([-1, 1]), _EPS)
    return losses.reshape(scores.shape)


def _background_loss(
    scores: Tensor, assigned: Tensor, positive: Tensor, gamma: float, axis: int | None
) -> Tensor:
    of_all = background_loss(scores, gamma, axis, _EPS)
    return of_all - background_loss(assigned * positive, gamma, axis, _EPS)


def focal_loss(
    scores: Tensor,
    assigned: Tensor,
    quality: Tensor,
    positive: Tensor,
    *,
    alpha: float | None,
    axis: int | None = None,
) -> Tensor:
    """Cross entropy times the squared error. `alpha` balances foreground and background."""
    error = assigned - quality
    foreground = cross_entropy(assigned, quality) * error * error * positive
    background = _background_loss(scores, assigned, positive, gamma=2, axis=axis)
    if alpha is None:
        return foreground.sum(axis) + background
    balance = quality * alpha + (1 - quality) * (1 - alpha)
    return (foreground * balance).sum(axis) + background * (1 - alpha)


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
        self,
        scores: Tensor,
        assigned: Tensor,
        quality: Tensor,
        positive: Tensor,
        *,
        axis: int | None = None,
    ) -> Tensor:
        weights = quality * positive if self.iou_weighted else positive
        foreground = (cross_entropy(assigned, quality) * weights).sum(axis)
        background = _background_loss(scores, assigned, positive, self.gamma, axis)
        return (foreground + background * self.alpha) * self.loss_weight


varifocal_loss = VarifocalLoss(use_sigmoid=False)  # with the paper's settings
