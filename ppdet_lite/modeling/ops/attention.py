"""Scaled dot-product attention in one CPU kernel, which never stores all the scores."""

import struct
from typing import Any

from paddle import Tensor
from paddle.autograd import PyLayer

from ppdet_lite.modeling.ops import native


def kernel_applies(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> bool:
    if not native.accepts(query, key, value, bias):
        return False
    batch, queries, heads, channels = query.shape
    keys = key.shape[1]
    shapes = ([queries, keys], [batch, 1, 1, keys])
    is_mask = bias is None or (bias.stop_gradient and bias.shape in shapes)
    return is_mask and key.shape == value.shape == [batch, keys, heads, channels]


def fused_attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """As `transformers.attention.attend` without dropout, where `kernel_applies`."""
    return native.apply(_Attention, query, key, value, bias)


class _Attention(PyLayer):
    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
        (batch, queries, heads, channels), keys = query.shape, key.shape[1]
        strides = (0, 0) if bias is None else (0, keys) if bias.ndim == 2 else (keys, 0)
        ctx.sizes = struct.pack("7i", batch, queries, keys, heads, channels, *strides)
        y, log_sums = native.empty(query.shape), native.empty([batch, heads, queries])
        native.call("attention_forward", query, key, value, bias, log_sums, y, ctx.sizes)
        ctx.save_for_backward(query, key, value, bias, log_sums)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        *inputs, log_sums = ctx.saved_tensor()
        results = [native.empty(one.shape) for one in inputs[:3]]
        native.call("attention_backward", *inputs, log_sums, *gradients, *results, ctx.sizes)
        return native.needed_gradients(inputs, [*results, None])
