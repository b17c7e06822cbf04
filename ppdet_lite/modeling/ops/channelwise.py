"""The kernel behind batch normalisation, activations and channel gates."""

from typing import Any, NamedTuple

from paddle import Tensor
from paddle.autograd import PyLayer

from ppdet_lite.modeling.ops import native

ACTIVATION_CODES = {
    None: 0, "identity": 0, "relu": 1, "relu6": 2, "leaky_relu": 3, "leaky": 4,
    "hard_swish": 5, "hardswish": 5, "swish": 6, "silu": 6,
}  # fmt: skip


class Statistics(NamedTuple):
    """A batch normalisation's running statistics, and whether to use and add the batch's own."""

    from_batch: bool = False
    mean: Tensor | None = None
    variance: Tensor | None = None
    momentum: float = 0.0
    epsilon: float = 0.0


class Channelwise(PyLayer):
    """`activation(normalized(x) * gain + bias)`, with `x` as `shape`: (batch, channels, rest)."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        gain: Tensor | None,
        bias: Tensor | None,
        shape: tuple[int, int, int],
        activation: str | None,
        statistics: Statistics,
    ) -> Tensor:
        y = native.empty(x.shape)
        used = None if statistics.mean is None else native.empty([shape[1], 2])
        code = ACTIVATION_CODES[activation]
        native.call("channelwise_forward", x, gain, bias, used, y, *shape, code, *statistics)
        ctx.save_for_backward(x, gain, bias, used)
        ctx.settings = (*shape, code, statistics.from_batch)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        (dy,) = gradients
        x, gain, bias, used = ctx.saved_tensor()
        dx, dgain, dbias = (
            native.empty(x.shape),
            native.gradient_for(gain),
            native.gradient_for(bias),
        )
        native.call(
            "channelwise_backward", x, gain, bias, used, dy, dx, dgain, dbias, *ctx.settings
        )
        pairs = ((x, None if x.stop_gradient else dx), (gain, dgain), (bias, dbias))
        return tuple(gradient for tensor, gradient in pairs if tensor is not None)
