"""Pascal VOC's mean average precision."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.columns import quads
from ppdet_lite.errors import ConfigError
from ppdet_lite.metrics.scores import LabelledImages, Scores, by_class_name
from ppdet_lite.metrics.tables import DetectionTable
from ppdet_lite.structures import Detections

INTEGRAL_NOTE = (
    "map_type integral is PaddleDetection's rule, not that of Pascal VOC 2010 and later, which "
    "interpolates precision first and so gives the same or a higher mAP."
)
_CHUNK_SIZE = 1 << 18  # detections that are matched at once


@dataclass(frozen=True)
class VOCMetric:
    """Crowds and difficult objects are ignored."""

    map_type: Literal["11point", "integral"] = "11point"
    overlap_thresh: float = 0.5

    def __post_init__(self) -> None:
        if not 0 <= self.overlap_thresh < 1:
            raise ConfigError("overlap_thresh must be from 0 to under 1.", key="overlap_thresh")

    def metric_names(self) -> list[str]:
        return ["bbox_ap"]

    def score(self, dataset: LabelledImages, detections: Sequence[Detections]) -> Scores:
        table = DetectionTable(dataset, detections)
        gt = table.ground_truth
        ignored = gt.crowd | gt.difficult
        matched = _match(table, self.overlap_thresh)

        order = np.lexsort((-table.scores, table.labels))
        order = order[~np.isin(matched[order], np.flatnonzero(ignored))]
        objects, first_matches = np.unique(matched[order], return_index=True)
        correct = np.zeros(len(order), bool)
        correct[first_matches[objects >= 0]] = True

        starts = np.searchsorted(table.labels[order], np.arange(len(gt.classes) + 1))
        per_class = {
            label: self._average_precision(correct[starts[label] : starts[label + 1]], count)
            for label, count in enumerate(np.bincount(gt.labels[~ignored]).tolist())
            if count
        }
        mean = sum(per_class.values()) / max(1, len(per_class))
        summary = f"mAP({self.overlap_thresh:.2f}, {self.map_type}) = {mean:.2%}"
        summary += f"\n{INTEGRAL_NOTE}" * (self.map_type == "integral")
        return Scores({"bbox_ap": mean}, by_class_name(per_class, gt.classes), summary, table=table)

    def _average_precision(self, correct: NDArray[np.bool_], objects: int) -> float:
        """`correct` marks the true positives among one class's detections, by descending score."""
        true_positives = np.cumsum(correct)
        precision = true_positives / np.arange(1, len(correct) + 1)
        if self.map_type == "integral":
            return float(precision[correct].sum() / objects)
        recall = true_positives / objects
        return float(np.mean([precision[recall >= i / 10].max(initial=0) for i in range(11)]))


def _match(table: DetectionTable, iou_threshold: float) -> NDArray[np.int64]:
    """For each detection, the object of its image and class with the highest IoU, or -1."""
    gt = table.ground_truth
    gt_groups = gt.images * len(gt.classes) + gt.labels
    gt_order = np.argsort(gt_groups, kind="stable")
    groups = table.images * len(gt.classes) + table.labels
    firsts = np.searchsorted(gt_groups[gt_order], groups)
    counts = np.searchsorted(gt_groups[gt_order], groups, side="right") - firsts

    matched = np.full(len(groups), -1, np.int64)
    best = np.full(len(groups), float(iou_threshold))
    for start in range(0, len(groups), _CHUNK_SIZE):
        rows = np.arange(start, min(start + _CHUNK_SIZE, len(groups)))
        for offset in range(counts[rows].max()):  # each detection against its group's next object
            rows = rows[counts[rows] > offset]
            candidates = gt_order[firsts[rows] + offset]
            if table.is_rotated:
                ious = quads.paired_ious(table.corners[rows], gt.corners[candidates])
            else:
                ious = _paired_iou(table.boxes[rows], gt.boxes[candidates])
            better = ious > best[rows]
            best[rows[better]], matched[rows[better]] = ious[better], candidates[better]
    return matched


def _paired_iou(a: NDArray[np.floating], b: NDArray[np.floating]) -> NDArray[np.float64]:
    """The IoU of corresponding rows. In VOC's convention, a box's width is x2 - x1 + 1."""
    inter = (np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2]) + 1).prod(axis=1)
    union = sum((box[:, 2:] - box[:, :2] + 1).prod(axis=1) for box in (a, b)) - inter
    overlap = ((a[:, :2] < b[:, 2:]) & (b[:, :2] < a[:, 2:])).all(axis=1) & (union > 0)
    return np.divide(inter, union, out=np.zeros(len(a)), where=overlap)
