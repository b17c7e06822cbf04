"""Sliced inference: cut a large image into tiles, and combine their detections."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.errors import UserError
from ppdet_lite.structures import Detections
from ppdet_lite.structures.geometry import scaling
from ppdet_lite.tasks import Task

Tile = tuple[int, int, int, int]  # x1, y1, x2, y2

_EDGE_FRACTION, _EDGE_PIXELS = 0.02, 2  # a box this near its tile's edge may be truncated
_MIN_SCORE_RATIO = 0.25  # a box needs this fraction of a truncated box's score to replace it


@dataclass(frozen=True)
class Slicing:
    """How an image is cut into overlapping tiles, and how their detections are joined.

    Of two boxes of one class, `nms` drops the lower-scoring one if they overlap by more than
    `match_threshold`, as intersection over union (`iou`) or over the smaller box (`ios`).
    A box that a tile's edge truncates is replaced by the complete one, which gets the higher score.
    """

    slice_size: tuple[int, int] = (640, 640)  # height and width
    overlap_ratio: tuple[float, float] = (0.25, 0.25)
    combine_method: Literal["nms", "concat"] = "nms"
    match_threshold: float = 0.6
    match_metric: Literal["iou", "ios"] = "ios"

    def __post_init__(self) -> None:
        rules = {
            "slice_size": (min(self.slice_size) >= 1, "at least 1"),
            "overlap_ratio": (all(0 <= r < 1 for r in self.overlap_ratio), "from 0 to under 1"),
            "combine_method": (self.combine_method in ("nms", "concat"), "nms or concat"),
            "match_threshold": (0 < self.match_threshold <= 1, "over 0 and at most 1"),
            "match_metric": (self.match_metric in ("iou", "ios"), "iou or ios"),
        }
        for key, (is_valid, rule) in rules.items():
            if not is_valid:
                raise UserError(f"{key} is {getattr(self, key)!r}, but must be {rule}.")

    def tiles(self, height: int, width: int) -> list[Tile]:
        """Tiles of one size that cover the image; the last in a row is shifted back to fit."""
        rows, columns = map(_spans, (height, width), self.slice_size, self.overlap_ratio)
        return [(x1, y1, x2, y2) for y1, y2 in rows for x1, x2 in columns]

    def combine(
        self, tiles: Sequence[Tile], found: Sequence[Detections], task: Task | None = None
    ) -> Detections:
        """Merge the tiles' detections into those of the full image, best score first."""
        tile_of = np.repeat(np.arange(len(tiles)), [len(part) for part in found])
        *_, width, height = tiles[-1]
        shifted = [
            part.rescaled(scaling(shift=tile[:2]), (height, width))
            for tile, part in zip(tiles, found, strict=True)
        ]
        joined = Detections.concat(shifted, (height, width))
        if self.combine_method == "concat":
            return joined.select(np.argsort(-joined.scores, kind="stable"))
        return self._suppress(joined, np.array(tiles), tile_of, task or Task())

    def _suppress(
        self, found: Detections, tiles: NDArray[Any], tile_of: NDArray[Any], task: Task
    ) -> Detections:
        """Replace truncated boxes by the complete boxes that cover them, and then run NMS.

        `found` is in the image's pixels and in the order of the tiles; `tile_of` gives each row's.
        """
        areas = task.areas(found)
        first, second, intersection = self._overlapping_pairs(found, tiles, tile_of, task)
        one, other = np.concatenate([first, second]), np.concatenate([second, first])
        at_edge = _at_inner_edge(found.boxes, tiles, tile_of)
        is_covered = (
            at_edge[one]
            & (~at_edge[other] | (areas[other] > areas[one]))
            & (tile_of[one] != tile_of[other])
            & (np.tile(intersection, 2) > self.match_threshold * areas[one])
            & (found.scores[other] >= _MIN_SCORE_RATIO * found.scores[one])
        )
        scores, is_kept = found.scores.copy(), np.ones(len(found), bool)
        replacements = _best_covers(one[is_covered], other[is_covered], found.scores, areas)
        for truncated, complete in replacements:
            scores[complete], is_kept[truncated] = max(scores[complete], scores[truncated]), False

        ranked = np.argsort(-scores, kind="stable")
        rank = np.argsort(ranked)
        pairs = np.flatnonzero(rank[one] < rank[other])
        pairs = pairs[np.argsort(rank[one[pairs]])]
        for better, worse in zip(one[pairs].tolist(), other[pairs].tolist(), strict=True):
            if is_kept[better]:
                is_kept[worse] = False
        return replace(found, scores=scores).select(ranked[is_kept[ranked]])

    def _overlapping_pairs(
        self, found: Detections, tiles: NDArray[Any], tile_of: NDArray[Any], task: Task
    ) -> list[NDArray[Any]]:
        """The pairs of rows of one class that overlap enough, and their intersections."""
        areas = task.areas(found)
        parts = [(np.empty(0, int), np.empty(0, int), np.empty(0))]
        for own, near in _neighbours(found.boxes, tiles, tile_of):
            intersection = task.overlap(found.select(own), found.select(near))
            if self.match_metric == "ios":
                base = np.minimum(areas[own, None], areas[near])
            else:
                base = areas[own, None] + areas[near] - intersection
            is_pair = (own[:, None] < near) & (found.labels[own, None] == found.labels[near])
            overlaps = (base > 0) & (intersection > self.match_threshold * base)
            rows, columns = np.nonzero(is_pair & overlaps)
            parts.append((own[rows], near[columns], intersection[rows, columns]))
        return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _spans(length: int, size: int, overlap: float) -> list[tuple[int, int]]:
    size = min(size, length)
    starts = [*range(0, length - size, size - int(size * overlap)), length - size]
    return [(start, start + size) for start in starts]


