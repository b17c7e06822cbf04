"""Remove duplicates among the detections of overlapping tiles."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.structures import Detections

_EDGE_FRACTION, _EDGE_PIXELS = 0.02, 2  # a box this near its tile's edge may be truncated
_MIN_SCORE_RATIO = 0.25  # a box needs this fraction of a truncated box's score to replace it


def merge_tiles(
    found: Detections,
    tiles: NDArray[Any],
    tile_of: NDArray[Any],
    threshold: float,
    metric: Literal["iou", "ios"],
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Returns the rows to keep, best first, and the updated score of every row.

    `found` is in the image's pixels and in the order of the tiles; `tile_of` is each row's tile.
    Truncated boxes are first replaced by the complete boxes that cover them. Then NMS runs.
    """
    areas = _areas(found.boxes)
    first, second, intersection = _overlapping_pairs(found, tiles, tile_of, threshold, metric)
    one, other = np.concatenate([first, second]), np.concatenate([second, first])
    at_edge = _at_inner_edge(found.boxes, tiles, tile_of)
    is_covered = (
        at_edge[one]
        & (~at_edge[other] | (areas[other] > areas[one]))
        & (tile_of[one] != tile_of[other])
        & (np.tile(intersection, 2) > threshold * areas[one])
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
    return ranked[is_kept[ranked]], scores


def _overlapping_pairs(
    found: Detections, tiles: NDArray[Any], tile_of: NDArray[Any], threshold: float, metric: str
) -> list[NDArray[Any]]:
    """The pairs of rows of one class that overlap by over `threshold`, and their intersections."""
    areas = _areas(found.boxes)
    parts = [(np.empty(0, int), np.empty(0, int), np.empty(0))]
    for own, near in _neighbours(found.boxes, tiles, tile_of):
        intersection = _intersections(found.boxes[own], found.boxes[near])
        if metric == "ios":
            base = np.minimum(areas[own, None], areas[near])
        else:
            base = areas[own, None] + areas[near] - intersection
        is_pair = (own[:, None] < near) & (found.labels[own, None] == found.labels[near])
        rows, columns = np.nonzero(is_pair & (base > 0) & (intersection > threshold * base))
        parts.append((own[rows], near[columns], intersection[rows, columns]))
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _neighbours(
    boxes: NDArray[Any], tiles: NDArray[Any], tile_of: NDArray[Any]
) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """For each tile: its rows, and the rows of this and later tiles that may overlap them."""
    from scipy.spatial import KDTree

    rows_of = np.split(np.arange(len(boxes)), np.searchsorted(tile_of, range(1, len(tiles))))
    positions = tiles[:, :2] / (tiles[0, 2:] - tiles[0, :2])
    index = KDTree(positions)
    for tile, own in enumerate(rows_of):
        if len(own):
            touching = index.query_ball_point(positions[tile], 1.001, p=np.inf)
            near = np.concatenate([rows_of[one] for one in touching if one >= tile])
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


def _areas(boxes: NDArray[Any]) -> NDArray[Any]:
    """Box areas with 1 added to each side, as in PaddleDetection's merging."""
    sides = boxes[:, 2:] - boxes[:, :2]
    return np.where((sides < 0).any(axis=1), 0, (sides + 1).prod(axis=1))


def _intersections(some: NDArray[Any], others: NDArray[Any]) -> NDArray[Any]:
    width, height = (
        np.minimum(some[:, None, axis + 2], others[:, axis + 2])
        - np.maximum(some[:, None, axis], others[:, axis])
        for axis in (0, 1)
    )
    return (width + 1) * (height + 1) * ((width >= 0) & (height >= 0))
