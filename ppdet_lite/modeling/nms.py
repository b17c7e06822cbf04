"""Non-maximum suppression, and the config section that pairs it with a box decoder."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

import paddle
from paddle import Tensor

from ppdet_lite import paddle_api
from ppdet_lite.batches import Candidates, Predictions
from ppdet_lite.config import Between, Count, Fraction, component, register
from ppdet_lite.modeling.ops.boxes import has_nms_kernel, nms
from ppdet_lite.modeling.tensors import topk

Limit = Annotated[int, Between(-1)]
# The float32 just below 1 makes a GPU compute on the host. It lowers the IoU threshold by 6e-8 for
# each kept box, and unlike RoI counts it leaves a graph that OpenVINO can read.
_HOST_ETA = 1 - 2**-24
_OPERATOR_ATTRIBUTES = (  # in the operator's order
    "score_threshold", "nms_top_k", "keep_top_k", "nms_threshold", "normalized", "nms_eta",
)  # fmt: skip


@register
@dataclass(frozen=True)
class MultiClassNMS:
    """Greedy NMS within each class. A limit of -1 means no limit."""

    score_threshold: Fraction = 0.05
    nms_top_k: Limit = -1
    keep_top_k: Limit = 100
    nms_threshold: Fraction = 0.5
    normalized: bool = True  # false adds a pixel to each width and height
    nms_eta: Fraction = 1.0
    cpu: bool = False  # on a GPU, compute on the host

    def __call__(self, candidates: Candidates) -> Predictions:
        return self.with_indices(candidates)[0]

    def with_indices(self, candidates: Candidates) -> tuple[Predictions, Tensor]:
        """Also each kept box's flat index into [B, M], for `gather_kept`."""
        boxes, scores = candidates.boxes, candidates.scores
        if paddle.in_dynamic_mode() and has_nms_kernel(boxes, scores):
            settings = [getattr(self, name) for name in _OPERATOR_ATTRIBUTES]
            rows, indices, counts = nms(boxes, scores, *settings)
            return Predictions(rows, counts), indices
        if 0 < self.keep_top_k < scores.shape[1]:
            scores = _zero_unreachable_scores(scores, self.keep_top_k)
        return self._run_operator(boxes, scores, None)

    def suppress(self, boxes: Tensor, scores: Tensor, counts: Tensor | None = None) -> Predictions:
        """Run NMS on inputs in the layout of `Candidates`, or on per-class boxes of RoIs.

        The latter are `boxes` [R, classes, 4], `scores` [R, classes], and each image's number of
        RoIs in `counts` (int32).
        """
        return self._run_operator(boxes, scores, counts)[0]

    @paddle.jit.not_to_static
    def _run_operator(
        self, boxes: Tensor, scores: Tensor, counts: Tensor | None
    ) -> tuple[Predictions, Tensor]:
        settings = {name: getattr(self, name) for name in _OPERATOR_ATTRIBUTES}
        settings["background_label"] = -1
        if counts is None and self.nms_top_k >= 0 and self.nms_eta == 1:  # or the host computes
            # The GPU's and TensorRT's kernels need keep_top_k <= nms_top_k <= boxes.
            if scores.shape[2] > 0:  # not in a graph with a dynamic image size
                settings["nms_top_k"] = min(self.nms_top_k, scores.shape[2])
            if not 0 < self.keep_top_k <= settings["nms_top_k"]:
                counts = paddle.zeros([1], "int32")  # rules out both, and is not read
            elif self.cpu or self._may_keep_nothing(scores):
                settings["nms_eta"] = _HOST_ETA
        rows, indices, kept = paddle_api.multiclass_nms(boxes, scores, counts, settings)
        return Predictions(rows, kept), indices

    def _may_keep_nothing(self, scores: Tensor) -> bool:
        """Then the GPU's kernel launches no block, which is a CUDA error."""
        return not (paddle.in_dynamic_mode() and scores.max() > self.score_threshold)


@register
@dataclass(frozen=True)
class BBoxPostProcess:
    """A family's box decoder and its NMS. The detector calls the two in turn."""

    __shared__ = ("num_classes",)
    __inject__ = ("decode", "nms")

    decode: Any
    nms: MultiClassNMS = component("MultiClassNMS")
    num_classes: Count = 80


def gather_kept(values: Tensor, indices: Tensor) -> Tensor:
    """From `values` [B, M, ...], those of the boxes that NMS kept: [N, ...]."""
    return paddle.gather(values.flatten(0, 1), padded_indices(indices))[:-1]


def padded_indices(indices: Tensor) -> Tensor:
    """NMS's indices as int64 [N + 1], ending in a 0. A GPU's kernels refuse to work on no rows."""
    padding = paddle.zeros([1] * indices.ndim, "int32")
    return paddle.concat([indices, padding]).flatten().astype("int64")


def _zero_unreachable_scores(scores: Tensor, count: int) -> Tensor:
    """Zero the `scores` [B, classes, M] that cannot be among the `count` best after NMS.

    This saves time, as Paddle runs NMS on every class before it selects. Each class's best box
    survives NMS, so the `count` best of those give a threshold. On ties the lower class wins.
    """
    best = scores.max(axis=2)
    threshold = topk(best, count)[0][:, -1:]
    is_early_tie = (best == threshold).astype("int32").cumsum(axis=1) <= count
    keep_class = paddle.logical_or(best > threshold, is_early_tie).astype(scores.dtype)
    keep_box = (scores >= threshold.unsqueeze(2)).astype(scores.dtype)
    return scores * keep_class.unsqueeze(2) * keep_box
