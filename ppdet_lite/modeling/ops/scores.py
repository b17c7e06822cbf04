"""Element-wise work on a head's scores, of which there is one for each class and position."""

import math
from typing import Any

import paddle
import paddle.nn.functional as F
from paddle import Tensor
from paddle.autograd import PyLayer

from ppdet_lite.modeling.ops import native

_ALIGNMENT_EPSILON = 1e-9


def aligned_scores(logits: Tensor, alignment_logits: Tensor) -> Tensor:
    """The geometric mean of the sigmoids of [B, classes, M] and [B, 1, M]."""
    if native.accepts(logits, alignment_logits) and (
        alignment_logits.shape == [logits.shape[0], 1, *logits.shape[2:]]
    ):
        return native.apply(_AlignedScores, logits, F.sigmoid(alignment_logits))
    return paddle.sqrt(F.sigmoid(logits) * F.sigmoid(alignment_logits) + _ALIGNMENT_EPSILON)


class _AlignedScores(PyLayer):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, factors: Tensor) -> Tensor:
        y = native.empty(logits.shape)
        ctx.settings = (*logits.shape[:2], math.prod(logits.shape[2:]), _ALIGNMENT_EPSILON)
        native.call("aligned_scores", logits, factors, None, y, None, *ctx.settings)
        ctx.save_for_backward(logits, factors)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        inputs = ctx.saved_tensor()
        results = [native.empty(one.shape) for one in inputs]
        native.call("aligned_scores", *inputs, *gradients, *results, *ctx.settings)
        return native.needed_gradients(inputs, results)


def background_loss(scores: Tensor, gamma: float, axis: int | None, epsilon: float) -> Tensor:
    """The sum of `-p**gamma * log(1 - p + epsilon)`, along `axis` or of all."""
    if native.accepts(scores) and gamma == 2 and axis in (None, scores.ndim - 1):
        shape = [] if axis is None else scores.shape[:-1]
        return native.apply(_SquaredBackgroundLoss, scores, shape, epsilon)
    return _BackgroundLoss.apply(scores, gamma, axis, epsilon)


class _SquaredBackgroundLoss(PyLayer):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, shape: list[int], epsilon: float) -> Tensor:
        sums, rows = native.empty(shape), math.prod(shape)
        ctx.settings = (rows, math.prod(scores.shape) // rows, epsilon)
        native.call("background_forward", scores, sums, *ctx.settings)
        ctx.save_for_backward(scores)
        return sums

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        (scores,) = ctx.saved_tensor()
        dscores = native.empty(scores.shape)
        native.call("background_backward", scores, *gradients, dscores, *ctx.settings)
        return dscores


class _BackgroundLoss(PyLayer):
    """With Paddle's operators. Its own backward pass is several times faster than theirs."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, gamma: float, axis: int | None, epsilon: float) -> Tensor:
        p = scores.reshape([-1, 1])
        modulation = p * p if gamma == 2 else p**gamma
        entropy = F.log_loss(p, paddle.zeros_like(p), epsilon)  # vectorised, unlike `log`
        losses = modulation * entropy
        derivatives = losses * gamma / (p + epsilon) + modulation / (1 - p + epsilon)
        ctx.save_for_backward(derivatives.reshape(scores.shape))
        ctx.axis = axis
        return losses.reshape(scores.shape).sum(axis)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (derivatives,) = ctx.saved_tensor()
        return derivatives * (gradient if ctx.axis is None else gradient.unsqueeze(ctx.axis))
