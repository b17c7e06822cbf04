"""The geometry of quadrilaterals, as arrays [..., 4, 2] of their corners' x and y."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Quads = NDArray[np.float64]

_UNIT_SQUARE = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2
_TINY = 1e-12
_ANGLE_ERROR = 1e-3  # in degrees; OpenCV computes in float32
_PAIRS_AT_ONCE = 1 << 14


def of_boxes(boxes: NDArray[Any]) -> Quads:
    """The corners of upright boxes [..., 4], clockwise from the top left."""
    return np.asarray(boxes, np.float64)[..., [[0, 1], [2, 1], [2, 3], [0, 3]]]


def enclosing_boxes(quads: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([quads.min(axis=-2), quads.max(axis=-2)], axis=-1)


def of_rectangle(x: float, y: float, width: float, height: float, radians: float) -> Quads:
    """The corners of a rectangle that is turned clockwise on the screen, about its centre."""
    cos, sin = np.cos(radians), np.sin(radians)
    return (_UNIT_SQUARE * (width, height)) @ np.array([[cos, sin], [-sin, cos]]) + (x, y)


def smallest_rectangle(points: NDArray[Any], least_degrees: float = 0) -> tuple[float, ...]:
    """The arguments of `of_rectangle`, with an angle under a quarter turn above `least_degrees`."""
    origin = points[0].astype(np.float64)
    (x, y), sides, degrees = cv2.minAreaRect((points - origin).astype(np.float32))
    turns, rest = divmod(degrees - least_degrees + _ANGLE_ERROR, 90)
    width, height = sides[::-1] if turns % 2 else sides
    degrees = least_degrees + max(rest - _ANGLE_ERROR, 0)
    return *(origin + np.array([x, y])).tolist(), width, height, float(np.radians(degrees))


def signed_areas(quads: NDArray[Any]) -> NDArray[np.float64]:
    """Positive for corners that go clockwise on the screen."""
    diagonals = np.subtract(quads[..., 2:, :], quads[..., :2, :], dtype=np.float64)
    (x1, y1), (x2, y2) = np.moveaxis(diagonals, (-2, -1), (0, 1))
    return (x1 * y2 - y1 * x2) / 2


def areas(quads: NDArray[Any]) -> NDArray[np.float64]:
    return abs(signed_areas(quads))


def intersections(some: NDArray[Any], others: NDArray[Any]) -> NDArray[np.float64]:
    """[some, others]: the area that each pair shares."""
    one, other = enclosing_boxes(some)[:, None], enclosing_boxes(others)
    is_near = ((one[..., :2] < other[:, 2:]) & (other[:, :2] < one[..., 2:])).all(axis=2)
    shared, (rows, columns) = np.zeros(is_near.shape), np.nonzero(is_near)
    shared[rows, columns] = paired_intersections(some[rows], others[columns])
    return shared


def ious(some: NDArray[Any], others: NDArray[Any], is_crowd: Any = False) -> NDArray[np.float64]:
    """[some, others]. As in COCO, the overlap with a crowd is a fraction of the first's area."""
    shared, own = intersections(some, others), areas(some)[:, None]
    return shared / np.where(is_crowd, own, own + areas(others) - shared).clip(min=_TINY)


def paired_ious(some: NDArray[Any], others: NDArray[Any]) -> NDArray[np.float64]:
    shared = paired_intersections(some, others)
    return shared / (areas(some) + areas(others) - shared).clip(min=_TINY)


def paired_intersections(some: NDArray[Any], others: NDArray[Any]) -> NDArray[np.float64]:
    parts = (slice(at, at + _PAIRS_AT_ONCE) for at in range(0, len(some), _PAIRS_AT_ONCE))
    return np.concatenate([[], *(_shared_areas(some[part], others[part]) for part in parts)])


def _shared_areas(some: NDArray[Any], others: NDArray[Any]) -> NDArray[np.float64]:
    """Exact, and with no special case for edges that touch or coincide.

    A polygon is the signed sum of the trapezoids under its edges. So the intersection is the
    signed sum, over all pairs of edges, of the area under the lower one. All of that cancels,
    except for half the area between the two edges.
    """
    a, b = _Edges(some[:, :, None]), _Edges(others[:, None])
    left = np.maximum(a.left, b.left)
    right = np.maximum(np.minimum(a.right, b.right), left)
    first, last = (a.y_at(x) - b.y_at(x) for x in (left, right))
    total = abs(first) + abs(last)
    mean_gap = total / 2 + np.minimum(first * last, 0) / total.clip(min=_TINY)
    return abs((a.direction * b.direction * (right - left) * mean_gap).sum(axis=(1, 2))) / 2


class _Edges:
    """The edges of quadrilaterals [N, 4, 1, 2] or [N, 1, 4, 2]."""

    def __init__(self, corners: NDArray[Any]) -> None:
        self._x, self._y = np.moveaxis(corners.astype(np.float64), -1, 0)
        x, y = (np.roll(values, -1, axis=(1, 2)) for values in (self._x, self._y))
        self.left, self.right = np.minimum(self._x, x), np.maximum(self._x, x)
        self.direction = np.sign(x - self._x)
        self._slope = (y - self._y) / np.where(self.direction, x - self._x, 1)

    def y_at(self, x: NDArray[np.float64]) -> NDArray[np.float64]:
        return self._y + self._slope * (x.clip(self.left, self.right) - self._x)
