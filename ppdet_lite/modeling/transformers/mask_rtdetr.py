"""Mask RT-DETR's decoder, which gives each query a mask as Mask DINO does (Li et al., 2023)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

import paddle
from paddle import Tensor, nn

from ppdet_lite.batches import Images
from ppdet_lite.config import Between, Count, NonNegative, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.boxes import xyxy_to_cxcywh
from ppdet_lite.modeling.detector import ShapeSpec
from ppdet_lite.modeling.layers.precision import full_precision, to_float32
from ppdet_lite.modeling.ops.layer_norm import LayerNorm
from ppdet_lite.modeling.queries import DecoderOutputs, GroundTruth, TransformerOutputs
from ppdet_lite.modeling.transformers.layers import MLP
from ppdet_lite.modeling.transformers.two_stage import (
    TwoStageTransformer,
    exempt_layer_norms_from_decay,
    logit,
    refine_box_logits,
    stack_layers,
)


@register
class MaskRTDETR(TwoStageTransformer):
    """A query's mask is a weighted sum of the neck's prototypes. All layers share their heads.

    With `mask_enhanced`, a query starts from the box around its first mask.
    """

    __shared__ = (*TwoStageTransformer.__shared__, "num_prototypes")

    def __init__(
        self,
        num_prototypes: Count = 32,
        mask_enhanced: bool = True,
        label_noise_ratio: Annotated[float, Between(0, 2)] = 0.4,
        box_noise_scale: NonNegative = 0.4,
        learnt_init_query: bool = False,
        **inherited: Any,
    ) -> None:
        super().__init__(
            label_noise_ratio=label_noise_ratio,
            box_noise_scale=box_noise_scale,
            learnt_init_query=learnt_init_query,
            **inherited,
        )
        self.mask_enhanced = mask_enhanced
        self.denoising = replace(self.denoising, is_contrastive=False)
        self.dec_norm = LayerNorm(self.hidden_dim)
        self.score_head, self.bbox_head = self._new_score_head(), self._new_box_head()
        self.mask_query_head = MLP(*[self.hidden_dim] * 3, num_prototypes)
        exempt_layer_norms_from_decay(self)

    @classmethod
    def from_config(
        cls, section: Mapping[str, Any], input_shape: Sequence[ShapeSpec]
    ) -> dict[str, Any]:
        *levels, prototypes = input_shape
        if prototypes.stride != 4:
            raise ConfigError("MaskRTDETR needs mask prototypes. Set 'neck: MaskHybridEncoder'.")
        channels = [level.channels for level in levels]
        return {"backbone_feat_channels": channels, "num_prototypes": prototypes.channels}

    def forward(
        self, levels: list[Tensor], images: Images, gt: GroundTruth | None
    ) -> TransformerOutputs:
        """With `gt`, the encoder's proposals are returned as an extra first layer."""
        memory, prototypes = self._project_levels(levels[:-1]), to_float32(levels[-1])
        selected, box_logits = self._select_queries(memory)
        proposals, queries = self._outputs([selected], [box_logits]), self._first_queries(selected)
        if self.mask_enhanced:
            assert proposals.mask_coefficients is not None
            with paddle.no_grad(), full_precision():
                masks = paddle.matmul(proposals.mask_coefficients[0], prototypes.flatten(2))
                masks = masks.reshape([0, 0, prototypes.shape[2], prototypes.shape[3]])
                box_logits = logit(_boxes_around(masks))
        if gt is None:
            main = self._predict(queries, box_logits, memory)
            return TransformerOutputs(main, prototypes=prototypes)
        outputs = self._train(queries, box_logits.detach(), memory, gt)
        return outputs._replace(main=outputs.main.after(proposals), prototypes=prototypes)

    def _proposal_heads(self) -> tuple[nn.Layer, nn.Layer]:
        return self.score_head, self.bbox_head

    def _predict(self, x: Tensor, box_logits: Tensor, memory: list[Tensor]) -> DecoderOutputs:
        for index in range(self.eval_idx + 1):
            x = self._decode(index, x, box_logits, memory, None)
            box_logits = refine_box_logits(box_logits, self.bbox_head(x))
        return self._outputs([x], [box_logits])

    def _decode_all_layers(
        self, x: Tensor, box_logits: Tensor, memory: list[Tensor], bias: Tensor | None
    ) -> DecoderOutputs:
        """With denoising, the queries are also scored as they enter the decoder."""
        heads = [self.bbox_head for _ in self.decoder.layers]
        features, all_box_logits = self._refine(x, box_logits, memory, bias, heads)
        if self.denoising.copies:
            features, all_box_logits = [x, *features], [box_logits, *all_box_logits]
        return self._outputs(features, all_box_logits)

    def _outputs(self, features: list[Tensor], box_logits: list[Tensor]) -> DecoderOutputs:
        features = [self.dec_norm(x) for x in features]
        outputs = stack_layers(box_logits, [self.score_head(x) for x in features])
        weights = to_float32(paddle.stack([self.mask_query_head(x) for x in features]))
        return DecoderOutputs(outputs.boxes, outputs.logits, mask_coefficients=weights)


def _boxes_around(masks: Tensor) -> Tensor:
    """[B, Q, 4] from logits [B, Q, h, w]. An empty mask has a box of zeros."""
    (left, right), (top, bottom) = _extent(masks.max(axis=2)), _extent(masks.max(axis=3))
    return xyxy_to_cxcywh(paddle.stack([left, top, right, bottom], axis=2))


def _extent(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Where the positive ones of `logits` [B, Q, n] start and end, as fractions of n."""
    is_set, ends = (logits > 0).astype("float32"), paddle.ones_like(logits).cumsum(2)
    count = ends[:, :, -1:]
    start = is_set.max(axis=2) - (is_set * (count + 1 - ends) / count).max(axis=2)
    return start, (is_set * ends / count).max(axis=2)
