"""Layer normalisation."""

import math
from typing import Any

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn
from paddle.autograd import PyLayer

from ppdet_lite.modeling.ops import native

_EPSILON = 1e-5


class LayerNorm(nn.LayerNorm):
    """`paddle.nn.LayerNorm` along the last axis."""

    def __init__(self, width: int) -> None:
        super().__init__(width, _EPSILON)

    def forward(self, x: Tensor) -> Tensor:
        gain: Any = self.weight
        if native.accepts(x, gain, self.bias) and x.shape[-1:] == gain.shape:
            return native.apply(_LayerNorm, x, gain, self.bias)
        if paddle.in_dynamic_mode() and gain.stop_gradient and x.place.is_cpu_place():
            # Paddle's gradient of x would leave out a frozen gain.
            return F.layer_norm(x, gain.shape, epsilon=_EPSILON) * gain + self.bias
        return nn.LayerNorm.forward(self, x)  # Paddle 2 cannot export `super()`


class _LayerNorm(PyLayer):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        ctx.sizes = (math.prod(x.shape[:-1]), x.shape[-1])
        y, moments = native.empty(x.shape), native.empty([ctx.sizes[0], 2])
        native.call("layer_norm_forward", x, gain, bias, moments, y, *ctx.sizes, _EPSILON)
        ctx.save_for_backward(x, gain, bias, moments)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        x, gain, bias, moments = ctx.saved_tensor()
        dx, *others = native.empty(x.shape), native.gradient_for(gain), native.gradient_for(bias)
        native.call("layer_norm_backward", x, gain, moments, *gradients, dx, *others, *ctx.sizes)
        return None if x.stop_gradient else dx, *others
