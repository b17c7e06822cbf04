"""Pascal VOC's mean average precision."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.errors import ConfigError, did_you_mean
from ppdet_lite.metrics.columns import Found, Truth
from ppdet_lite.metrics.scores import LabelledImages, Scores, by_class_name
from ppdet_lite.structures import Detections

MapType = Literal["11point", "integral"]

INTEGRAL_NOTE = (
    "map_type integral is PaddleDetection's rule, not that of Pascal VOC 2010 and later, which "
    "interpolates precision first and so gives the same or a higher figure."
)
_PAIRS_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class VOCMetric:
    """Crowds, and difficult objects unless `evaluate_difficult`, count neither way."""

    map_type: MapType = "11point"
    overlap_thresh: float = 0.5
    evaluate_difficult: bool = False

    def __post_init__(self) -> None:
        if self.map_type not in get_args(MapType):
            hint = did_you_mean(self.map_type, get_args(MapType))
            raise ConfigError(f"There is no map_type '{self.map_type}'.{hint}", key="map_type")
        if not 0 <= self.overlap_thresh < 1:
            raise ConfigError("overlap_thresh must be from 0 to under 1.", key="overlap_thresh")

    def figure_names(self) -> list[str]:
        return ["bbox_ap"]

    def score(self, dataset: LabelledImages, detections: Sequence[Detections]) -> Scores:
        truth = Truth.of(dataset)
        found = Found.of(detections, truth, dataset)
        ignored = truth.objects.crowd | (truth.objects.difficult & (not self.evaluate_difficult))
        nearest = _nearest_objects(found, truth, len(dataset.classes), self.overlap_thresh)

        ranked = np.lexsort((-found.scores, found.labels))
        ranked = ranked[~np.isin(nearest[ranked], np.flatnonzero(ignored))]
        claimed, first_claims = np.unique(nearest[ranked], return_index=True)
        hits = np.zeros(len(ranked), bool)
        hits[first_claims[claimed >= 0]] = True

        starts = np.searchsorted(found.labels[ranked], np.arange(len(dataset.classes) + 1))
        per_class = {
            label: self._average_precision(hits[starts[label] : starts[label + 1]], count)
            for label, count in enumerate(np.bincount(truth.objects.labels[~ignored]).tolist())
            if count
        }
        mean = sum(per_class.values()) / max(1, len(per_class))
        summary = f"mAP({self.overlap_thresh:.2f}, {self.map_type}) = {mean:.2%}"
        summary += f"\n{INTEGRAL_NOTE}" * (self.map_type == "integral")
        return Scores({"bbox_ap": mean}, by_class_name(per_class, dataset.classes), summary)

    def _average_precision(self, hits: NDArray[np.bool_], objects: int) -> float:
        """`hits` tells which detections of a class are right, by falling score."""
        right = np.cumsum(hits)
        precision = right / np.arange(1, len(hits) + 1)
        if self.map_type == "integral":
            return float(precision[hits].sum() / objects)
        recall = right / objects
        return float(np.mean([precision[recall >= i / 10].max(initial=0) for i in range(11)]))


def _nearest_objects(
    found: Found, truth: Truth, classes: int, threshold: float
) -> NDArray[np.int64]:
    """For each detection, the object of its image and class that it overlaps most, or -1."""
    groups = truth.images * classes + truth.objects.labels
    by_group = np.argsort(groups, kind="stable")
    wanted = found.images * classes + found.labels
    firsts = np.searchsorted(groups[by_group], wanted)
    counts = np.searchsorted(groups[by_group], wanted, side="right") - firsts

    nearest = np.full(len(wanted), -1, np.int64)
    best = np.full(len(wanted), float(threshold))
    for start in range(0, len(wanted), _PAIRS_AT_ONCE):
        rows = np.arange(start, min(start + _PAIRS_AT_ONCE, len(wanted)))
        for rank in range(counts[rows].max()):  # each detection against its group's next object
            rows = rows[counts[rows] > rank]
            candidates = by_group[firsts[rows] + rank]
            overlaps = _overlaps(found.boxes[rows], truth.objects.boxes[candidates])
            better = overlaps > best[rows]
            best[rows[better]], nearest[rows[better]] = overlaps[better], candidates[better]
    return nearest


def _overlaps(a: NDArray[np.floating], b: NDArray[np.floating]) -> NDArray[np.float64]:
    """Row by row, in VOC's way: a box includes the pixels at both of its ends."""
    shared = (np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2]) + 1).prod(axis=1)
    union = sum((box[:, 2:] - box[:, :2] + 1).prod(axis=1) for box in (a, b)) - shared
    meet = ((a[:, :2] < b[:, 2:]) & (b[:, :2] < a[:, 2:])).all(axis=1) & (union > 0)
    return np.divide(shared, union, out=np.zeros(len(a)), where=meet)
