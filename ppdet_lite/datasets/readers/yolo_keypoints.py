"""Tell YOLO's lines of a box and keypoints from its polygons, which may have as many values."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.columns.skeleton import MAX_KEYPOINTS
from ppdet_lite.datasets.polygons import Points

_MIN_ROW_FRACTION = 0.1  # all lines with keypoints are equally long, and polygons seldom are
_MAX_ROWS = 500
_MARGIN = 0.1  # a box may pass the edge of its image by this fraction of its side
_POINT_MARGIN = 0.3  # and keypoints may lie this far outside their box


def keypoint_shapes(rows: Sequence[Sequence[float]]) -> dict[int, tuple[int, int]]:
    """The `kpt_shape` of rows that hold keypoints, by length. A row is a line without its class."""
    by_length: dict[int, list[Sequence[float]]] = {}
    for row in rows:
        if 5 < len(row) <= 5 + 3 * MAX_KEYPOINTS:
            by_length.setdefault(len(row), []).append(row)
    least = _MIN_ROW_FRACTION * sum(map(len, by_length.values()))
    return {
        length: shape
        for length, members in by_length.items()
        if (shape := _shape(np.array(members[:_MAX_ROWS]), is_common=len(members) >= least))
    }


def _shape(rows: NDArray[np.float64], *, is_common: bool) -> tuple[int, int] | None:
    """A keypoint is an x and a y, and may have a visibility or a score as its third value."""
    has_track_ids = (rows[:, -1] % 1 == 0).all()
    for values in (rows[:, 4:], rows[:, 4:-1])[: 1 + has_track_ids]:
        for step in (step for step in (3, 2) if values.shape[1] % step == 0):
            points = values.reshape(len(rows), -1, step)
            has_flags = step == 3 and np.isin(points[..., 2], (0, 1, 2)).all()
            if has_flags and points.shape[1] > 1 and (is_common or (points[..., 2] == 2).any()):
                return points.shape[1], step
            if is_common:
                votes = list(map(_vote, rows[:, :4].reshape(-1, 2, 2), points[..., :2]))
                support = len(votes) - votes.count(False) if has_flags else votes.count(True)
                if support > max(2 * votes.count(False), len(votes) / 4):
                    return points.shape[1], step
    return None


def _vote(box: Points, points: Points) -> bool | None:
    """True for a box and keypoints, False for a polygon, and None if it could be either."""
    centre, sides = box
    offsets = abs(points[(points > 0).any(axis=1)] - centre)  # of the visible points
    is_outside = (offsets > sides * (0.5 + _POINT_MARGIN)).any(axis=1)
    is_in_image = (abs(centre - 0.5) + sides * (0.5 - _MARGIN) <= 0.5).all()
    if not is_in_image or is_outside.sum() > len(offsets) / 5:
        return False
    # As a polygon's second point, the box's sides would lie near the others and cause no crossing.
    reach = np.vstack([sides / 2, offsets[~is_outside]]).max(axis=0) + _MARGIN * sides
    is_outlier = (abs(sides - centre) > reach).any()
    return True if is_outlier or _crosses_itself(np.concatenate([box, points])) else None


def _crosses_itself(polygon: Points) -> bool:
    edges = np.roll(polygon, -1, axis=0) - polygon
    offsets = polygon[None] - polygon[:, None]
    sides = edges[:, None, 0] * offsets[..., 1] - edges[:, None, 1] * offsets[..., 0]
    straddles = sides * np.roll(sides, -1, axis=1) < 0  # edge j has an end on each side of edge i
    return bool((straddles & straddles.T).any())
