"""Two-dimensional convolution."""

from collections.abc import Callable
from ctypes import c_int, c_void_p
from typing import Any, NamedTuple

import paddle.nn.functional as F
from paddle import Tensor, nn
from paddle.autograd import PyLayer

from ppdet_lite.modeling.ops import bfloat16, native
from ppdet_lite.modeling.ops.channelwise import ACTIVATION_CODES, Activation, activate
from ppdet_lite.modeling.ops.shape import Shape


class _Plan(NamedTuple):
    kernel: Callable[..., int]
    shape: bytes
    packed: int  # the addresses of tensors that the convolution holds
    bias: int | None
    output: list[int]


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """`paddle.nn.functional.conv2d` for NCHW input."""
    if native.accepts(x, weight, bias) and _square(dilation) == 1:
        shape = _kernel_shape(x, weight, bias, stride, padding, groups)
        if shape is not None:
            y = bfloat16.conv2d(x, weight, bias, shape)
            return native.apply(_Convolution, x, weight, bias, shape) if y is None else y
    y = F.conv2d(x, weight, None, stride, padding, dilation, groups)
    if bias is None:
        return y
    if bias.dtype != y.dtype:  # under AMP, where a float32 bias would make the sum float32
        bias = bias.astype(y.dtype)
    # On a CPU Paddle broadcasts [C,1,1] eight times faster than its own [1,C,1,1].
    return y + bias.reshape([-1, 1, 1])


class Conv2D(nn.Conv2D):
    """`paddle.nn.Conv2D`, computed by `conv2d`."""

    def forward(self, x: Tensor) -> Tensor:
        if self._padding_mode != "zeros" or self._data_format != "NCHW":
            return super().forward(x)
        return conv2d(
            x, self.weight, self.bias, self._stride, self._padding, self._dilation, self._groups
        )


class FrozenConv2D:
    """`activate(conv2d(x) + addend)` in one kernel, with no gradient.

    The weight and the bias must not change, since the kernel's copy of them is kept.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        stride: Any,
        padding: Any,
        groups: int,
        act: Activation | None,
    ) -> None:
        self.weight, self.act = weight, act
        self.bias = None if bias is None else bias.clone()  # its address must stay valid
        self.stride, self.padding, self.groups = stride, padding, groups
        self._packed: dict[int, Tensor] = {}  # by size: the input's shape decides between two
        self._last: tuple[list[int], _Plan | None] = [], None

    def __call__(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        plan = self._plan(x) if native.accepts(x, addend) else None
        if plan is None or (addend is not None and addend.shape != plan.output):
            y = conv2d(x, self.weight, self.bias, self.stride, self.padding, 1, self.groups)
            return activate(y if addend is None else y + addend, self.act)
        kernel, shape, packed, bias, output = plan
        x, y = x.contiguous(), native.empty(output)
        addend = None if addend is None else addend.contiguous()
        added = None if addend is None else addend.data_ptr()
        code = ACTIVATION_CODES.get(self.act, 0)
        if kernel(shape, x.data_ptr(), packed, bias, added, y.data_ptr(), code):
            raise MemoryError("no memory left for a convolution")
        return y if self.act in ACTIVATION_CODES else activate(y, self.act)

    def _plan(self, x: Tensor) -> _Plan | None:
        dimensions, plan = self._last
        if x.shape == dimensions:
            return plan
        shape = _kernel_shape(x, self.weight, self.bias, self.stride, self.padding, self.groups)
        plan = None
        if shape is not None and native.accepts(self.weight, self.bias):
            frozen = shape._replace(is_frozen=True).for_c()
            size = native.size("convolution_packed_size", frozen)
            if size not in self._packed:
                packed = native.empty([size])
                native.call("convolution_pack", frozen, self.weight, packed)
                self._packed.setdefault(size, packed)  # another thread may be reading its own
            kernel = native.typed("convolution_forward", *[c_void_p] * 6, c_int)
            bias = None if self.bias is None else self.bias.data_ptr()
            plan = _Plan(kernel, frozen, self._packed[size].data_ptr(), bias, shape.output)
        self._last = x.shape, plan
        return plan


def _square(value: Any) -> int | None:
    """The common value of a stride, padding or dilation in both directions, or None."""
    if isinstance(value, list | tuple) and len(value) == 2 and value[0] == value[1]:
        value = value[0]
    return value if isinstance(value, int) else None


def _kernel_shape(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, groups: int
) -> Shape | None:
    """None leaves the convolution to Paddle, which also reports mismatched shapes."""
    if x.ndim != 4 or weight.ndim != 4:
        return None
    batch, channels, height, width = x.shape
    filters, depth, size, columns = weight.shape
    stride = _square(stride)
    applies = (
        size == columns
        and size in (1, 3, 5, 7)
        and stride in (1, 2)
        and _square(padding) == size // 2
        and channels == depth * groups
        and (groups == 1 or (groups == filters and depth == 1 and size > 1))
        and (bias is None or bias.shape == [filters])
    )
    return Shape(batch, channels, height, width, filters, size, stride, groups) if applies else None


class _Convolution(PyLayer):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, shape: Shape) -> Tensor:
        y = native.empty(shape.output)
        native.call("convolution_forward", shape.for_c(), x, weight, bias, None, y, 0)
        ctx.shape = shape
        ctx.save_for_backward(x, weight, bias)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        (dy,) = gradients
        x, weight, bias = ctx.saved_tensor()
        dx, dweight, dbias = map(native.gradient_for, (x, weight, bias))
        native.call("convolution_backward", ctx.shape.for_c(), x, weight, dy, dx, dweight, dbias)
        return (dx, dweight) if bias is None else (dx, dweight, dbias)
