"""Non-maximum suppression."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

import paddle
from paddle import Tensor
from paddle.base.layer_helper import LayerHelper
from paddle.framework import in_dynamic_or_pir_mode

from ppdet_lite.batches import Candidates, Predictions
from ppdet_lite.config import Between, Fraction, register

_Limit = Annotated[int, Between(-1)]


@register
@dataclass(frozen=True)
class MultiClassNMS:
    """Greedy suppression within each class. A limit of -1 is no limit."""

    score_threshold: Fraction = 0.05
    nms_top_k: _Limit = -1
    keep_top_k: _Limit = 100
    nms_threshold: Fraction = 0.5
    normalized: bool = True  # false adds a pixel to each width and height
    nms_eta: Fraction = 1.0
    cpu: bool = False  # moves a GPU's boxes to the host first

    def __call__(self, candidates: Candidates) -> Predictions:
        scores = candidates.scores
        if 0 < self.keep_top_k < scores.shape[1]:
            scores = _only_contenders(scores, self.keep_top_k)
        return self.suppress(candidates.boxes, scores)

    @paddle.jit.not_to_static
    def suppress(
        self, boxes: Tensor, scores: Tensor, counts: Tensor | None = None, background: int = -1
    ) -> Predictions:
        """Takes the layout of `Candidates`, or a box for each class of each region.

        The second is `boxes` [R, classes, 4], `scores` [R, classes] and int32 regions an image
        in `counts`. The class `background` is left out.
        """
        settings: dict[str, Any] = {
            "score_threshold": self.score_threshold,
            "nms_top_k": self.nms_top_k,
            "keep_top_k": self.keep_top_k,
            "nms_threshold": self.nms_threshold,
            "normalized": self.normalized,
            "nms_eta": self.nms_eta,
            "background_label": background,
        }
        if in_dynamic_or_pir_mode():
            tensors: list[Any] = [boxes, scores, counts]
            if self.cpu and paddle.in_dynamic_mode():
                tensors = [None if tensor is None else tensor.cpu() for tensor in tensors]
            rows, _, kept = paddle._C_ops.multiclass_nms3(*tensors, *settings.values())
            return Predictions(rows, kept)
        helper = LayerHelper("multiclass_nms3")
        dtypes = {"Out": "float32", "Index": "int32", "NmsRoisNum": "int32"}
        outputs = {
            name: helper.create_variable_for_type_inference(dtype, stop_gradient=True)
            for name, dtype in dtypes.items()
        }
        inputs = {"BBoxes": boxes, "Scores": scores}
        if counts is not None:
            inputs["RoisNum"] = counts
        helper.append_op(type="multiclass_nms3", inputs=inputs, outputs=outputs, attrs=settings)
        return Predictions(outputs["Out"], outputs["NmsRoisNum"])


def _only_contenders(scores: Tensor, count: int) -> Tensor:
    """`scores` [B, classes, M], with zero for those that cannot be among the `count` best kept.

    Paddle suppresses every class in full before it chooses. But each class's best box survives, so
    the `count` best of those set a floor. Of equal scores, Paddle keeps the earlier class.
    """
    best = scores.max(axis=2)
    floor = paddle.topk(best, count, axis=1)[0][:, -1:]
    is_in_reach = (best == floor).astype("int32").cumsum(axis=1) <= count
    is_contender = paddle.logical_or(best > floor, is_in_reach).astype(scores.dtype)
    return scores * is_contender.unsqueeze(2) * (scores >= floor.unsqueeze(2)).astype(scores.dtype)