def _neighbours(
    boxes: NDArray[Any], tiles: NDArray[Any], tile_of: NDArray[Any]
) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """For each tile: its rows, and the rows of this and later tiles that may overlap them."""
    rows_of = np.split(np.arange(len(boxes)), np.searchsorted(tile_of, range(1, len(tiles))))
    size = tiles[0, 2:] - tiles[0, :2]
    cells, tiles_in = (tiles[:, :2] // size).tolist(), defaultdict(list)
    for tile, (x, y) in enumerate(cells):
        tiles_in[x, y].append(tile)
    for tile, (own, (x, y)) in enumerate(zip(rows_of, cells, strict=True)):
        if len(own):
            around = itertools.product((x - 1, x, x + 1), (y - 1, y, y + 1))
            later = np.array([one for cell in around for one in tiles_in[cell] if one >= tile])
            touching = later[(abs(tiles[later, :2] - tiles[tile, :2]) <= size).all(axis=1)]
            near = np.concatenate([rows_of[one] for one in touching])
            low, high = np.fmin.reduce(boxes[own, :2]), np.fmax.reduce(boxes[own, 2:])
            yield own, near[((boxes[near, :2] <= high) & (boxes[near, 2:] >= low)).all(axis=1)]


def _best_covers(
    truncated: NDArray[Any], covers: NDArray[Any], scores: NDArray[Any], areas: NDArray[Any]
) -> Iterator[tuple[int, int]]:
    """Pair each truncated box with the best box that covers it, if that is larger.

    The smallest come first, so that a score is passed on from a quarter to a half to the full box.
    """
    order = np.lexsort((-areas[covers], -scores[covers]))
    truncated, best = np.unique(truncated[order], return_index=True)
    covers = covers[order][best]
    for pair in np.argsort(areas[truncated]):
        if areas[covers[pair]] > areas[truncated[pair]]:
            yield truncated[pair], covers[pair]


def _at_inner_edge(boxes: NDArray[Any], tiles: NDArray[Any], tile_of: NDArray[Any]) -> NDArray[Any]:
    """Whether each box touches an edge of its tile that is not an edge of the image."""
    own, image = tiles[tile_of], [0, 0, *tiles[:, 2:].max(axis=0)]
    margin = np.maximum(_EDGE_PIXELS, _EDGE_FRACTION * (tiles[0, 2:] - tiles[0, :2]))
    distances = (boxes - own) * [1, 1, -1, -1]
    return ((distances <= np.tile(margin, 2)) & (own != image)).any(axis=1)
