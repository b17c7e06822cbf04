"""Non-maximum suppression in NumPy, equal to Paddle's `multiclass_nms3` and `matrix_nms`."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.config import Between, Fraction, NonNegative

_BLOCK = 64  # boxes whose scores Matrix NMS lowers at once

Limit = Annotated[int, Between(-1, 2**31 - 1)]
_Kept = Iterator[tuple[float, int, int]]
"""Negated scores in rising order, each with its class and its box's index."""


@dataclass(frozen=True)
class Suppression:
    """What both kinds of NMS share. A limit of -1 means no limit."""

    name: ClassVar[str]  # in a config and in a manifest

    score_threshold: Fraction = 0.05
    nms_top_k: Limit = -1
    keep_top_k: Limit = 100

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
        negated, labels, rows = np.reshape(best, (-1, 3)).T
        return np.column_stack([labels, -negated, boxes[rows.astype(int)]]).astype(np.float32)

    def _suppress_class(self, label: int, boxes: NDArray[Any], scores: NDArray[Any]) -> _Kept:
        raise NotImplementedError

    def _ranked(self, scores: NDArray[Any]) -> NDArray[np.intp]:
        rows = np.flatnonzero(scores > self.score_threshold)
        return rows[np.argsort(-scores[rows], kind="stable")][: _limit(self.nms_top_k)]


@dataclass(frozen=True)
class NMS(Suppression):
    """The settings of `MultiClassNMS`."""

    name = "MultiClassNMS"

    nms_threshold: Fraction = 0.5
    normalized: bool = True
    nms_eta: Fraction = 1.0

    def _suppress_class(self, label: int, boxes: NDArray[Any], scores: NDArray[Any]) -> _Kept:
        first = int(scores.argmax())
        yield -float(scores[first]), label, first  # often the only box that is needed
        rows = self._ranked(scores)
        offset = 0 if self.normalized else 1
        kept = _greedy_nms(boxes[rows], self.nms_threshold, offset=offset, eta=self.nms_eta)
        for rank in itertools.islice(kept, 1, None):
            yield -float(scores[rows[rank]]), label, int(rows[rank])


@dataclass(frozen=True)
class MatrixNMS(Suppression):
    """The settings of the config's `MatrixNMS`."""

    name = "MatrixNMS"

    post_threshold: Fraction = 0.05
    use_gaussian: bool = False
    gaussian_sigma: NonNegative = 2.0
    normalized: bool = False

    def _suppress_class(self, label: int, boxes: NDArray[Any], scores: NDArray[Any]) -> _Kept:
        """A lowered score waits until no box that is left can beat it."""
        rows = self._ranked(scores)
        ranked, max_iou = boxes[rows], np.zeros(len(rows), np.float32)
        waiting: list[tuple[float, int, int]] = []
        for start in range(0, len(rows), _BLOCK):
            block, end = rows[start : start + _BLOCK], start + _BLOCK
            ious = _pairwise_iou(ranked[start:end], ranked[:end], 0 if self.normalized else 1)
            ious = np.tril(ious, start - 1)  # with better boxes only
            max_iou[start:end] = np.fmax.reduce(ious, axis=1)
            lowered = scores[block] * np.fmin.reduce(self._decay(ious, max_iou[:end]), axis=1)
            for index in np.flatnonzero(lowered > self.post_threshold):
                heapq.heappush(waiting, (-float(lowered[index]), label, int(block[index])))
            while waiting and (end >= len(rows) or -waiting[0][0] >= scores[rows[end]]):
                yield heapq.heappop(waiting)

    def _decay(self, ious: NDArray[Any], max_iou: NDArray[Any]) -> NDArray[Any]:
        if self.use_gaussian:
            return np.exp((max_iou * max_iou - ious * ious) * self.gaussian_sigma)
        with np.errstate(divide="ignore", invalid="ignore"):
            return (1 - ious) / (1 - max_iou)


def _pairwise_iou(boxes: NDArray[Any], others: NDArray[Any], offset: int) -> NDArray[Any]:
    """`offset` is added to every side."""
    (low, high), (other_low, other_high) = (
        boxes.T.reshape(2, 2, -1, 1),
        others.T.reshape(2, 2, 1, -1),
    )
    sides = np.minimum(high, other_high) - np.maximum(low, other_low)
    intersection = (sides + offset).prod(axis=0)
    union = _areas(low, high, offset) + _areas(other_low, other_high, offset) - intersection
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where((sides >= 0).all(axis=0), intersection / union, 0)


def _areas(low: NDArray[Any], high: NDArray[Any], offset: int) -> NDArray[Any]:
    return np.where((high < low).any(axis=0), 0, (high - low + offset).prod(axis=0))


def _greedy_nms(ranked: NDArray[Any], threshold: float, offset: int, eta: float) -> Iterator[int]:
    """Greedy NMS on boxes that are sorted by score. Yields the index of each box that is kept.

    `offset` is added to every side. While the threshold is over 0.5, each kept box multiplies it
    by `eta`.
    """
    low, high = np.ascontiguousarray(ranked.T).reshape(2, 2, -1)
    areas = _areas(low, high, offset)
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
