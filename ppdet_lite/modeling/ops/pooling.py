"""Pooling, and the other operators of backbones and necks that only move or scale planes."""

from typing import Any

import paddle.nn.functional as F
from paddle import Tensor
from paddle.autograd import PyLayer

from ppdet_lite.modeling.ops import native


def max_pool(x: Tensor, size: int, stride: int) -> Tensor:
    """The padding is half of the window."""
    if not (_applies(x) and size % 2 and stride <= 2):
        return F.max_pool2d(x, size, stride, size // 2)
    return native.apply(_MaxPool, x, size, stride)


def avg_pool_2x2(x: Tensor) -> Tensor:
    """The means of 2 x 2 pixels. A last odd row or column is averaged by itself."""
    if not _applies(x) or x.shape[2] % 2 or x.shape[3] % 2:
        return F.avg_pool2d(x, 2, ceil_mode=True)
    return native.apply(_Resize, x, "shrink", 0.25)


def upsample_2x(x: Tensor) -> Tensor:
    """Upsample by 2, repeating each pixel."""
    if not _applies(x):
        return F.interpolate(x, scale_factor=2.0)
    return native.apply(_Resize, x, "enlarge", 1.0)


def channel_means(x: Tensor) -> Tensor:
    """[B, C, 1, 1]"""
    return native.apply(_Means, x) if _applies(x) else F.adaptive_avg_pool2d(x, 1)


def gate(x: Tensor, gates: Tensor) -> Tensor:
    """`x * gates`, where the gates are [B, C, 1, 1]."""
    if not (_applies(x) and native.accepts(gates) and gates.shape == [*x.shape[:2], 1, 1]):
        return x * gates
    return native.apply(_Gate, x, gates)


def _applies(x: Tensor) -> bool:
    return native.accepts(x) and x.ndim == 4


def _planes(shape: list[int]) -> tuple[int, int, int]:
    return shape[0] * shape[1], shape[2], shape[3]


class _MaxPool(PyLayer):
    @staticmethod
    def forward(ctx: Any, x: Tensor, size: int, stride: int) -> Tensor:
        y = native.empty([*x.shape[:2], *(-(-side // stride) for side in x.shape[2:])])
        ctx.shape, ctx.sizes = x.shape, (*_planes(x.shape), size, stride)
        sources = None if x.stop_gradient else native.empty(y.shape)  # int32
        native.call("max_pool_forward", x, y, sources, *ctx.sizes)
        ctx.save_for_backward(sources)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        dx = native.empty(ctx.shape)
        native.call("max_pool_backward", *ctx.saved_tensor(), *gradients, dx, *ctx.sizes)
        return dx


class _Resize(PyLayer):
    """Enlarging and shrinking are each other's gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, kernel: str, factor: float) -> Tensor:
        ctx.reverse = "shrink" if kernel == "enlarge" else "enlarge", factor
        return _resize(x, kernel, factor)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        return _resize(gradients[0], *ctx.reverse)


def _resize(x: Tensor, kernel: str, factor: float) -> Tensor:
    sides = [2 * side if kernel == "enlarge" else side // 2 for side in x.shape[2:]]
    y = native.empty([*x.shape[:2], *sides])
    native.call(kernel, x, y, factor, *_planes(x.shape))
    return y


class _Means(PyLayer):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.shape, y = x.shape, native.empty([*x.shape[:2], 1, 1])
        native.call("means_forward", x, y, *_planes(x.shape))
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        dx = native.empty(ctx.shape)
        native.call("means_backward", *gradients, dx, *_planes(ctx.shape))
        return dx


class _Gate(PyLayer):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gates: Tensor) -> Tensor:
        y = native.empty(x.shape)
        native.call("gate_forward", x, gates, y, *_planes(x.shape))
        ctx.save_for_backward(x, gates)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        inputs = ctx.saved_tensor()
        results = tuple(map(native.gradient_for, inputs))
        native.call("gate_backward", *inputs, *gradients, *results, *_planes(inputs[0].shape))
        return results
