"""Match detections to the ground truth, and sort the false positives into four error types."""

from __future__ import annotations

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.metrics.tables import DetectionTable, box_ious

BACKGROUND_IOU = 0.1  # below this IoU, a false positive is background and not a misplaced box
SCORE_THRESHOLDS = np.arange(101) / 100


class MatchType(IntEnum):
    """The report uses these names, in lower case, as its keys."""

    CORRECT = 0
    CLASS = 1  # overlaps an object of another class
    PLACE = 2  # overlaps an object of its class, but with too low an IoU
    DUPLICATE = 3  # overlaps an object that a higher-scoring detection has matched
    BACKGROUND = 4
    IGNORED = 5  # overlaps an ignored object, such as a crowd


FALSE_POSITIVES = (MatchType.CLASS, MatchType.PLACE, MatchType.DUPLICATE, MatchType.BACKGROUND)


class Matches:
    """Greedy matching by descending score, so the result holds for every score threshold."""

    def __init__(
        self, table: DetectionTable, iou_threshold: float = 0.5, ignore_difficult: bool = False
    ) -> None:
        gt = table.ground_truth
        self.table, self.iou_threshold = table, iou_threshold
        self.counted = ~(gt.crowd | (gt.difficult & ignore_difficult))  # for each object
        # For each detection: its type, and the object that it overlaps or -1.
        self.types = np.full(len(table.scores), MatchType.BACKGROUND, np.int64)
        self.gt_indices = np.full(len(table.scores), -1, np.int64)

        for rows, gt_rows in table.by_image(np.lexsort((-table.scores, table.images))):
            ious = table.ious(rows, gt_rows)
            same_class = table.labels[rows, None] == gt.labels[gt_rows]
            types, matched = _match_image(ious, same_class, self.counted[gt_rows], iou_threshold)
            self.types[rows] = types
            self.gt_indices[rows] = np.where(matched < 0, -1, matched + gt_rows.start)

    def detections(self, threshold: float, *types: MatchType) -> NDArray[np.intp]:
        """The indices of the detections of these types that score `threshold` or more."""
        return np.flatnonzero((self.table.scores >= threshold) & np.isin(self.types, types))

    def missed(self, threshold: float) -> NDArray[np.intp]:
        """The indices of the objects with neither a correct nor a misclassified detection."""
        detected = self.gt_indices[self.detections(threshold, MatchType.CORRECT, MatchType.CLASS)]
        return np.setdiff1d(np.flatnonzero(self.counted), detected)

    def best_threshold(self) -> float | None:
        """The score threshold with the best F1 over all objects. None if nothing is correct."""
        correct, wrong = self._counts(MatchType.CORRECT), self._counts(*FALSE_POSITIVES)
        f1 = 2 * correct / np.maximum(correct + wrong + self.counted.sum(), 1)
        return float(SCORE_THRESHOLDS[best_index(f1)]) if f1.any() else None

    def _counts(self, *types: MatchType) -> NDArray[np.intp]:
        """The number of detections of these types at each of `SCORE_THRESHOLDS`."""
        scores = np.sort(self.table.scores[np.isin(self.types, types)])
        return len(scores) - np.searchsorted(scores, SCORE_THRESHOLDS)


def best_index(f1: NDArray[np.float64]) -> int:
    """The index of the highest F1. Of a tie, the middle one, which has a margin on both sides."""
    best = np.flatnonzero(f1 == f1.max())
    return int(best[len(best) // 2])


def distinct(boxes: NDArray[np.floating], scores: NDArray[np.floating]) -> NDArray[np.intp]:
    """The best detection of each object, whatever its class, by descending score."""
    rest, kept = np.argsort(-scores, kind="stable"), []
    while len(rest):
        kept.append(rest[0])
        rest = rest[1:][box_ious(boxes[rest[:1]], boxes[rest[1:]])[0] < 0.5]
    return np.array(kept, np.intp)


def _match_image(
    ious: NDArray[np.float64],
    same_class: NDArray[np.bool_],
    counted: NDArray[np.bool_],
    min_iou: float,
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each detection's type and object. `ious` is [detections by descending score, objects]."""
    min_iou = max(min_iou, np.finfo(float).tiny)
    any_class, own_class = ious * counted, ious * (counted & same_class)
    nearest, nearest_own = any_class.argmax(axis=1), own_class.argmax(axis=1)
    best, best_own = any_class.max(axis=1), own_class.max(axis=1)
    cases = {
        MatchType.IGNORED: ((ious >= min_iou) & same_class & ~counted).any(axis=1),
        MatchType.CLASS: (best >= min_iou) & (best > best_own),
        MatchType.DUPLICATE: best_own >= min_iou,
        MatchType.PLACE: best_own >= BACKGROUND_IOU,
    }
    types = np.select(list(cases.values()), list(cases), MatchType.BACKGROUND)
    matched = np.select(list(cases.values()), [-1, nearest, nearest_own, nearest_own], -1)
    for row in np.flatnonzero(best_own >= min_iou).tolist():
        column = own_class[row].argmax()
        if own_class[row, column] >= min_iou:
            types[row], matched[row] = MatchType.CORRECT, column
            own_class[:, column] = 0
    return types, matched
