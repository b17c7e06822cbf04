"""Matrix NMS (Wang et al., 2020), which lowers the scores of overlapping boxes."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, NoReturn

import paddle
from paddle import Tensor
from paddle.vision.ops import matrix_nms

from ppdet_lite.batches import Candidates, Predictions
from ppdet_lite.config import Fraction, NonNegative, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.nms import Limit
from ppdet_lite.modeling.tensors import constant

_TRIAL_FACTOR = 3  # times keep_top_k: the boxes of each class that set the threshold


@register
@dataclass(frozen=True)
class MatrixNMS:
    """`post_threshold` applies to the lowered scores. A limit of -1 means no limit."""

    score_threshold: Fraction = 0.05
    post_threshold: Fraction = 0.05
    nms_top_k: Limit = -1
    keep_top_k: Limit = 100
    use_gaussian: bool = False
    gaussian_sigma: NonNegative = 2.0
    normalized: bool = False  # false adds a pixel to each width and height

    def __call__(self, candidates: Candidates) -> Predictions:
        boxes, scores = candidates
        if not paddle.in_dynamic_mode():
            return self._run_operator(boxes, scores)
        scores = paddle.fmax(scores, constant([0.0]))  # the operator would keep a NaN
        return self._run_operator(boxes, scores, score_threshold=self._lowest_useful(boxes, scores))

    def suppress(self, *_: Any) -> NoReturn:
        raise ConfigError("An R-CNN cannot use MatrixNMS. Set its 'nms' to MultiClassNMS.")

    def _lowest_useful(self, boxes: Tensor, scores: Tensor) -> float:
        """A score threshold that changes no result. The operator is quadratic in the boxes over it.

        Only better boxes lower a score. So if each class's best boxes alone give an image
        `keep_top_k` detections, none that scores below these can be kept.
        """
        count = _TRIAL_FACTOR * self.keep_top_k
        if count <= 0 or 0 <= self.nms_top_k <= count:
            return self.score_threshold
        rows, counts, _ = self._run_operator(boxes, scores, nms_top_k=count)
        if counts.numpy().min() < self.keep_top_k:
            return self.score_threshold
        return max(self.score_threshold, float(rows.numpy()[:, 1].min()) * (1 - 1e-6))

    @paddle.jit.not_to_static
    def _run_operator(self, boxes: Tensor, scores: Tensor, **changes: Any) -> Predictions:
        rows, counts, _ = matrix_nms(boxes, scores, background_label=-1, **asdict(self) | changes)
        return Predictions(rows, counts)
