"""Detection by rotated boxes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.columns import CORNERS, Corners, quads
from ppdet_lite.config import Fraction, register
from ppdet_lite.metrics.rotated import RotatedCOCOMetric
from ppdet_lite.structures import ColumnTypes, Detections
from ppdet_lite.tasks.task import Task

_COMPARED_BOXES = 300


@register
@dataclass(frozen=True)
class RotatedDetection(Task):
    """The model predicts `corners` as [N, 4, 2], and its boxes enclose them.

    Its detections still overlap: `decode` runs NMS by rotated IoU, with `MultiClassNMS`'s settings.
    """

    nms_threshold: Fraction = 0.1
    keep_top_k: int = -1
    nms_eta: Fraction = 1.0

    columns: ClassVar[ColumnTypes] = {CORNERS: Corners}
    coco_metric = RotatedCOCOMetric

    def decode(
        self,
        outputs: Sequence[NDArray[Any]],
        image_ids: Sequence[int],
        original_sizes: NDArray[Any],
    ) -> list[Detections]:
        return [self._suppress(one) for one in super().decode(outputs, image_ids, original_sizes)]

    def for_comparison(self) -> RotatedDetection:
        """Without NMS: it is no part of the graph, and among tied scores a rounding decides it."""
        return replace(self, nms_threshold=1.0, keep_top_k=_COMPARED_BOXES, nms_eta=1.0)

    def areas(self, found: Detections) -> NDArray[Any]:
        return quads.areas(found.extra[CORNERS].values)

    def overlap(self, some: Detections, others: Detections) -> NDArray[Any]:
        return quads.intersections(some.extra[CORNERS].values, others.extra[CORNERS].values)

    def _suppress(self, found: Detections) -> Detections:
        corners, kept = found.extra[CORNERS].values, []
        for label in np.unique(found.labels):
            rows = np.flatnonzero(found.labels == label)
            kept += [rows[rank] for rank in self._greedy_nms(corners[rows])]
        limit = None if self.keep_top_k < 0 else self.keep_top_k
        return found.select(np.array(sorted(kept)[:limit], np.intp))

    def _greedy_nms(self, ranked: NDArray[Any]) -> Iterator[int]:
        """While the threshold is over 0.5, each box that is kept multiplies it by `nms_eta`."""
        if self.nms_threshold == self.nms_eta == 1:
            yield from range(len(ranked))
            return
        x1, y1, x2, y2 = quads.enclosing_boxes(ranked).T
        max_iou, threshold = np.zeros(len(ranked)), self.nms_threshold
        for best in range(len(ranked)):
            if max_iou[best] > threshold:
                continue
            yield best
            threshold *= self.nms_eta if threshold > 0.5 else 1
            is_near = (x1 < x2[best]) & (x2 > x1[best]) & (y1 < y2[best]) & (y2 > y1[best])
            near = best + 1 + np.flatnonzero((is_near & (max_iou <= threshold))[best + 1 :])
            if len(near):
                ious = quads.paired_ious(ranked[np.full_like(near, best)], ranked[near])
                max_iou[near] = np.maximum(max_iou[near], ious)
