"""Tensor helpers that the optimizer and the EMA share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby

import paddle
from paddle import Tensor

from ppdet_lite.errors import CheckpointError


def flat_float32(tensors: Iterable[Tensor]) -> Tensor:
    """Copy tensors into one vector, with one kernel for each run of tensors of the same dtype."""
    runs = []
    for dtype, run in groupby(tensors, key=lambda tensor: tensor.dtype):
        vector = paddle.concat([t if t.ndim == 1 else t.flatten() for t in run])
        runs.append(vector if dtype == paddle.float32 else vector.astype("float32"))
    return runs[0] if len(runs) == 1 else paddle.concat(runs)


def check_saved_shape(subject: str, saved: Sequence[int], current: Sequence[int]) -> None:
    """Paddle versions store a scalar with the shape [] or [1], so those two count as equal."""
    if (list(saved) or [1]) != (list(current) or [1]):
        raise CheckpointError(
            f"{subject} is {list(saved)} in the checkpoint and {list(current)} in the model. "
            "Resume with the config that the run was started with."
        )
