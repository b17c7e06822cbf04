"""Mixed precision on a CPU: dense convolutions multiply in bfloat16, and sum in float32.

Every tensor that a layer takes or gives stays float32, so there is no loss to scale.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import Any

import numpy as np
import paddle
from paddle import Tensor
from paddle.autograd import PyLayer

from ppdet_lite.modeling.ops import native, onednn
from ppdet_lite.modeling.ops.shape import Shape

logger = logging.getLogger(__name__)

_DTYPE = onednn.BFLOAT16
_MIN_PIXELS = 64
_MIN_INTENSITY = 40  # multiplications for each float converted; with fewer, converting costs more
_WINOGRAD_GAIN = 2.5

_is_on = ContextVar("is_on", default=False)
_checked_layers: set[tuple[object, ...]] = set()


def is_available() -> bool:
    return native.threads() is not None and onednn.bfloat16_instructions() is not None


@contextmanager
def autocast() -> Iterator[None]:
    """Inside, the convolutions that gain from bfloat16 use it, also in their backward pass."""
    token = _is_on.set(True)
    try:
        yield
    finally:
        _is_on.reset(token)


def conv2d(x: Tensor, weight: Tensor, bias: Tensor | None, shape: Shape) -> Tensor | None:
    """None leaves the convolution to the float32 kernels."""
    if not (_is_on.get() and _is_faster(shape)):
        return None
    passes = _checked_passes(shape, bias is not None, native.threads())
    return None if passes is None else native.apply(_Convolution, x, weight, bias, passes)


def _is_faster(shape: Shape) -> bool:
    batch, filters, height, width = shape.output
    products = shape.channels * filters * shape.size**2
    intensity = products / (shape.channels * shape.stride**2 + filters)
    if (shape.size, shape.stride) == (3, 1):
        # AVX-512 BF16 is at most twice as fast as float32, which is less than Winograd gains.
        intensity = intensity / _WINOGRAD_GAIN if onednn.bfloat16_instructions() == "AMX" else 0
    is_dense = shape.groups == 1
    return is_dense and intensity >= _MIN_INTENSITY and batch * height * width >= _MIN_PIXELS


@lru_cache(maxsize=1024)
def _checked_passes(shape: Shape, has_bias: bool, threads: int) -> onednn.Convolution | None:
    """oneDNN makes a kernel for each shape and number of threads.

    Its choice of implementations is checked once for a layer, and not for each size of input: an
    R-CNN has a new size in most steps, and the check costs more than the layer.
    """
    try:
        passes = onednn.Convolution(shape, has_bias, _DTYPE)
        layer = (*shape.weight, shape.stride, has_bias, *passes.implementations)
        if layer in _checked_layers or _agrees_with_float32(passes, shape, has_bias):
            _checked_layers.add(layer)
            return passes
        _warn("its results are wrong")
    except onednn.UnsupportedError as error:
        _warn(str(error))
    return None


@cache
def _warn(reason: str) -> None:
    logger.warning("oneDNN fails at a convolution in bfloat16: %s. It runs in float32.", reason)


def _agrees_with_float32(passes: onednn.Convolution, shape: Shape, has_bias: bool) -> bool:
    """On small whole numbers, which bfloat16 holds exactly, only float32's rounding differs."""
    numbers = np.random.default_rng(0).integers(-4, 5, 10007).astype("float32")
    x, weight, dy, bias = (
        paddle.to_tensor(np.resize(numbers[start:], sizes), place=paddle.CPUPlace())
        for start, sizes in enumerate([shape.input, shape.weight, shape.output, [shape.filters]])
    )
    added = bias if has_bias else None
    y, dx, dweight = map(native.empty, (shape.output, shape.input, shape.weight))
    native.call("convolution_forward", shape.for_c(), x, weight, added, None, y, 0)
    native.call("convolution_backward", shape.for_c(), x, weight, dy, dx, dweight, None)
    output, converted = passes.forward(x, weight, added)
    results = output, *passes.backward(converted, weight, dy, True, True)
    pairs = zip(map(np.array, results), map(np.array, (y, dx, dweight)), strict=True)
    return all(abs(found - right).max() <= 1e-3 * abs(right).max() for found, right in pairs)


class _Convolution(PyLayer):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, passes: onednn.Convolution
    ) -> Tensor:
        y, converted = passes.forward(x, weight, bias)
        ctx.passes, ctx.wanted = passes, (not x.stop_gradient, not weight.stop_gradient)
        ctx.save_for_backward(converted, weight, bias)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        (dy,) = gradients
        converted, weight, bias = ctx.saved_tensor()
        results = ctx.passes.backward(converted, weight, dy, *ctx.wanted)
        if bias is None:
            return results
        return *results, None if bias.stop_gradient else dy.sum([2, 3]).sum(0)
