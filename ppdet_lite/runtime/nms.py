"""Non-maximum suppression in NumPy, equal to Paddle's `multiclass_nms3`."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class NMS:
    """The settings of `MultiClassNMS`. A limit of -1 means no limit."""

    score_threshold: float = 0.05
    nms_top_k: int = -1
    keep_top_k: int = 100
    nms_threshold: float = 0.5
    normalized: bool = True
    nms_eta: float = 1.0

    def __call__(
        self, boxes: NDArray[Any], scores: NDArray[Any]
    ) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
        """Turn the arrays of `batches.Candidates` into the rows and counts of `Predictions`."""
        kept = [self._suppress_image(*image) for image in zip(boxes, scores, strict=True)]
        return np.concatenate(kept), np.array([len(rows) for rows in kept], np.int32)

    def _suppress_image(self, boxes: NDArray[Any], scores: NDArray[Any]) -> NDArray[np.float32]:
        """Classes are suppressed lazily, best box first, so the work ends at `keep_top_k`."""
        present = np.flatnonzero(scores.max(axis=1) > self.score_threshold).tolist()
        by_class = [self._suppress_class(label, boxes, scores[label]) for label in present]
        best = list(itertools.islice(heapq.merge(*by_class), _limit(self.keep_top_k)))
        labels, rows = np.array([entry[1:] for entry in best], int).reshape(-1, 2).T
        return np.column_stack([labels, scores[labels, rows], boxes[rows]]).astype(np.float32)

    def _suppress_class(
        self, label: int, boxes: NDArray[Any], scores: NDArray[Any]
    ) -> Iterator[tuple[float, int, int]]:
        first = int(scores.argmax())
        yield -float(scores[first]), label, first  # often the only box that is needed
        rows = np.flatnonzero(scores > self.score_threshold)
        rows = rows[np.argsort(-scores[rows], kind="stable")][: _limit(self.nms_top_k)]
        offset = 0 if self.normalized else 1
        kept = _greedy_nms(boxes[rows], self.nms_threshold, offset=offset, eta=self.nms_eta)
        for rank in itertools.islice(kept, 1, None):
            yield -float(scores[rows[rank]]), label, int(rows[rank])


def _greedy_nms(ranked: NDArray[Any], threshold: float, offset: int, eta: float) -> Iterator[int]:
    """Greedy NMS on boxes that are sorted by score. Yields the index of each box that is kept.

    `offset` is added to every side. While the threshold is over 0.5, each kept box multiplies it
    by `eta`.
    """
    low, high = np.ascontiguousarray(ranked.T).reshape(2, 2, -1)
    areas = np.where((high < low).any(axis=0), 0, (high - low + offset).prod(axis=0))
    max_iou = np.zeros_like(areas)
    limit, best = np.float32(threshold), 0
    while best < len(ranked):
        yield best
        if eta < 1 and limit > 0.5:
            limit *= np.float32(eta)
        own, rest = slice(best, best + 1), slice(best + 1, None)
        sides = np.minimum(high[:, own], high[:, rest]) - np.maximum(low[:, own], low[:, rest])
        touches = np.minimum(sides[0], sides[1]) >= 0
        intersection = (sides[0] + offset) * (sides[1] + offset)
        union = areas[best] + areas[rest] - intersection
        with np.errstate(divide="ignore", invalid="ignore"):
            np.maximum(max_iou[rest], intersection / union, out=max_iou[rest], where=touches)
        remaining = max_iou[rest] <= limit
        if not remaining.any():
            return
        best += 1 + int(remaining.argmax())


def _limit(count: int) -> int | None:
    return None if count < 0 else count
