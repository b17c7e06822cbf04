"""DETR's encoder and decoder (Carion et al., 2020)."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import paddle
from paddle import Tensor, nn
from paddle.nn.initializer import Normal

from ppdet_lite.batches import Images
from ppdet_lite.config import Between, Count, Fraction, NonNegativeInt, register
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.detector import ShapeSpec
from ppdet_lite.modeling.layers.init import fan_in_uniform
from ppdet_lite.modeling.layers.precision import cast_like, full_precision
from ppdet_lite.modeling.ops.layer_norm import LayerNorm
from ppdet_lite.modeling.queries import GroundTruth, padded_size
from ppdet_lite.modeling.transformers.attention import attention_bias
from ppdet_lite.modeling.transformers.layers import (
    FeedForwardActivation,
    MultiHeadAttention,
    Stack,
    XavierLayer,
    as_tokens,
    frequencies,
    row_column_indices,
)


class _DecoderLayer(XavierLayer):
    def __init__(self, width: int, heads: int, *options: Any) -> None:
        super().__init__(width, heads, *options)
        self.cross_attn = MultiHeadAttention(width, heads, self.attn_dropout)
        self.norm3 = LayerNorm(width)

    def decode(
        self, x: Tensor, position: Tensor, keys: Tensor, memory: Tensor, padding: Tensor
    ) -> Tensor:
        x = self.attend_to_self(x, position, None)
        query = self.pre_norm(x, self.norm2) + cast_like(position, x)
        x = self.add_residual(x, self.cross_attn(query, keys, memory, padding), self.norm2)
        return self.feed_forward(x, self.norm3)


@register
class DETRTransformer(nn.Layer):
    """Attends to the coarsest feature map, masking its padding. Returns features [L, B, Q, C]."""

    __shared__ = ("hidden_dim",)

    def __init__(
        self,
        backbone_num_channels: Count = 2048,
        hidden_dim: Count = 256,
        num_queries: Count = 100,
        nhead: Count = 8,
        num_encoder_layers: NonNegativeInt = 6,
        num_decoder_layers: Count = 6,
        dim_feedforward: Count = 2048,
        activation: FeedForwardActivation = "relu",
        dropout: Fraction = 0.1,
        attn_dropout: Fraction | None = None,
        act_dropout: Fraction | None = None,
        normalize_before: bool = False,
        return_intermediate_dec: bool = True,
        position_embed_type: Literal["sine"] = "sine",
        pe_temperature: Annotated[float, Between(1)] = 10000,
        pe_offset: float = 0.0,
    ) -> None:
        super().__init__()
        self.hidden_dim = hidden_dim
        self.return_intermediate_dec = return_intermediate_dec
        self.pe_temperature, self.pe_offset = pe_temperature, pe_offset
        options = (hidden_dim, nhead, dim_feedforward, dropout, activation, attn_dropout,
                   act_dropout, normalize_before)  # fmt: skip
        self.encoder = Stack(
            (XavierLayer(*options) for _ in range(num_encoder_layers)),
            LayerNorm(hidden_dim) if normalize_before else None,
        )
        self.decoder = Stack(
            (_DecoderLayer(*options) for _ in range(num_decoder_layers)), LayerNorm(hidden_dim)
        )
        init = fan_in_uniform(backbone_num_channels)
        self.input_proj = ops.Conv2D(
            backbone_num_channels, hidden_dim, 1, weight_attr=init, bias_attr=init
        )
        self.query_pos_embed = nn.Embedding(num_queries, hidden_dim, weight_attr=Normal())

    @classmethod
    def from_config(
        cls, section: Mapping[str, Any], input_shape: Sequence[ShapeSpec]
    ) -> dict[str, Any]:
        return {"backbone_num_channels": input_shape[-1].channels}

    def forward(self, levels: list[Tensor], images: Images, gt: GroundTruth | None) -> Tensor:
        feature = self.input_proj(levels[-1])
        with full_precision():
            valid = _valid_mask(feature, images)
            embedding = self._position_embedding(valid)
            padding = attention_bias(valid).flatten(1).unsqueeze([1, 2])
        memory = self.encoder(as_tokens(feature), embedding, padding)
        keys = memory + cast_like(embedding, memory)

        position = cast_like(self.query_pos_embed.weight, memory)
        x = paddle.zeros_like(memory[:, :1]).tile([1, position.shape[0], 1])
        layer_outputs = []
        for layer in self.decoder.layers:
            x = layer.decode(x, position, keys, memory, padding)
            layer_outputs.append(x)
        returns_all = gt is not None and self.return_intermediate_dec
        return self.decoder.norm(paddle.stack(layer_outputs if returns_all else [x]))

    def _position_embedding(self, valid: Tensor) -> Tensor:
        """[B, H * W, C]: interleaved sines and cosines of the normalised y, then of x."""
        rows, columns = valid.cumsum(1), valid.cumsum(2)
        y = (rows + self.pe_offset) / rows[:, -1:].clip(1)
        x = (columns + self.pe_offset) / columns[:, :, -1:].clip(1)
        phases = paddle.stack([y.flatten(1), x.flatten(1)], axis=2).unsqueeze(3) * (2 * math.pi)
        angles = phases * frequencies(self.hidden_dim // 4, self.pe_temperature)
        return paddle.stack([angles.sin(), angles.cos()], axis=4).flatten(2)


def _valid_mask(feature: Tensor, images: Images) -> Tensor:
    """[B, H, W]: 1 at each position whose top left input pixel is not padding."""
    rows, columns = row_column_indices(feature.shape[2], feature.shape[3])
    padded = padded_size(images)
    sizes = images.im_shape.unsqueeze([2, 3])
    valid_rows = (rows - 1) * padded[0] < sizes[:, 0] * rows[:, -1:]
    valid_columns = (columns - 1) * padded[1] < sizes[:, 1] * columns[:, :, -1:]
    return valid_rows.astype("float32") * valid_columns.astype("float32")
