"""Pair one frame's detections with tracks, in several rounds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.errors import import_extra
from ppdet_lite.structures import Detections
from ppdet_lite.tracking.kalman import Box
from ppdet_lite.tracking.track import Track

_SAME_OBJECT_IOU = 0.8  # above this, boxes of two classes are taken for one object
_OTHER_CLASS_WEIGHT = 0.1

Array = NDArray[Any]


class Matching:
    """`rows` holds the row of `found` that each paired track has."""

    def __init__(self, found: Detections) -> None:
        self.found = found
        self.rows: dict[Track, int] = {}

    def free_rows(self, is_chosen: Array) -> Array:
        is_free = is_chosen.copy()
        is_free[list(self.rows.values())] = False
        return np.flatnonzero(is_free)

    def repeats_a_pair(self, row: int) -> bool:
        """NMS works within a class, so an object may have a second box, of another class."""
        boxes, labels = self.found.boxes, self.found.labels
        paired = np.fromiter(self.rows.values(), int)
        others = boxes[paired[labels[paired] != labels[row]]]
        return bool((_overlaps(boxes[[row]], others) > _SAME_OBJECT_IOU).any())

    def match(
        self,
        tracks: Sequence[Track],
        is_chosen: Array,
        min_iou: float,
        *,
        box_of: Callable[[Track], Box] = lambda track: track.filter.box,
        bonus: Callable[[Sequence[Track], Array], Array] | None = None,
        margin: float = 0,
    ) -> None:
        """Pair those of the tracks and of the chosen rows that are still free, for the best total.

        `bonus` gives a further gain for each track and box. `margin` grows all boxes by this
        fraction of their size on each side.
        """
        tracks, rows = [one for one in tracks if one not in self.rows], self.free_rows(is_chosen)
        if not (tracks and len(rows)):
            return
        expected, boxes = np.array(list(map(box_of, tracks))), self.found.boxes[rows]
        overlaps = _overlaps(_grown(expected, margin), _grown(boxes, margin))
        is_same_class = np.equal.outer([track.label for track in tracks], self.found.labels[rows])
        is_allowed = overlaps > np.where(is_same_class, min_iou, max(min_iou, _SAME_OBJECT_IOU))
        gains = np.maximum(overlaps + (bonus(tracks, boxes) if bonus else 0), 1e-3)
        gains *= self.found.scores[rows] * np.where(is_same_class, 1, _OTHER_CLASS_WEIGHT)
        assign = import_extra("scipy.optimize", "video").linear_sum_assignment
        for index, column in zip(*assign(gains * is_allowed, maximize=True), strict=True):
            if is_allowed[index, column]:
                self.rows[tracks[index]] = rows[column]


def _overlaps(boxes: Array, others: Array) -> Array:
    """[N, M]: IoU times the ratio of the heights, which tells a near object from a far one."""
    first, second = boxes[:, None], others[None]
    low = np.maximum(first[..., :2], second[..., :2])
    shared = (np.minimum(first[..., 2:], second[..., 2:]) - low).clip(0).prod(axis=2)
    size, other_size = first[..., 2:] - first[..., :2], second[..., 2:] - second[..., :2]
    ratio = size[..., 1] / other_size[..., 1]
    union = size.prod(axis=2) + other_size.prod(axis=2) - shared
    return shared / union * np.minimum(ratio, 1 / ratio)


def _grown(boxes: Array, margin: float) -> Array:
    sizes = boxes[:, 2:] - boxes[:, :2]
    return boxes + margin * np.hstack([-sizes, sizes])
