"""Comparing the objects of a crowded batch in parts, so that memory hardly depends on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

import paddle
from paddle import Tensor

OBJECTS_AT_ONCE = 100
"""For each image of a batch. An ordinary batch is one part, and so launches no more operators."""


def in_parts(
    compute: Callable[..., Sequence[Tensor]], rows_at_once: int, *columns: Tensor
) -> Sequence[Tensor]:
    """`compute(*columns)`, of which each row depends only on the same row of the columns."""
    rows = columns[0].shape[0]
    if rows <= rows_at_once:
        return compute(*columns)
    sizes = [min(rows_at_once, rows - start) for start in range(0, rows, rows_at_once)]
    parts = zip(*(paddle.split(column, sizes) for column in columns), strict=True)
    results = [compute(*part) for part in parts]
    return [paddle.concat(result) for result in zip(*results, strict=True)]


def max_over_objects(compute: Callable[..., Tensor], *columns: Tensor) -> Tensor:
    """[B, M]: the maximum of `compute(*columns)`, which maps columns [B, N, ...] to [B, N, M]."""
    count = columns[0].shape[1]
    if count <= OBJECTS_AT_ONCE:
        return compute(*columns).max(axis=1)
    starts = range(0, count, OBJECTS_AT_ONCE)
    parts = ([column[:, start : start + OBJECTS_AT_ONCE] for column in columns] for start in starts)
    return reduce(paddle.maximum, (compute(*part).max(axis=1) for part in parts))
