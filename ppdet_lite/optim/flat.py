"""Many tensors as one vector, so that work on all of them takes a few kernels."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby

import paddle
from paddle import Tensor


def flat_float32(tensors: Iterable[Tensor]) -> Tensor:
    """A new vector of all the values. Neighbours of one type are copied by one kernel."""
    runs = []
    for dtype, run in groupby(tensors, key=lambda tensor: tensor.dtype):
        vector = paddle.concat([t if t.ndim == 1 else t.flatten() for t in run])
        runs.append(vector if dtype == paddle.float32 else vector.astype("float32"))
    return runs[0] if len(runs) == 1 else paddle.concat(runs)
