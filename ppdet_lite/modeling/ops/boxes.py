"""From a dense head's outputs to its detections."""

from functools import partial

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor

from ppdet_lite.modeling.ops import native

_MAX_BINS = 1024  # the kernel keeps a vector for each on its stack


@paddle.jit.not_to_static
def expected_values(logits: Tensor, values: Tensor) -> Tensor:
    """The mean of `values` [bins, 1] under the softmax of each row of `logits` [..., bins]."""
    if native.accepts(logits, values) and not paddle.is_grad_enabled():
        *rows, bins = logits.shape
        if values.shape == [bins, 1] and bins <= _MAX_BINS:
            y = native.empty(rows)
            native.call("expected_values", logits, values, y, int(y.size), bins)
            return y
    return paddle.matmul(F.softmax(logits), values).squeeze(-1)


def has_nms_kernel(boxes: Tensor, scores: Tensor) -> bool:
    """For `boxes` [B, M, 4] and `scores` [B, classes, M]. Paddle reports other shapes."""
    if not native.accepts(boxes, scores) or scores.ndim != 3:
        return False
    return boxes.shape == [scores.shape[0], scores.shape[2], 4]


def nms(
    boxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    normalized: bool,
    nms_eta: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """The rows, indices and counts of Paddle's `multiclass_nms3`, with less work."""
    batch, classes, size = scores.shape
    tried = size if nms_top_k < 0 else min(nms_top_k, size)
    kept = classes * tried if keep_top_k < 0 else min(keep_top_k, classes * tried)
    rows = native.empty([batch * kept + 1, 6])
    on_cpu = partial(paddle.to_tensor, place=boxes.place)
    indices, counts = (on_cpu(np.zeros(size, np.int32)) for size in (rows.shape[0], batch))
    limits = float(score_threshold), tried, kept, float(nms_threshold), float(not normalized)
    native.call("nms", boxes, scores, rows, indices, counts, *scores.shape, *limits, float(nms_eta))
    total = counts.numpy().sum()
    return on_cpu(rows.numpy()[:total]), on_cpu(indices.numpy()[:total]), counts
