"""Removing the duplicates among the detections of overlapping tiles."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.structures import Detections

_EDGE_SHARE, _EDGE_PIXELS = 0.02, 2  # a box that ends this near a tile's edge may have been cut
_LEAST_SCORE_RATIO = 0.25  # a box with less than this of a cut one's score is noise, not its whole


def merge_tiles(
    found: Detections,
    tiles: NDArray[Any],
    tile_of: NDArray[Any],
    threshold: float,
    metric: Literal["iou", "ios"],
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The rows that are kept, best first, and every row's score.

    `found` is in the image's pixels and in the order of the tiles; `tile_of` is each row's tile.
    Cut boxes first yield to whole ones, and NMS follows.
    """
    areas = _areas(found.boxes)
    first, second, common = _matches(found, areas, tiles, tile_of, threshold, metric)
    one, other = np.concatenate([first, second]), np.concatenate([second, first])
    at_edge = _at_inner_edge(found.boxes, tiles, tile_of)
    may_yield = (
        at_edge[one]
        & (~at_edge[other] | (areas[other] > areas[one]))
        & (tile_of[one] != tile_of[other])
        & (np.tile(common, 2) > threshold * areas[one])
        & (found.scores[other] >= _LEAST_SCORE_RATIO * found.scores[one])
    )
    scores, is_kept = found.scores.copy(), np.ones(len(found), bool)
    for cut, whole in _best_covers(one[may_yield], other[may_yield], found.scores, areas):
        scores[whole], is_kept[cut] = max(scores[whole], scores[cut]), False

    ranked = np.argsort(-scores, kind="stable")
    rank = np.argsort(ranked)
    pairs = np.flatnonzero(rank[one] < rank[other])
    pairs = pairs[np.argsort(rank[one[pairs]])]
    for better, worse in zip(one[pairs].tolist(), other[pairs].tolist(), strict=True):
        if is_kept[better]:
            is_kept[worse] = False
    return ranked[is_kept[ranked]], scores


def _matches(
    found: Detections,
    areas: NDArray[Any],
    tiles: NDArray[Any],
    tile_of: NDArray[Any],
    threshold: float,
    metric: str,
) -> list[NDArray[Any]]:
    """Each pair of rows of one class that overlap by more than `threshold`, and its common area."""
    parts = [(np.empty(0, int), np.empty(0, int), np.empty(0))]
    for own, near in _neighbours(found.boxes, tiles, tile_of):
        common = _common_areas(found.boxes[own], found.boxes[near])
        if metric == "ios":
            whole = np.minimum(areas[own, None], areas[near])
        else:
            whole = areas[own, None] + areas[near] - common
        is_pair = (own[:, None] < near) & (found.labels[own, None] == found.labels[near])
        rows, columns = np.nonzero(is_pair & (whole > 0) & (common > threshold * whole))
        parts.append((own[rows], near[columns], common[rows, columns]))
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _neighbours(
    boxes: NDArray[Any], tiles: NDArray[Any], tile_of: NDArray[Any]
) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """Each tile's rows, with the rows of it and of later tiles that reach into it."""
    from scipy.spatial import KDTree

    rows_of = np.split(np.arange(len(boxes)), np.searchsorted(tile_of, range(1, len(tiles))))
    places = tiles[:, :2] / (tiles[0, 2:] - tiles[0, :2])
    index = KDTree(places)
    for tile, own in enumerate(rows_of):
        if len(own):
            touching = index.query_ball_point(places[tile], 1.001, p=np.inf)
            near = np.concatenate([rows_of[one] for one in touching if one >= tile])
            low, high = np.fmin.reduce(boxes[own, :2]), np.fmax.reduce(boxes[own, 2:])
            yield own, near[((boxes[near, :2] <= high) & (boxes[near, 2:] >= low)).all(axis=1)]


def _best_covers(
    cut: NDArray[Any], covers: NDArray[Any], scores: NDArray[Any], areas: NDArray[Any]
) -> Iterator[tuple[int, int]]:
    """Each cut box with the best box that covers it, if that is larger.

    The smallest come first, so that a corner's score passes through a half to the whole.
    """
    order = np.lexsort((-areas[covers], -scores[covers]))
    cut, best = np.unique(cut[order], return_index=True)
    covers = covers[order][best]
    for pair in np.argsort(areas[cut]):
        if areas[covers[pair]] > areas[cut[pair]]:
            yield cut[pair], covers[pair]


def _at_inner_edge(boxes: NDArray[Any], tiles: NDArray[Any], tile_of: NDArray[Any]) -> NDArray[Any]:
    """Whether each box reaches an edge of its tile that is not the image's own."""
    own, image = tiles[tile_of], [0, 0, *tiles[:, 2:].max(axis=0)]
    margin = np.maximum(_EDGE_PIXELS, _EDGE_SHARE * (tiles[0, 2:] - tiles[0, :2]))
    distances = (boxes - own) * [1, 1, -1, -1]
    return ((distances <= np.tile(margin, 2)) & (own != image)).any(axis=1)


def _areas(boxes: NDArray[Any]) -> NDArray[Any]:
    """Both ends of a side count, as in PaddleDetection's merging."""
    sides = boxes[:, 2:] - boxes[:, :2]
    return np.where((sides < 0).any(axis=1), 0, (sides + 1).prod(axis=1))


def _common_areas(some: NDArray[Any], others: NDArray[Any]) -> NDArray[Any]:
    width, height = (
        np.minimum(some[:, None, axis + 2], others[:, axis + 2])
        - np.maximum(some[:, None, axis], others[:, axis])
        for axis in (0, 1)
    )
    return (width + 1) * (height + 1) * ((width >= 0) & (height >= 0))
