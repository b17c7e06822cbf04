"""The decoder of RT-DETR (Zhao et al., 2024) and of its v2 (Lv et al., 2024)."""

from __future__ import annotations

from typing import Any

from paddle import Tensor, nn

from ppdet_lite.config import register
from ppdet_lite.modeling.queries import DecoderOutputs
from ppdet_lite.modeling.transformers.two_stage import (
    TwoStageTransformer,
    refine_box_logits,
    stack_layers,
)


@register
class RTDETRTransformer(TwoStageTransformer):
    """Each layer has a class head, and a box head whose outputs are added to the box logits."""

    def __init__(self, **inherited: Any) -> None:
        super().__init__(**inherited)
        self.enc_score_head, self.enc_bbox_head = self._new_score_head(), self._new_box_head()
        self.dec_score_head = nn.LayerList([self._new_score_head() for _ in self.decoder.layers])
        self.dec_bbox_head = nn.LayerList([self._new_box_head() for _ in self.decoder.layers])

    def _predict(self, x: Tensor, box_logits: Tensor, memory: list[Tensor]) -> DecoderOutputs:
        for index in range(self.eval_idx + 1):
            x = self._decode(index, x, box_logits, memory, None)
            box_logits = refine_box_logits(box_logits, self.dec_bbox_head[index](x))
        return stack_layers([box_logits], [self.dec_score_head[self.eval_idx](x)])

    def _decode_all_layers(
        self, x: Tensor, box_logits: Tensor, memory: list[Tensor], bias: Tensor | None
    ) -> DecoderOutputs:
        features, all_box_logits = self._refine(x, box_logits, memory, bias, self.dec_bbox_head)
        heads = zip(self.dec_score_head, features, strict=True)
        return stack_layers(all_box_logits, [head(x) for head, x in heads])


@register
class RTDETRTransformerv2(RTDETRTransformer):
    """Differs only in that its weights hold `num_points_scale`."""

    _saves_points_scale = True
