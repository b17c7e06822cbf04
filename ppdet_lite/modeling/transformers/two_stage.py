"""Query selection, denoising and the decoder layers, which RT-DETR and its successors share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, ClassVar, Literal

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn
from paddle.nn.initializer import Normal, XavierUniform
from paddle.regularizer import L2Decay

from ppdet_lite.batches import Images
from ppdet_lite.config import Between, Count, Fraction, NonNegative, NonNegativeInt
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.detector import from_input_shape
from ppdet_lite.modeling.layers.conv_norm import ConvNorm
from ppdet_lite.modeling.layers.init import per_class, prior_bias
from ppdet_lite.modeling.layers.precision import cast_like, full_precision, to_float32
from ppdet_lite.modeling.ops.layer_norm import LayerNorm
from ppdet_lite.modeling.ops.layout import channels_last
from ppdet_lite.modeling.queries import DecoderOutputs, GroundTruth, TransformerOutputs
from ppdet_lite.modeling.tensors import batch_gather, device_cache, topk_at_most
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
from ppdet_lite.transforms.reading import warn_once

_FINEST_ANCHOR = 0.05
_SATURATED = 1e4  # a logit whose sigmoid is 1
_MIN_COORDINATE = 1e-5
_MAX_LOGIT = -math.log(_MIN_COORDINATE)


class DecoderLayer(XavierLayer):
    """Self-attention, deformable attention to the encoder's maps, and a feed-forward network."""

    projects_samples: ClassVar[bool] = True

    def __init__(self, cross_attn: DeformableAttention, width: int, *options: Any) -> None:
        super().__init__(width, *options)
        self.cross_attn = cross_attn
        self.norm3 = LayerNorm(width)

    def decode(
        self, x: Tensor, position: Tensor, bias: Tensor | None, boxes: Tensor, memory: list[Tensor]
    ) -> Tensor:
        x = self.attend_to_self(x, position, bias)
        attended = self.cross_attn(x + cast_like(position, x), boxes, memory)
        return self.feed_forward(self._merge(x, attended), self.norm3)

    def _merge(self, x: Tensor, attended: Tensor) -> Tensor:
        return self.add_residual(x, attended, self.norm2)


