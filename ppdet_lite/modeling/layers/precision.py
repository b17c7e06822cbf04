"""Keeping coordinates and losses out of half precision."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import paddle
from paddle import Tensor


def full_precision() -> AbstractContextManager[Any]:
    """Turn autocast off. The caller must still cast its inputs to float32."""
    return paddle.amp.auto_cast(enable=False) if paddle.in_dynamic_mode() else nullcontext()


@paddle.jit.not_to_static
def to_float32(x: Tensor) -> Tensor:
    """Unlike `astype`, this does not copy a tensor that is float32 already."""
    return x if x.dtype == paddle.float32 else x.astype("float32")


@paddle.jit.not_to_static
def cast_like(x: Tensor, other: Tensor) -> Tensor:
    return x if x.dtype == other.dtype else x.astype(other.dtype)
