"""Activations by name, and their fusion with a batch norm in one CPU kernel."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn
from paddle.autograd import PyLayer

from ppdet_lite import paddle_api
from ppdet_lite.modeling.ops import native

Activation = Literal[
    "relu", "relu6", "leaky_relu", "leaky", "hard_swish", "hardswish", "hard_sigmoid",
    "hardsigmoid", "swish", "silu", "mish", "gelu", "sigmoid", "identity",
]  # fmt: skip

_MIN_KERNEL_SIZE = 1 << 14  # elements; below this, the call costs more than it saves
_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "relu6": F.relu6,
    "leaky_relu": F.leaky_relu,
    "leaky": partial(F.leaky_relu, negative_slope=0.1),
    "hard_swish": F.hardswish,
    "hardswish": F.hardswish,
    "hard_sigmoid": F.hardsigmoid,
    "hardsigmoid": F.hardsigmoid,
    "swish": F.silu,
    "silu": F.silu,
    "mish": F.mish,
    "gelu": F.gelu,
    "sigmoid": F.sigmoid,
}
ACTIVATION_CODES: dict[str | None, int] = {
    None: 0, "identity": 0, "relu": 1, "relu6": 2, "leaky_relu": 3, "leaky": 4,
    "hard_swish": 5, "hardswish": 5, "swish": 6, "silu": 6, "mish": 7,
}  # fmt: skip


def activate(x: Tensor, name: Activation | None) -> Tensor:
    """Apply the activation called `name`; None is the identity."""
    if name is None or name == "identity":
        return x
    if name in ACTIVATION_CODES and native.accepts(x) and x.size >= _MIN_KERNEL_SIZE:
        return native.apply(_Channelwise, x, None, None, None, _in_chunks(x), name, _Statistics())
    return _FUNCTIONS[name](x)


def scale_and_shift(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """`x * scale + shift`, where those two have the shape [1]."""
    if not native.accepts(x, scale, shift):
        return x * scale + shift
    shape = _in_chunks(x)
    gain, bias = scale.expand(shape[1:2]), shift.expand(shape[1:2])
    return native.apply(_Channelwise, x, gain, bias, None, shape, None, _Statistics())


def _in_chunks(x: Tensor) -> tuple[int, int, int]:
    """A shape whose channels the threads can divide among them."""
    chunks = math.gcd(int(x.size), 64)
    return 1, chunks, int(x.size) // chunks


def norm_act(
    x: Tensor, norm: nn.Layer, name: Activation | None, addend: Tensor | None = None
) -> Tensor:
    """`activate(norm(x) + addend, name)`. For a BatchNorm2D, one kernel that saves no result."""
    if not _kernel_applies(x, norm):
        if paddle.in_dynamic_mode() and x.stop_gradient and _is_trained(norm):
            # A GPU gets the gradient of a batch norm's weight wrong unless it also computes x's.
            x = x.detach()
            x.stop_gradient = False
        return activate(norm(x) if addend is None else norm(x) + addend, name)
    if addend is not None and not (native.accepts(addend) and addend.shape == x.shape):
        return activate(norm_act(x, norm, None) + addend, name)
    if name not in ACTIVATION_CODES:
        return activate(norm_act(x, norm, None, addend), name)
    use_global_stats = paddle_api.use_global_stats(norm)
    frozen = not norm.training if use_global_stats is None else use_global_stats
    momentum, epsilon = paddle_api.momentum_and_epsilon(norm)
    statistics = _Statistics(not frozen, norm._mean, norm._variance, momentum, epsilon)
    batch, channels, height, width = x.shape
    shape = (batch, channels, height * width)
    return native.apply(_Channelwise, x, norm.weight, norm.bias, addend, shape, name, statistics)


def _is_trained(norm: nn.Layer) -> bool:
    weight = getattr(norm, "weight", None)
    return norm.training and weight is not None and not weight.stop_gradient


def _kernel_applies(x: Tensor, norm: nn.Layer) -> bool:
    return (
        type(norm) is nn.BatchNorm2D
        and native.accepts(x, norm._mean)
        and paddle_api.is_nchw_without_hooks(norm)
        # In this case Paddle uses batch statistics forward, and running statistics backward.
        and (norm.training or paddle_api.use_global_stats(norm) is not False)
        and x.ndim == 4
        and x.shape[1] == norm._mean.shape[0]
        and x.size > x.shape[1]  # Paddle does not normalise a single value per channel.
    )


class _Statistics(NamedTuple):
    """A batch norm's running statistics. `from_batch` uses the batch's, and updates these."""

    from_batch: bool = False
    mean: Tensor | None = None
    variance: Tensor | None = None
    momentum: float = 0.0
    epsilon: float = 0.0


class _Channelwise(PyLayer):
    """`activation(normalized(x) * gain + bias + addend)`, with `x` as (batch, channels, rest)."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        gain: Tensor | None,
        bias: Tensor | None,
        addend: Tensor | None,
        shape: tuple[int, int, int],
        activation: str | None,
        statistics: _Statistics,
    ) -> Tensor:
        y = native.empty(x.shape)
        moments = None if statistics.mean is None else native.empty([shape[1], 2])
        code = ACTIVATION_CODES[activation]
        inputs = (x, gain, bias, addend)
        native.call("channelwise_forward", *inputs, moments, y, *shape, code, *statistics)
        ctx.save_for_backward(*inputs, moments)
        ctx.settings = (*shape, code, statistics.from_batch)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        *inputs, moments = ctx.saved_tensor()
        results = [native.empty(inputs[0].shape), *map(native.gradient_for, inputs[1:])]
        native.call("channelwise_backward", *inputs, moments, *gradients, *results, *ctx.settings)
        return native.needed_gradients(inputs, results)
