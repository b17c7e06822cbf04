"""D-FINE's decoder (Peng et al., 2025), which refines a distribution for each edge of a box."""

from __future__ import annotations

from typing import Annotated, Any

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn

from ppdet_lite.config import Between, Positive, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.layers.precision import cast_like, full_precision, to_float32
from ppdet_lite.modeling.queries import DecoderOutputs, GroundTruth, TransformerOutputs
from ppdet_lite.modeling.tensors import topk
from ppdet_lite.modeling.transformers.deformable import DeformableAttention
from ppdet_lite.modeling.transformers.layers import MLP, zero_linear
from ppdet_lite.modeling.transformers.two_stage import (
    DecoderLayer,
    TwoStageTransformer,
    refine_box_logits,
    stack_layers,
)
from ppdet_lite.structures.edge_bins import edge_bins

_MAX_POSITION = 10.0
_TOP_BINS, _QUALITY_WIDTH = 4, 64


class _GatedLayer(DecoderLayer):
    """Learnt gates weigh a query and what it has sampled, in place of their plain sum."""

    projects_samples = False

    def __init__(self, cross_attn: DeformableAttention, width: int, *options: Any) -> None:
        super().__init__(cross_attn, width, *options)
        self.gate = zero_linear(2 * width, 2 * width)

    def _merge(self, x: Tensor, attended: Tensor) -> Tensor:
        both = paddle.concat([x, cast_like(self.dropout(attended), x)], axis=2)
        kept, added = paddle.split(both * cast_like(F.sigmoid(self.gate(both)), both), 2, axis=2)
        return self.norm2(kept + added)


@register
class DFINETransformer(TwoStageTransformer):
    """The first layer gives a plain box. Every layer then adds to the logits of its edges' offsets.

    An edge has `reg_max` + 1 bins. A greater `reg_scale` packs them closer around an offset of 0.
    Weights files hold their own bins. The sharpness of the distributions adjusts the score.
    """

    _layer_type = _GatedLayer
    _saves_points_scale = True

    def __init__(
        self,
        reg_max: Annotated[int, Between(4)] = 32,
        reg_scale: Positive = 4.0,
        learnt_init_query: bool = False,
        **inherited: Any,
    ) -> None:
        super().__init__(learnt_init_query=learnt_init_query, **inherited)
        if reg_max % 2:
            raise ConfigError(f"reg_max is {reg_max}, and must be even.", key="reg_max")
        self.register_buffer("bins", paddle.to_tensor(edge_bins(reg_max, reg_scale)))
        for index, projection in enumerate(self.input_proj):
            if projection.conv.weight.shape[1:] == [self.hidden_dim, 1, 1]:
                self.input_proj[index] = nn.Identity()
        layers = self.decoder.layers
        self.enc_score_head, self.enc_bbox_head = self._new_score_head(), self._new_box_head()
        self.pre_bbox_head = self._new_box_head()
        self.dec_score_head = nn.LayerList([self._new_score_head() for _ in layers])
        self.dec_bbox_head = nn.LayerList([self._new_box_head(4 * (reg_max + 1)) for _ in layers])
        self.quality_head = nn.LayerList(
            MLP(4 * (_TOP_BINS + 1), _QUALITY_WIDTH, 1, zero_init_last=True) for _ in layers
        )

    def _train(
        self, x: Tensor, box_logits: Tensor, memory: list[Tensor], gt: GroundTruth
    ) -> TransformerOutputs:
        """The plain boxes are returned as an extra layer, before the others."""
        outputs = super()._train(x, box_logits, memory, gt)
        return outputs._replace(bins=to_float32(self.bins))

    def _predict(self, x: Tensor, box_logits: Tensor, memory: list[Tensor]) -> DecoderOutputs:
        _, layers = self._run_layers(self.eval_idx + 1, x, box_logits, memory, None)
        x, boxes, _, probabilities = layers[-1]
        logits = self._class_logits(self.eval_idx, x, probabilities)
        return DecoderOutputs(boxes.unsqueeze(0), logits.unsqueeze(0))

    def _decode_all_layers(
        self, x: Tensor, box_logits: Tensor, memory: list[Tensor], bias: Tensor | None
    ) -> DecoderOutputs:
        plain, layers = self._run_layers(len(self.decoder.layers), x, box_logits, memory, bias)
        features, boxes, edge_logits, probabilities = zip(*layers, strict=True)
        logits = list(map(self._class_logits, range(len(layers)), features, probabilities))
        first = stack_layers([plain], [self.dec_score_head[0](features[0])])
        with full_precision():
            return DecoderOutputs(*map(paddle.stack, (boxes, logits, edge_logits))).after(first)

    def _run_layers(
        self, count: int, x: Tensor, box_logits: Tensor, memory: list[Tensor], bias: Tensor | None
    ) -> tuple[Tensor, list[tuple[Tensor, Tensor, Tensor, Tensor]]]:
        """The plain boxes' logits; each layer's queries, boxes, edge logits and their softmax."""
        with full_precision():
            boxes = F.sigmoid(box_logits)
        layers: list[tuple[Tensor, Tensor, Tensor, Tensor]] = []
        for index in range(count):
            position = self.query_pos_head(boxes).clip(-_MAX_POSITION, _MAX_POSITION)
            before, x = x, self.decoder.layers[index].decode(x, position, bias, boxes, memory)
            if index == 0:
                box_logits = refine_box_logits(box_logits, self.pre_bbox_head(x))
            change = self.dec_bbox_head[index](x + cast_like(before.detach(), x) if index else x)
            with full_precision():
                change = to_float32(change).reshape([0, 0, 4, self.bins.shape[0]])
                edge_logits = layers[-1][2] + change if index else change
                probabilities = F.softmax(edge_logits)
                offsets = (probabilities * to_float32(self.bins)).sum(3)
                boxes = _move_edges(F.sigmoid(box_logits.detach()), offsets)
            layers.append((x, boxes, edge_logits, probabilities))
            boxes = boxes.detach()
        return box_logits, layers

    def _class_logits(self, index: int, x: Tensor, probabilities: Tensor) -> Tensor:
        with full_precision():
            top, _ = topk(probabilities, _TOP_BINS)
            peaks = paddle.concat([top, top.mean(3, keepdim=True)], axis=3).flatten(2)
        logits, quality = self.dec_score_head[index](x), self.quality_head[index](peaks)
        with full_precision():
            return to_float32(logits) + to_float32(quality)


def _move_edges(boxes: Tensor, offsets: Tensor) -> Tensor:
    """Move the left, top, right and bottom edges outwards, by fractions of the boxes' size."""
    center, size = paddle.split(boxes, 2, axis=2)
    before, after = paddle.split(offsets, 2, axis=2)
    return paddle.concat([center + (after - before) * size * 0.5, (1 + before + after) * size], 2)
