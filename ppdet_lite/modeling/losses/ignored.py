"""Where a loss must not teach background, since the labels do not say what is there.

A prediction lies in an ignore region if its center does.
"""

from __future__ import annotations

import paddle
import paddle.nn.functional as F
from paddle import Tensor

from ppdet_lite.batches import Ignored
from ppdet_lite.modeling.boxes import Edges, contains

_EXCLUDED_LOGIT = 1e4
_EPS = 1e-12


def ignored_classes(ignored: Ignored, edges: Edges) -> Tensor:
    """[B, M, classes]: 1 where a class is ignored, for boxes as four of [B, M] or [M]."""
    x1, y1, x2, y2 = (edge.detach().unsqueeze(-1) for edge in edges)
    regions = paddle.unbind(ignored.boxes.unsqueeze(1), axis=-1)
    is_inside = contains(regions, (x1 + x2) * 0.5, (y1 + y2) * 0.5)
    return paddle.matmul(is_inside.astype("float32"), ignored.classes).clip(max=1.0)


def unassigned(shape: list[int], positives: Tensor, weights: Tensor) -> Tensor:
    """1 for each prediction, and 0 at the flat indices `positives` that have a weight.

    A prediction that has an object is known not to be of any other class, wherever it lies.
    """
    zeros = paddle.zeros(shape).flatten()
    return 1 - paddle.scatter(zeros, positives, weights, overwrite=False).clip(max=1.0).reshape(
        shape
    )


def softmax_discount(logits: Tensor, is_ignored: Tensor) -> Tensor:
    """What to subtract from the cross entropy of background, which is the last of `logits`.

    The loss that remains is that of "background, or an ignored class" (Zhao et al., 2020).
    """
    is_allowed = paddle.concat([is_ignored, paddle.ones_like(is_ignored[..., :1])], axis=-1)
    return -F.log_softmax(logits - (1 - is_allowed) * _EXCLUDED_LOGIT)[..., -1]


def objectness_losses(
    losses: Tensor, logits: Tensor, class_logits: Tensor, is_ignored: Tensor
) -> Tensor:
    """Correct the background `losses` [B, M] of the objectness `logits` for ignored classes.

    Where a class is ignored, an object may be there. So only the score of the likeliest other
    class is lowered, which is the objectness times that class's probability.
    """
    scores = F.sigmoid(logits) * (F.sigmoid(class_logits) * (1 - is_ignored)).max(axis=2)
    scores = scores.reshape([-1, 1])
    partial_losses = F.log_loss(scores, paddle.zeros_like(scores), _EPS).reshape(losses.shape)
    return paddle.where(is_ignored.max(axis=2) > 0, partial_losses, losses)
