"""What became of each detection: right, or wrong in one of four ways."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray
from pycocotools.mask import iou

from ppdet_lite.config.settings import EvalSettings
from ppdet_lite.metrics.columns import Found, Truth, xywh
from ppdet_lite.metrics.scores import LabelledImages
from ppdet_lite.structures import Detections

NEAR = 0.1  # the least IoU at which a box is taken to aim at an object
THRESHOLDS = np.arange(101) / 100


class Kind(IntEnum):
    CORRECT = 0
    CLASS = 1  # on an object of another class
    PLACE = 2  # near an object of its class, but overlapping it too little
    DUPLICATE = 3  # on an object that a better detection has found
    BACKGROUND = 4
    IGNORED = 5  # on an object that counts neither way


WRONG = (Kind.CLASS, Kind.PLACE, Kind.DUPLICATE, Kind.BACKGROUND)


@dataclass(frozen=True)
class Outcomes:
    """Detections claim objects by falling score, so a threshold changes no outcome above it."""

    truth: Truth
    found: Found
    overlap: float  # the least IoU of a right detection
    counted: NDArray[np.bool_]  # for each object
    kinds: NDArray[np.int64]  # for each detection
    targets: NDArray[np.int64]  # the object that each detection is on or near, or -1

    @classmethod
    def of(cls, truth: Truth, found: Found, overlap: float, counted: NDArray[np.bool_]) -> Outcomes:
        kinds = np.full(len(found.scores), Kind.BACKGROUND, np.int64)
        targets = np.full(len(found.scores), -1, np.int64)
        ranked = np.lexsort((-found.scores, found.images))
        edges = np.arange(len(truth.samples) + 1)
        firsts = np.searchsorted(truth.images, edges)
        starts = np.searchsorted(found.images[ranked], edges)
        boxes, true_boxes = xywh(found.boxes), xywh(truth.objects.boxes)
        for image in np.flatnonzero((np.diff(firsts) > 0) & (np.diff(starts) > 0)):
            rows, own = ranked[starts[image] : starts[image + 1]], slice(*firsts[image : image + 2])
            overlaps = iou(boxes[rows], true_boxes[own], truth.objects.crowd[own].astype(np.uint8))
            alike = found.labels[rows, None] == truth.objects.labels[own]
            kinds[rows], nearest = _judge(overlaps, alike, counted[own], overlap)
            targets[rows] = np.where(nearest < 0, -1, nearest + own.start)
        return cls(truth, found, overlap, counted, kinds, targets)

    def rows(self, threshold: float, *kinds: Kind) -> NDArray[np.intp]:
        """The detections of these kinds that score `threshold` or more."""
        return np.flatnonzero((self.found.scores >= threshold) & np.isin(self.kinds, kinds))

    def without(self, threshold: float, *kinds: Kind) -> NDArray[np.intp]:
        """The objects that count, and have no such detection."""
        is_left = self.counted.copy()
        is_left[self.targets[self.rows(threshold, *kinds)]] = False
        return np.flatnonzero(is_left)

    def missed(self, threshold: float) -> NDArray[np.intp]:
        """The objects that were not found, even under another class. A misplaced box misses."""
        return self.without(threshold, Kind.CORRECT, Kind.CLASS)

    def best_threshold(self) -> float | None:
        """The threshold with the best F1 over all objects. None if no detection is right."""
        right, wrong = (self._count_by_threshold(*kinds) for kinds in ((Kind.CORRECT,), WRONG))
        f1 = 2 * right / np.maximum(right + wrong + self.counted.sum(), 1)
        return float(THRESHOLDS[best_step(f1)]) if f1.any() else None

    def _count_by_threshold(self, *kinds: Kind) -> NDArray[np.intp]:
        scores = np.sort(self.found.scores[self.rows(-np.inf, *kinds)])
        return len(scores) - np.searchsorted(scores, THRESHOLDS)


def outcomes_of(
    dataset: LabelledImages, detections: Sequence[Detections], settings: EvalSettings
) -> Outcomes:
    """With the overlap and the ignored objects of the configured metric."""
    truth = Truth.of(dataset)
    found = Found.of(detections, truth, dataset, quiet=True)
    if settings.metric == "VOC":
        counted = ~truth.objects.crowd & ~truth.objects.difficult
        return Outcomes.of(truth, found, settings.overlap_thresh, counted)
    return Outcomes.of(truth, found, 0.5, ~truth.objects.crowd)


def best_step(f1: NDArray[np.float64]) -> int:
    """Where F1 is highest. Of equal steps the middle one, which leaves room on both sides."""
    best = np.flatnonzero(f1 == f1.max())
    return int(best[len(best) // 2])


def _judge(
    overlaps: NDArray[np.float64],
    alike: NDArray[np.bool_],
    counted: NDArray[np.bool_],
    least: float,
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """One image: rows are its detections, best first, and columns its objects."""
    least = max(least, np.finfo(float).tiny)
    with_any, with_own = overlaps * counted, overlaps * (counted & alike)
    nearest, nearest_own = with_any.argmax(axis=1), with_own.argmax(axis=1)
    best, best_own = with_any.max(axis=1), with_own.max(axis=1)
    cases = [
        ((overlaps >= least) & alike & ~counted).any(axis=1),
        (best >= least) & (best > best_own),
        best_own >= least,
        best_own >= NEAR,
    ]
    kinds = np.select(
        cases, [Kind.IGNORED, Kind.CLASS, Kind.DUPLICATE, Kind.PLACE], Kind.BACKGROUND
    )
    targets = np.select(cases, [-1, nearest, nearest_own, nearest_own], -1)
    for row in np.flatnonzero(best_own >= least).tolist():
        column = with_own[row].argmax()
        if with_own[row, column] >= least:
            kinds[row], targets[row] = Kind.CORRECT, column
            with_own[:, column] = 0
    return kinds, targets
