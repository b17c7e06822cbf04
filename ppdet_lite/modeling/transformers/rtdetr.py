"""The query selection and decoder of RT-DETR (Zhao et al., 2024) and its v2 (Lv et al., 2024)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn
from paddle.nn.initializer import Normal, XavierUniform
from paddle.regularizer import L2Decay

from ppdet_lite.batches import Images
from ppdet_lite.config import Between, Count, Fraction, NonNegative, NonNegativeInt, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.detector import from_input_shape
from ppdet_lite.modeling.layers.conv_norm import ConvNorm
from ppdet_lite.modeling.layers.init import per_class, prior_bias
from ppdet_lite.modeling.layers.precision import full_precision
from ppdet_lite.modeling.queries import (
    DecoderOutputs,
    GroundTruth,
    TransformerOutputs,
    batch_gather,
    top_k,
)
from ppdet_lite.modeling.transformers.deformable import DeformableAttention
from ppdet_lite.modeling.transformers.denoising import Denoising
from ppdet_lite.modeling.transformers.layers import (
    MLP,
    FeedForwardActivation,
    Stack,
    XavierLayer,
    linear,
    row_column_indices,
)

_FINEST_ANCHOR = 0.05
_SATURATED = 1e4  # a logit whose sigmoid is 1


class _DecoderLayer(XavierLayer):
    def __init__(self, cross_attn: DeformableAttention, width: int, *options: Any) -> None:
        super().__init__(width, *options)
        self.cross_attn = cross_attn
        self.norm3 = nn.LayerNorm(width)

    def decode(
        self, x: Tensor, position: Tensor, bias: Tensor | None, boxes: Tensor, memory: list[Tensor]
    ) -> Tensor:
        x = self.attend_to_self(x, position, bias)
        attended = self.cross_attn(x + position.astype(x.dtype), boxes, memory)
        return self.feed_forward(self.add_residual(x, attended, self.norm2), self.norm3)


@register
class RTDETRTransformer(nn.Layer):
    """The top-scoring encoder tokens become queries, and each decoder layer refines their boxes.

    Prediction stops after the layer `eval_idx`. `legacy_grid` divides x by a map's height and y by
    its width, as PaddleDetection does. On square images that makes no difference.
    """

    __shared__ = ("num_classes", "hidden_dim", "legacy_grid")
    from_config = from_input_shape(channels="backbone_feat_channels")
    _is_v2 = False

    def __init__(
        self,
        backbone_feat_channels: Sequence[Count] = (512, 1024, 2048),
        feat_strides: Sequence[Count] = (8, 16, 32),
        num_classes: Count = 80,
        hidden_dim: Count = 256,
        num_queries: Count = 300,
        num_levels: Count = 3,
        num_decoder_points: Count | Sequence[Count] = 4,
        cross_attn_sampling_method: Literal["default", "discrete"] = "default",
        nhead: Count = 8,
        num_decoder_layers: Count = 6,
        dim_feedforward: Count = 1024,
        dropout: Fraction = 0.0,
        activation: FeedForwardActivation = "relu",
        num_denoising: NonNegativeInt = 100,
        label_noise_ratio: Annotated[float, Between(0, 2)] = 0.5,
        box_noise_scale: NonNegative = 1.0,
        learnt_init_query: bool = True,
        query_pos_head_inv_sig: bool = False,
        position_embed_type: Literal["sine"] = "sine",
        eval_idx: int = -1,
        eps: Annotated[float, Between(0, _FINEST_ANCHOR)] = 0.01,
        legacy_grid: bool = True,
    ) -> None:
        super().__init__()
        if not -num_decoder_layers <= eval_idx < num_decoder_layers:
            raise ConfigError(
                f"eval_idx is {eval_idx}, but there are {num_decoder_layers} decoder layers, "
                "counted from 0. Use -1 for the last.",
                key="eval_idx",
            )
        self.num_classes, self.num_queries = num_classes, num_queries
        self.hidden_dim = width = hidden_dim
        self.eval_idx = eval_idx % num_decoder_layers
        self.eps, self.legacy_grid = eps, legacy_grid
        self.query_pos_head_inv_sig = query_pos_head_inv_sig
        self.input_proj = _projections(backbone_feat_channels, num_levels, width)

        def layer() -> _DecoderLayer:
            attention = DeformableAttention(
                width,
                nhead,
                _points_per_level(num_decoder_points, num_levels),
                discrete=cross_attn_sampling_method == "discrete",
                saves_scale=self._is_v2,
            )
            return _DecoderLayer(attention, width, nhead, dim_feedforward, dropout, activation)

        def score_head() -> nn.Layer:
            return per_class(linear(width, num_classes, bias=prior_bias(0.01)))

        def box_head() -> nn.Layer:
            return MLP(width, width, width, 4, zero_init_last=True)

        self.decoder = Stack(layer() for _ in range(num_decoder_layers))
        self.denoising = Denoising(num_classes, num_denoising, label_noise_ratio, box_noise_scale)
        self.denoising_class_embed = per_class(
            nn.Embedding(num_classes, width, weight_attr=Normal())
        )
        self.denoising_class_embed.weight.stop_gradient = not num_denoising
        self.tgt_embed = nn.Embedding(num_queries, width) if learnt_init_query else None
        self.query_pos_head = MLP(4, 2 * width, width, xavier=True)
        self.enc_output = nn.Sequential(linear(width, width, xavier=True), nn.LayerNorm(width))
        self.enc_score_head, self.enc_bbox_head = score_head(), box_head()
        self.dec_score_head = nn.LayerList([score_head() for _ in range(num_decoder_layers)])
        self.dec_bbox_head = nn.LayerList([box_head() for _ in range(num_decoder_layers)])
        _exempt_layer_norms_from_decay(self)

    def forward(
        self, levels: list[Tensor], images: Images, gt: GroundTruth | None
    ) -> TransformerOutputs:
        """With `gt`, the encoder's proposals are returned as an extra first layer."""
        memory = self._project_levels(levels)
        selected, boxes = self._select_queries(memory)
        queries = selected.detach()
        if self.tgt_embed is not None:
            learnt = self.tgt_embed.weight[: queries.shape[1]]
            queries = paddle.zeros_like(queries) + learnt.astype(queries.dtype)
        if gt is None:
            return TransformerOutputs(self._predict(queries, boxes, memory))
        logits = self.enc_score_head(selected).astype("float32")
        return self._train(queries, DecoderOutputs(boxes[None], logits[None]), memory, gt)

    def _project_levels(self, levels: list[Tensor]) -> list[Tensor]:
        """Each level as [B, H, W, C]."""
        projected: list[Tensor] = []
        for index, projection in enumerate(self.input_proj):
            source = projected[-1] if index > len(levels) else levels[min(index, len(levels) - 1)]
            projected.append(projection(source))
        return [level.transpose([0, 2, 3, 1]) for level in projected]

    def _select_queries(self, memory: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The features and boxes of the top tokens. Only these need boxes and gradients."""
        tokens = paddle.concat([level.flatten(1, 2) for level in memory], axis=1)
        with full_precision():
            anchors, valid = self._anchors(memory)
        valid = valid.astype(tokens.dtype)
        with paddle.no_grad():
            scores = self.enc_score_head(self.enc_output(tokens * valid)).max(axis=2)
            _, indices = top_k(scores, self.num_queries)
        selected = self.enc_output(batch_gather(tokens, indices) * _gather(valid, indices))
        return selected, _apply_deltas(_gather(anchors, indices), self.enc_bbox_head(selected))

    def _anchors(self, memory: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The logits of each token's anchor box [M, 4], and a mask [M, 1], 0 at the border."""
        levels = []
        for index, level in enumerate(memory):
            rows, columns = row_column_indices(level[:1, :, :, 0])
            height, width = rows[:, -1:], columns[:, :, -1:]
            x = (columns - 0.5) / (height if self.legacy_grid else width)
            y = (rows - 0.5) / (width if self.legacy_grid else height)
            size = paddle.ones_like(x) * (_FINEST_ANCHOR * 2**index)
            levels.append(paddle.stack([x, y, size, size], axis=3).reshape([-1, 4]))
        boxes = paddle.concat(levels)
        inside = (boxes > self.eps).astype("float32") * (boxes < 1 - self.eps).astype("float32")
        valid = inside.min(axis=1, keepdim=True)
        return _logit(boxes) * valid + (1 - valid) * _SATURATED, valid

    def _refine(
        self, index: int, x: Tensor, boxes: Tensor, memory: list[Tensor], bias: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """One decoder layer's features, and its deltas for the boxes' logits."""
        position = self.query_pos_head(_logit(boxes) if self.query_pos_head_inv_sig else boxes)
        x = self.decoder.layers[index].decode(x, position, bias, boxes, memory)
        return x, self.dec_bbox_head[index](x)

    def _predict(self, x: Tensor, boxes: Tensor, memory: list[Tensor]) -> DecoderOutputs:
        for index in range(self.eval_idx + 1):
            x, deltas = self._refine(index, x, boxes, memory, None)
            boxes = _apply_deltas(_logit(boxes), deltas)
        logits = self.dec_score_head[self.eval_idx](x).astype("float32")
        return DecoderOutputs(boxes.unsqueeze(0), logits.unsqueeze(0))

    def _train(
        self, x: Tensor, proposals: DecoderOutputs, memory: list[Tensor], gt: GroundTruth
    ) -> TransformerOutputs:
        boxes, queries = proposals.boxes[0].detach(), x.shape[1]
        if not self.denoising.copies:
            outputs = self._decode_all_layers(x, boxes, memory, None)
            return TransformerOutputs(_concat_layers(proposals, outputs))
        with full_precision():
            noisy = self.denoising(gt)
            copies = self.denoising_class_embed(noisy.labels).astype("float32")
            x = paddle.concat([(copies * noisy.valid.unsqueeze(2)).astype(x.dtype), x], axis=1)
            boxes = paddle.concat([noisy.boxes, boxes], axis=1)
        outputs = self._decode_all_layers(x, boxes, memory, noisy.attention_bias(queries))
        with full_precision():
            denoising, main = zip(*(part.split([-1, queries], 2) for part in outputs), strict=True)
        return TransformerOutputs(
            _concat_layers(proposals, DecoderOutputs(*main)),
            noisy.with_outputs(DecoderOutputs(*denoising)),
        )

    def _decode_all_layers(
        self, x: Tensor, boxes: Tensor, memory: list[Tensor], bias: Tensor | None
    ) -> DecoderOutputs:
        """A layer's box loss also trains the previous layer, but none before that."""
        all_boxes, all_logits, attached = [], [], boxes
        for index, score_head in enumerate(self.dec_score_head):
            x, deltas = self._refine(index, x, boxes, memory, bias)
            all_logits.append(score_head(x).astype("float32"))
            all_boxes.append(_apply_deltas(_logit(attached), deltas))
            attached = _apply_deltas(_logit(boxes), deltas)
            boxes = attached.detach()
        with full_precision():
            return DecoderOutputs(paddle.stack(all_boxes), paddle.stack(all_logits))


@register
class RTDETRTransformerv2(RTDETRTransformer):
    """Differs only in that its weights hold `num_points_scale`."""

    _is_v2 = True


def _projections(channels: Sequence[int], num_levels: int, width: int) -> nn.LayerList:
    """One projection for each input level, then strided ones that add the missing levels."""
    if num_levels < len(channels):
        raise ConfigError(
            f"num_levels is {num_levels}, but {len(channels)} levels come in. Increase it.",
            key="num_levels",
        )
    extra = [channels[-1], *[width] * num_levels][: num_levels - len(channels)]
    shapes = [(inputs, width, 1, 1) for inputs in channels] + [(n, width, 3, 2) for n in extra]
    return nn.LayerList(
        [ConvNorm(*shape, weight_attr=XavierUniform(), names=("conv", "norm")) for shape in shapes]
    )


def _points_per_level(points: int | Sequence[int], num_levels: int) -> Sequence[int]:
    if isinstance(points, int):
        return [points] * num_levels
    if len(points) != num_levels:
        raise ConfigError(
            f"num_decoder_points needs one number, or one for each of the {num_levels} levels.",
            key="num_decoder_points",
        )
    return points


def _exempt_layer_norms_from_decay(model: nn.Layer) -> None:
    for layer in model.sublayers():
        if isinstance(layer, nn.LayerNorm):
            for parameter in layer.parameters():
                parameter.regularizer = L2Decay(0.0)


def _gather(table: Tensor, indices: Tensor) -> Tensor:
    with full_precision():
        rows = paddle.gather(table, indices.flatten())
        return rows.reshape([-1, indices.shape[1], table.shape[1]])


def _logit(x: Tensor) -> Tensor:
    with full_precision():
        return paddle.log(x.clip(1e-5) / (1 - x).clip(1e-5))


def _apply_deltas(logits: Tensor, deltas: Tensor) -> Tensor:
    with full_precision():
        return F.sigmoid(logits + deltas.astype("float32"))


def _concat_layers(first: DecoderOutputs, rest: DecoderOutputs) -> DecoderOutputs:
    with full_precision():
        return DecoderOutputs(*(paddle.concat(pair) for pair in zip(first, rest, strict=True)))
