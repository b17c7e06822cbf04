"""Making tensors with few copies to the device, and selecting from them safely on a GPU."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, Literal, TypeVar

import numpy as np
import paddle
from numpy.typing import NDArray
from paddle import Tensor

from ppdet_lite.modeling.layers.precision import full_precision, to_float32

T = TypeVar("T")

_FLOAT32_MAX = float(np.finfo(np.float32).max)


def device_cache(maxsize: int) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Keep the tensors that a function builds, for its last `maxsize` arguments and devices.

    The arguments must be positional and hashable. The results are shared: never change them in
    place. In a static graph the function runs at each call, and its arguments may be tensors.
    """

    def decorate(build: Callable[..., T]) -> Callable[..., T]:
        @lru_cache(maxsize)
        def build_on(device: str, *arguments: Hashable) -> T:
            with paddle.no_grad(), full_precision():
                return build(*arguments)

        @paddle.jit.not_to_static
        def cached(*arguments: Any) -> T:
            if paddle.in_dynamic_mode():
                return build_on(paddle.get_device(), *arguments)
            return build(*arguments)

        return cached

    return decorate


@paddle.jit.not_to_static
def constant(values: Any, dtype: str = "float32") -> Tensor:
    """A number or a small nested list as a tensor, copied to the device only the first time."""
    array = np.asarray(values, dtype)
    return _constant(array.tobytes(), dtype, array.shape)


@device_cache(maxsize=1024)
def _constant(data: bytes, dtype: str, shape: tuple[int, ...]) -> Tensor:
    return paddle.to_tensor(np.frombuffer(data, dtype).reshape(shape).copy())


@device_cache(maxsize=128)
def arange(count: int, dtype: Literal["int64", "float32"] = "int64") -> Tensor:
    """0 to `count` - 1, kept on the device. `paddle.arange` is four operators at each call."""
    return paddle.arange(count).astype(dtype)


def upload(*arrays: NDArray[Any]) -> list[Tensor]:
    """The arrays as tensors, in one copy to the device. Integers must be below 2**53."""
    flat = [array.ravel() for array in arrays if array.size]
    parts = iter(_upload_joined(flat) if flat else [])
    tensors = []
    for array in arrays:
        dtype: Any = array.dtype.name
        tensor = next(parts) if array.size else paddle.zeros(array.shape, dtype)
        if array.size and array.dtype != np.result_type(*flat):
            tensor = tensor.astype(dtype)
        tensors.append(tensor if array.ndim == 1 else tensor.reshape(array.shape))
    return tensors


def _upload_joined(vectors: list[NDArray[Any]]) -> list[Tensor]:
    joined = paddle.to_tensor(np.concatenate(vectors))
    return joined.split([vector.size for vector in vectors]) if len(vectors) > 1 else [joined]


@paddle.jit.not_to_static
def topk(values: Tensor, count: int | Tensor, *, largest: bool = True) -> tuple[Tensor, Tensor]:
    """`paddle.topk` along the last axis, in float32, with valid indices whatever the values.

    A GPU never picks a NaN or the worst infinity, and gives the index -1 if only those are left.
    Here they count as the worst finite value, which is returned in their place.
    """
    with full_precision():
        values = to_float32(values)
        worst = -_FLOAT32_MAX if largest else _FLOAT32_MAX
        if paddle.in_dynamic_mode():
            values = (paddle.fmax if largest else paddle.fmin)(values, constant([worst]))
        else:  # ONNX has no fmax
            bound = paddle.zeros_like(values) + constant([worst])
            values = paddle.where(values > bound if largest else values < bound, values, bound)
        return paddle.topk(values, count, largest=largest)


def topk_at_most(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The `count` highest of `scores` [B, n] and their indices, or all if there are fewer."""
    return topk(scores, _at_most(count, scores))


@paddle.jit.not_to_static
def _at_most(count: int, scores: Tensor) -> int:
    return min(count, scores.shape[1]) if scores.shape[1] > 0 else count


def batch_gather(rows: Tensor, indices: Tensor) -> Tensor:
    """`rows` [B, n, C] at `indices` [B, k]. `take_along_axis` is far slower on a CPU."""
    images = arange(indices.shape[0]).unsqueeze(1)
    indices = indices + images * rows.shape[1]
    gathered = paddle.gather(rows.flatten(0, 1), indices.flatten())
    return gathered.reshape([-1, indices.shape[1], rows.shape[2]])