class TwoStageTransformer(nn.Layer):
    """The top-scoring encoder tokens become queries, and each decoder layer refines their boxes.

    A subclass adds the heads. Box logits are the inverse sigmoids of normalised cx, cy, w and h.

    Prediction stops after the layer `eval_idx`. `legacy_grid` divides x by a map's height and y by
    its width, as PaddleDetection does. On square images that makes no difference.
    """

    __shared__: tuple[str, ...] = ("num_classes", "hidden_dim", "legacy_grid")
    from_config = from_input_shape(channels="backbone_feat_channels")
    _layer_type = DecoderLayer
    _saves_points_scale = False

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

        def layer() -> DecoderLayer:
            attention = DeformableAttention(
                width,
                nhead,
                _points_per_level(num_decoder_points, num_levels),
                discrete=cross_attn_sampling_method == "discrete",
                saves_scale=self._saves_points_scale,
                projects=self._layer_type.projects_samples,
            )
            return self._layer_type(attention, width, nhead, dim_feedforward, dropout, activation)

        self.decoder = Stack(layer() for _ in range(num_decoder_layers))
        self.denoising = Denoising(num_classes, num_denoising, label_noise_ratio, box_noise_scale)
        self.denoising_class_embed = per_class(
            nn.Embedding(num_classes, width, weight_attr=Normal())
        )
        self.denoising_class_embed.weight.stop_gradient = not num_denoising
        self.tgt_embed = nn.Embedding(num_queries, width) if learnt_init_query else None
        self.query_pos_head = MLP(4, 2 * width, width, xavier=True)
        self.enc_output = nn.Sequential(linear(width, width, xavier=True), LayerNorm(width))
        exempt_layer_norms_from_decay(self)

    def forward(
        self, levels: list[Tensor], images: Images, gt: GroundTruth | None
    ) -> TransformerOutputs:
        """With `gt`, the encoder's proposals are returned as an extra first layer."""
        memory = self._project_levels(levels)
        selected, box_logits = self._select_queries(memory)
        queries = self._first_queries(selected)
        if gt is None:
            return TransformerOutputs(self._predict(queries, box_logits, memory))
        outputs = self._train(queries, box_logits.detach(), memory, gt)
        proposals = stack_layers([box_logits], [self._proposal_heads()[0](selected)])
        return outputs._replace(main=outputs.main.after(proposals))

    def _proposal_heads(self) -> tuple[nn.Layer, nn.Layer]:
        """The heads that give the encoder's tokens their class logits and their box deltas."""
        return self.enc_score_head, self.enc_bbox_head

    def _predict(self, x: Tensor, box_logits: Tensor, memory: list[Tensor]) -> DecoderOutputs:
        """The outputs of the layer `eval_idx`."""
        raise NotImplementedError

    def _decode_all_layers(
        self, x: Tensor, box_logits: Tensor, memory: list[Tensor], bias: Tensor | None
    ) -> DecoderOutputs:
        raise NotImplementedError

    def _new_score_head(self) -> nn.Layer:
        return per_class(linear(self.hidden_dim, self.num_classes, bias=prior_bias(0.01)))

    def _new_box_head(self, outputs: int = 4) -> nn.Layer:
        return MLP(*[self.hidden_dim] * 3, outputs, zero_init_last=True)

    def _project_levels(self, levels: list[Tensor]) -> list[Tensor]:
        """Each level as [B, H, W, C]."""
        projected: list[Tensor] = []
        for index, projection in enumerate(self.input_proj):
            source = projected[-1] if index > len(levels) else levels[min(index, len(levels) - 1)]
            projected.append(projection(source))
        return [channels_last(level) for level in projected]

    def _select_queries(self, memory: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The features and box logits of the top tokens. Only these need boxes and gradients."""
        tokens = paddle.concat([level.flatten(1, 2) for level in memory], axis=1)
        sizes = tuple([(level.shape[1], level.shape[2]) for level in memory])
        anchors, valid = _anchors(sizes, self.eps, self.legacy_grid)
        valid = cast_like(valid, tokens)
        score_head, box_head = self._proposal_heads()
        with paddle.no_grad():
            scores = score_head(self.enc_output(tokens * valid)).max(axis=2)
            _, indices = topk_at_most(scores, self.num_queries)
        selected = self.enc_output(batch_gather(tokens, indices) * _gather(valid, indices))
        return selected, refine_box_logits(_gather(anchors, indices), box_head(selected))

    def _first_queries(self, selected: Tensor) -> Tensor:
        if self.tgt_embed is None:
            return selected.detach()
        learnt = self.tgt_embed.weight[: selected.shape[1]]
        return paddle.zeros_like(selected) + cast_like(learnt, selected)

    def _decode(
        self, index: int, x: Tensor, box_logits: Tensor, memory: list[Tensor], bias: Tensor | None
    ) -> Tensor:
        """The queries after one decoder layer."""
        with full_precision():
            boxes = F.sigmoid(box_logits)
        position = self.query_pos_head(box_logits if self.query_pos_head_inv_sig else boxes)
        return self.decoder.layers[index].decode(x, position, bias, boxes, memory)

    def _refine(
        self,
        x: Tensor,
        box_logits: Tensor,
        memory: list[Tensor],
        bias: Tensor | None,
        box_heads: Iterable[nn.Layer],
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Each layer's queries and box logits. A box loss reaches back by one layer only."""
        features, all_box_logits = [], []
        for index, box_head in enumerate(box_heads):
            detached = box_logits.detach()
            x = self._decode(index, x, detached, memory, bias)
            deltas = box_head(x)
            features.append(x)
            all_box_logits.append(refine_box_logits(box_logits, deltas))
            box_logits = refine_box_logits(detached, deltas)
        return features, all_box_logits

    def _train(
        self, x: Tensor, box_logits: Tensor, memory: list[Tensor], gt: GroundTruth
    ) -> TransformerOutputs:
        if not self.denoising.copies:
            return TransformerOutputs(self._decode_all_layers(x, box_logits, memory, None))
        queries = x.shape[1]
        with full_precision():
            noisy = self.denoising(gt, queries)
            copies = to_float32(self.denoising_class_embed(noisy.labels)) * noisy.valid
            x = paddle.concat([cast_like(copies, x), x], axis=1)
            box_logits = paddle.concat([logit(noisy.boxes), box_logits], axis=1)
        outputs = self._decode_all_layers(x, box_logits, memory, noisy.bias)
        denoising, main = outputs.split_last(queries)
        return TransformerOutputs(main, noisy.with_outputs(denoising))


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


def exempt_layer_norms_from_decay(model: nn.Layer) -> None:
    for layer in model.sublayers():
        if isinstance(layer, nn.LayerNorm):
            for parameter in layer.parameters():
                parameter.regularizer = L2Decay(0.0)


@device_cache(maxsize=32)
def _anchors(
    sizes: Sequence[tuple[int, int]], eps: float, legacy_grid: bool
) -> tuple[Tensor, Tensor]:
    """The logits of each token's anchor box [M, 4], and a mask [M, 1], 0 at the border."""
    if legacy_grid and paddle.in_dynamic_mode() and sizes[0][0] != sizes[0][1]:
        warn_once(
            "PaddleDetection's RT-DETR has no anchors in part of an image that is not square. "
            "Unless your weights were trained so, set 'legacy_grid: false'."
        )
    levels = []
    for index, size in enumerate(sizes):
        rows, columns = row_column_indices(*size)
        height, width = rows[:, -1:], columns[:, :, -1:]
        x = (columns - 0.5) / (height if legacy_grid else width)
        y = (rows - 0.5) / (width if legacy_grid else height)
        side = paddle.ones_like(x) * (_FINEST_ANCHOR * 2**index)
        levels.append(paddle.stack([x, y, side, side], axis=3).reshape([-1, 4]))
    boxes = paddle.concat(levels)
    inside = (boxes > eps).astype("float32") * (boxes < 1 - eps).astype("float32")
    valid = inside.min(axis=1, keepdim=True)
    return logit(boxes) * valid + (1 - valid) * _SATURATED, valid


def _gather(table: Tensor, indices: Tensor) -> Tensor:
    with full_precision():
        rows = paddle.gather(table, indices.flatten())
        return rows.reshape([-1, indices.shape[1], table.shape[1]])


def logit(x: Tensor) -> Tensor:
    return paddle.log(x.clip(_MIN_COORDINATE) / (1 - x).clip(_MIN_COORDINATE))


def refine_box_logits(box_logits: Tensor, deltas: Tensor) -> Tensor:
    with full_precision():
        return (box_logits + to_float32(deltas)).clip(-_MAX_LOGIT, _MAX_LOGIT)


def stack_layers(box_logits: list[Tensor], class_logits: list[Tensor]) -> DecoderOutputs:
    logits = to_float32(paddle.stack(class_logits))
    with full_precision():
        return DecoderOutputs(F.sigmoid(paddle.stack(box_logits)), logits)
