"""Focal losses on probabilities, summed over a batch.

Nearly every target is 0. So each loss treats all `scores` as background, and then corrects the
few `assigned` scores, whose target is `quality`. This needs no dense target tensor.
`positive` is 1 for the valid entries of `assigned`, else 0. With an `axis`, only that is summed.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Literal

import paddle.nn.functional as F
from paddle import Tensor

from ppdet_lite.config import Fraction, NonNegative, register
from ppdet_lite.modeling.ops.scores import background_loss

_EPS = 1e-12


def cross_entropy(scores: Tensor, targets: Tensor) -> Tensor:
    """No gradient reaches `targets`."""
    losses = F.log_loss(scores.reshape([-1, 1]), targets.reshape([-1, 1]), _EPS)
    return losses.reshape(scores.shape)


def cross_entropy_with_logits(logits: Tensor, targets: Tensor) -> Tensor:
    """A loss for each logit."""
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none")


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
    gamma: float = 2,
    axis: int | None = None,
) -> Tensor:
    """Cross entropy times the error to the power `gamma`. `alpha` weights the foreground."""
    error = assigned - quality
    modulation = error * error if gamma == 2 else (error.abs() + _EPS) ** gamma
    foreground = cross_entropy(assigned, quality) * modulation * positive
    background = _background_loss(scores, assigned, positive, gamma, axis)
    if alpha is None:
        return foreground.sum(axis) + background
    balance = quality * alpha + (1 - quality) * (1 - alpha)
    return (foreground * balance).sum(axis) + background * (1 - alpha)


@register
@dataclass(frozen=True)
class FocalLoss:
    """Lin et al., 2017. A positive's target is 1."""

    use_sigmoid: Literal[True] = True
    alpha: Fraction = 0.25
    gamma: NonNegative = 2.0
    loss_weight: NonNegative = 1.0

    def __call__(self, scores: Tensor, assigned: Tensor, positive: Tensor) -> Tensor:
        loss = focal_loss(scores, assigned, positive, positive, alpha=self.alpha, gamma=self.gamma)
        return loss * self.loss_weight


@register
@dataclass(frozen=True)
class QualityFocalLoss:
    """Li et al., 2020. The head checks `use_sigmoid`."""

    use_sigmoid: bool = True
    beta: NonNegative = 2.0
    loss_weight: NonNegative = 1.0

    term: ClassVar[str] = "loss_qfl"

    def __call__(
        self, scores: Tensor, assigned: Tensor, quality: Tensor, positive: Tensor
    ) -> Tensor:
        loss = focal_loss(scores, assigned, quality, positive, alpha=None, gamma=self.beta)
        return loss * self.loss_weight


@register
@dataclass(frozen=True)
class VarifocalLoss:
    """Zhang et al., 2021. The head checks `use_sigmoid`."""

    use_sigmoid: bool = True
    alpha: NonNegative = 0.75
    gamma: NonNegative = 2.0
    iou_weighted: bool = True
    loss_weight: NonNegative = 1.0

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
