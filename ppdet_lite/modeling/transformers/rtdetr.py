"""The query selection and decoder of RT-DETR (Zhao et al., 2024) and its v2 (Lv et al., 2024)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn
from paddle.nn.initializer import Normal, XavierUniform
from paddle.regularizer import L2Decay

from ppdet_lite.batches import Images
from ppdet_lite.config import Between, Count, Fraction, NonNegative, NonNegativeInt, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.detector import ShapeSpec
from ppdet_lite.modeling.layers import ConvNorm, full_precision, per_class, prior_bias
from ppdet_lite.modeling.queries import Answers, Decoded, Objects, best, pick
from ppdet_lite.modeling.transformers.deformable import DeformableAttention
from ppdet_lite.modeling.transformers.denoising import Denoising
from ppdet_lite.modeling.transformers.layers import (
    MLP,
    FeedForwardActivation,
    Stack,
    XavierLayer,
    cell_numbers,
    linear,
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
        seen = self.cross_attn(x + position.astype(x.dtype), boxes, memory)
        return self.feed_forward(self.leaving(x, seen, self.norm2), self.norm3)


@register
class RTDETRTransformer(nn.Layer):
    """The most confident cells become queries, whose boxes each layer refines.

    Prediction stops after the layer `eval_idx`. `legacy_grid` divides x by a map's height and y by
    its width, as PaddleDetection does; on square images that changes nothing.
    """

    __shared__ = ("num_classes", "hidden_dim", "legacy_grid")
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
                _points_of_each_level(num_decoder_points, num_levels),
                discrete=cross_attn_sampling_method == "discrete",
                saves_scale=self._is_v2,
            )
            return _DecoderLayer(attention, width, nhead, dim_feedforward, dropout, activation)

        def score_head() -> nn.Layer:
            return per_class(linear(width, num_classes, bias=prior_bias(0.01)))

        def box_head() -> nn.Layer:
            return MLP(width, width, width, 4, starts_at_zero=True)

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

    @classmethod
    def from_config(
        cls, section: Mapping[str, Any], input_shape: Sequence[ShapeSpec]
    ) -> dict[str, Any]:
        return {"backbone_feat_channels": [level.channels for level in input_shape]}

    def forward(self, levels: list[Tensor], images: Images, objects: Objects | None) -> Decoded:
        """With `objects`, the selected cells answer too, as if they were the first layer."""
        memory = self._memory(levels)
        selected, boxes = self._select(memory)
        queries = selected.detach()
        if self.tgt_embed is not None:
            learnt = self.tgt_embed.weight[: queries.shape[1]]
            queries = paddle.zeros_like(queries) + learnt.astype(queries.dtype)
        if objects is None:
            return Decoded(self._predict(queries, boxes, memory))
        first = Answers(boxes[None], self.enc_score_head(selected).astype("float32")[None])
        return self._train(queries, first, memory, objects)

    def _memory(self, levels: list[Tensor]) -> list[Tensor]:
        """Each level as [B, H, W, C]."""
        projected: list[Tensor] = []
        for index, projection in enumerate(self.input_proj):
            source = projected[-1] if index > len(levels) else levels[min(index, len(levels) - 1)]
            projected.append(projection(source))
        return [level.transpose([0, 2, 3, 1]) for level in projected]

    def _select(self, memory: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The features and boxes of the best cells. Only these few need boxes and gradients."""
        cells = paddle.concat([level.flatten(1, 2) for level in memory], axis=1)
        with full_precision():
            anchors, usable = self._anchors(memory)
        usable = usable.astype(cells.dtype)
        with paddle.no_grad():
            scores = self.enc_score_head(self.enc_output(cells * usable)).max(axis=2)
            _, places = best(scores, self.num_queries)
        selected = self.enc_output(pick(cells, places) * _rows(usable, places))
        return selected, _shifted(_rows(anchors, places), self.enc_bbox_head(selected))

    def _anchors(self, memory: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The logits of each cell's box [cells, 4], and 0 [cells, 1] for those at the very edge."""
        levels = []
        for index, level in enumerate(memory):
            rows, columns = cell_numbers(level[:1, :, :, 0])
            height, width = rows[:, -1:], columns[:, :, -1:]
            x = (columns - 0.5) / (height if self.legacy_grid else width)
            y = (rows - 0.5) / (width if self.legacy_grid else height)
            size = paddle.ones_like(x) * (_FINEST_ANCHOR * 2**index)
            levels.append(paddle.stack([x, y, size, size], axis=3).reshape([-1, 4]))
        boxes = paddle.concat(levels)
        inside = (boxes > self.eps).astype("float32") * (boxes < 1 - self.eps).astype("float32")
        usable = inside.min(axis=1, keepdim=True)
        return _logit(boxes) * usable + (1 - usable) * _SATURATED, usable

    def _refine(
        self, index: int, x: Tensor, boxes: Tensor, memory: list[Tensor], bias: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """One layer's features, and what it would add to the boxes' logits."""
        position = self.query_pos_head(_logit(boxes) if self.query_pos_head_inv_sig else boxes)
        x = self.decoder.layers[index].decode(x, position, bias, boxes, memory)
        return x, self.dec_bbox_head[index](x)

    def _predict(self, x: Tensor, boxes: Tensor, memory: list[Tensor]) -> Answers:
        for index in range(self.eval_idx + 1):
            x, shift = self._refine(index, x, boxes, memory, None)
            boxes = _shifted(_logit(boxes), shift)
        logits = self.dec_score_head[self.eval_idx](x).astype("float32")
        return Answers(boxes.unsqueeze(0), logits.unsqueeze(0))

    def _train(self, x: Tensor, first: Answers, memory: list[Tensor], objects: Objects) -> Decoded:
        boxes, queries = first.boxes[0].detach(), x.shape[1]
        if not self.denoising.copies:
            return Decoded(_joined(first, self._all_layers(x, boxes, memory, None)))
        with full_precision():
            noisy = self.denoising(objects)
            copies = self.denoising_class_embed(noisy.labels).astype("float32")
            x = paddle.concat([(copies * noisy.real.unsqueeze(2)).astype(x.dtype), x], axis=1)
            boxes = paddle.concat([noisy.boxes, boxes], axis=1)
        both = self._all_layers(x, boxes, memory, noisy.attention_bias(queries))
        with full_precision():
            denoised, found = zip(*(part.split([-1, queries], 2) for part in both), strict=True)
        return Decoded(_joined(first, Answers(*found)), noisy.answered(Answers(*denoised)))

    def _all_layers(
        self, x: Tensor, boxes: Tensor, memory: list[Tensor], bias: Tensor | None
    ) -> Answers:
        """A layer's box loss also reaches the layer before it, but no further."""
        all_boxes, all_logits, taught = [], [], boxes
        for index, score_head in enumerate(self.dec_score_head):
            x, shift = self._refine(index, x, boxes, memory, bias)
            all_logits.append(score_head(x).astype("float32"))
            all_boxes.append(_shifted(_logit(taught), shift))
            taught = _shifted(_logit(boxes), shift)
            boxes = taught.detach()
        with full_precision():
            return Answers(paddle.stack(all_boxes), paddle.stack(all_logits))


@register
class RTDETRTransformerv2(RTDETRTransformer):
    """The same, with one more tensor in its weights."""

    _is_v2 = True


def _projections(channels: Sequence[int], num_levels: int, width: int) -> nn.LayerList:
    """One for each given level, then strided ones that make the missing levels."""
    if num_levels < len(channels):
        raise ConfigError(
            f"num_levels is {num_levels}, but {len(channels)} levels come in. Raise it.",
            key="num_levels",
        )
    extra = [channels[-1], *[width] * num_levels][: num_levels - len(channels)]
    shapes = [(inputs, width, 1, 1) for inputs in channels] + [(n, width, 3, 2) for n in extra]
    return nn.LayerList(
        [ConvNorm(*shape, weight_attr=XavierUniform(), names=("conv", "norm")) for shape in shapes]
    )


def _points_of_each_level(points: int | Sequence[int], num_levels: int) -> Sequence[int]:
    if isinstance(points, int):
        return [points] * num_levels
    if len(points) != num_levels:
        raise ConfigError(
            f"num_decoder_points needs one number, or one for each of the {num_levels} levels.",
            key="num_decoder_points",
        )
    return points


def _exempt_layer_norms_from_decay(owner: nn.Layer) -> None:
    for layer in owner.sublayers():
        if isinstance(layer, nn.LayerNorm):
            for parameter in layer.parameters():
                parameter.regularizer = L2Decay(0.0)


def _rows(table: Tensor, places: Tensor) -> Tensor:
    with full_precision():
        return paddle.gather(table, places.flatten()).reshape([-1, places.shape[1], table.shape[1]])


def _logit(shares: Tensor) -> Tensor:
    with full_precision():
        return paddle.log(shares.clip(1e-5) / (1 - shares).clip(1e-5))


def _shifted(logits: Tensor, shift: Tensor) -> Tensor:
    with full_precision():
        return F.sigmoid(logits + shift.astype("float32"))


def _joined(first: Answers, later: Answers) -> Answers:
    with full_precision():
        return Answers(*(paddle.concat(pair) for pair in zip(first, later, strict=True)))
