"""Attention, and the layers of a transformer (Vaswani et al., 2017)."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import paddle
from paddle import Tensor, nn
from paddle.nn.initializer import Constant, XavierUniform

from ppdet_lite.config import Count, Fraction, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.layers.init import fan_in_uniform
from ppdet_lite.modeling.layers.precision import cast_like
from ppdet_lite.modeling.ops.layer_norm import LayerNorm
from ppdet_lite.modeling.ops.linear import Linear, apply_linear
from ppdet_lite.modeling.tensors import constant
from ppdet_lite.modeling.transformers.attention import attend

FeedForwardActivation = Literal["relu", "gelu", "silu", "swish"]


def linear(
    inputs: int, outputs: int, *, xavier: bool = False, bias: float | None = None
) -> nn.Linear:
    weight_init = XavierUniform() if xavier else fan_in_uniform(inputs)
    bias_init = fan_in_uniform(inputs) if bias is None else Constant(bias)
    return Linear(inputs, outputs, weight_init, bias_init)


def zero_linear(inputs: int, outputs: int) -> nn.Linear:
    return Linear(inputs, outputs, Constant(0.0), Constant(0.0))


def as_tokens(feature: Tensor) -> Tensor:
    """[B, C, H, W] as [B, H * W, C]."""
    return feature.flatten(2).transpose([0, 2, 1])


def row_column_indices(height: int, width: int) -> tuple[Tensor, Tensor]:
    """The 1-based row and column of each position, as [1, H, W]. An export's sizes are tensors."""
    ones = paddle.ones([1, height, width])
    return ones.cumsum(1), ones.cumsum(2)


def frequencies(count: int, temperature: float) -> Tensor:
    return constant(temperature ** (-np.arange(count) / count))


class MLP(nn.Layer):
    def __init__(self, *widths: int, xavier: bool = False, zero_init_last: bool = False) -> None:
        super().__init__()
        self.layers = nn.LayerList([linear(*pair, xavier=xavier) for pair in pairwise(widths)])
        if zero_init_last:
            self.layers[len(self.layers) - 1] = zero_linear(*widths[-2:])

    def forward(self, x: Tensor) -> Tensor:
        for index, layer in enumerate(self.layers):
            x = layer(ops.activate(x, "relu") if index else x)
        return x


class MultiHeadAttention(nn.Layer):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        if width % heads or width % 4:
            raise ConfigError(
                f"hidden_dim is {width}, and must be a multiple of 4 and of nhead, which is "
                f"{heads}.",
                key="nhead",
            )
        self.heads, self.head_width = heads, width // heads
        self.in_proj_weight = self.create_parameter([width, 3 * width], XavierUniform())
        self.in_proj_bias = self.create_parameter([3 * width], is_bias=True)
        self.out_proj = linear(width, width, xavier=True, bias=0.0)
        self.dropout = dropout
        self.in_projs: nn.LayerList | None = None

    def split_in_proj(self) -> None:
        """Turn the packed projection into three layers, for an export.

        Under oneDNN, a linear layer whose parameters are computed is right only on its first call.
        """
        weights = np.split(self.in_proj_weight.numpy(), 3, axis=1)
        biases = np.split(self.in_proj_bias.numpy(), 3)
        self.in_projs = nn.LayerList()
        for weight, bias in zip(weights, biases, strict=True):
            layer = nn.Linear(*weight.shape)
            layer.weight.set_value(weight.copy())
            layer.bias.set_value(bias)
            self.in_projs.append(layer)
        del self.in_proj_weight, self.in_proj_bias

    def forward(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
        """`bias` is added to the scores [B, heads, queries, keys]."""
        if self.in_projs is None:
            weights = paddle.split(self.in_proj_weight, 3, axis=1)
            biases = paddle.split(self.in_proj_bias, 3)
        else:
            weights = [layer.weight for layer in self.in_projs]
            biases = [layer.bias for layer in self.in_projs]
        shape = [0, 0, self.heads, self.head_width]
        query = apply_linear(query, weights[0], biases[0]).reshape(shape)
        key = apply_linear(key, weights[1], biases[1]).reshape(shape)
        value = apply_linear(value, weights[2], biases[2]).reshape(shape)
        attended = attend(query, key, value, bias, self.dropout if self.training else 0.0)
        return self.out_proj(attended.flatten(2))


def dropout_layer(probability: float) -> nn.Layer:
    return nn.Dropout(probability) if probability else nn.Identity()


@register
class TransformerLayer(nn.Layer):
    """Self-attention and a feed-forward network. Decoders add cross-attention between them."""

    xavier_init = False

    def __init__(
        self,
        d_model: Count = 256,
        nhead: Count = 8,
        dim_feedforward: Count = 1024,
        dropout: Fraction = 0.0,
        activation: FeedForwardActivation = "relu",
        attn_dropout: Fraction | None = None,
        act_dropout: Fraction | None = None,
        normalize_before: bool = False,
    ) -> None:
        super().__init__()
        self.activation = activation
        self.normalize_before = normalize_before
        self.attn_dropout = dropout if attn_dropout is None else attn_dropout
        self.self_attn = MultiHeadAttention(d_model, nhead, self.attn_dropout)
        self.linear1 = linear(d_model, dim_feedforward, xavier=self.xavier_init)
        self.linear2 = linear(dim_feedforward, d_model, xavier=self.xavier_init)
        self.norm1, self.norm2 = LayerNorm(d_model), LayerNorm(d_model)
        self.dropout = dropout_layer(dropout)
        self.act_dropout = dropout_layer(dropout if act_dropout is None else act_dropout)

    @classmethod
    def from_config(cls, section: Mapping[str, Any], hidden_dim: int) -> dict[str, Any]:
        return {"d_model": hidden_dim}

    def forward(self, x: Tensor, position: Tensor, bias: Tensor | None = None) -> Tensor:
        return self.feed_forward(self.attend_to_self(x, position, bias), self.norm2)

    def attend_to_self(self, x: Tensor, position: Tensor, bias: Tensor | None) -> Tensor:
        y = self.pre_norm(x, self.norm1)
        query = y + cast_like(position, y)
        return self.add_residual(x, self.self_attn(query, query, y, bias), self.norm1)

    def feed_forward(self, x: Tensor, norm: nn.Layer) -> Tensor:
        hidden = ops.activate(self.linear1(self.pre_norm(x, norm)), self.activation)
        return self.add_residual(x, self.linear2(self.act_dropout(hidden)), norm)

    def pre_norm(self, x: Tensor, norm: nn.Layer) -> Tensor:
        return norm(x) if self.normalize_before else x

    def add_residual(self, x: Tensor, update: Tensor, norm: nn.Layer) -> Tensor:
        x = x + cast_like(self.dropout(update), x)
        return x if self.normalize_before else norm(x)


class Stack(nn.Layer):
    """A sequence of transformer layers, and an optional final normalisation."""

    def __init__(self, layers: Iterable[nn.Layer], norm: nn.Layer | None = None) -> None:
        super().__init__()
        self.layers = nn.LayerList(list(layers))
        self.norm = nn.Identity() if norm is None else norm

    def forward(self, x: Tensor, position: Tensor, bias: Tensor | None = None) -> Tensor:
        for layer in self.layers:
            x = layer(x, position, bias)
        return self.norm(x)


class XavierLayer(TransformerLayer):
    """A layer with Xavier initialisation, as in DETR and in RT-DETR's decoder."""

    xavier_init = True
