"""Count the tracks that cross lines and enter zones, by class."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from ppdet_lite.errors import UserError
from ppdet_lite.tracking.kalman import Box
from ppdet_lite.tracking.track import Trails

logger = logging.getLogger(__name__)

Point = NDArray[np.float64]
Shapes = Mapping[str, Any] | Sequence[Any] | None
"""The points of each line or zone: by name, or in a list."""
Counts = dict[str, dict[str, dict[str, int]]]
"""By the name of a line or a zone, then "in" and "out" or "entered" and "inside", then class."""

_MAX_PIXELS = 1_000_000
_ANCHORS = {"center": 0.5, "bottom": 1.0}


@dataclass
class _Position:
    """Where a track is, relative to one line. A side is 1 or -1."""

    point: Point
    side: int = 0  # where it last stood clear of the line; 0 until it has
    crossings: int = 0  # since then, between the line's ends: in minus out
    distance: float = 0  # in half sides of its box


class Line:
    """A crossing is "in" if it goes to the right of someone who looks from start to end.

    It counts once the anchor is half the box's shorter side past the line, so an object that
    lingers there is counted once. Half of that is enough where a track starts or ends.
    """

    def __init__(self, name: str, points: NDArray[np.float64]) -> None:
        if len(points) != 2 or np.allclose(points[0], points[1], rtol=0):
            raise UserError(f"The line '{name}' needs two different points: x1, y1, x2, y2.")
        self.name, self.points = name, points
        self._length = float(np.linalg.norm(points[1] - points[0]))
        self._along = (points[1] - points[0]) / self._length
        self.inward = np.array([-self._along[1], self._along[0]])
        self.counts: dict[str, Counter[str]] = {"in": Counter(), "out": Counter()}
        self._positions: dict[int, _Position] = {}

    def move(self, track: int, name: str, point: Point, box: Box) -> None:
        position = self._positions.setdefault(track, _Position(point))
        before, now = ((one - self.points[0]) @ self.inward for one in (position.point, point))
        if (before > 0) != (now > 0):
            crossing = position.point + (point - position.point) * before / (before - now)
            if 0 <= (crossing - self.points[0]) @ self._along <= self._length:
                position.crossings += 1 if now > 0 else -1
        position.point, position.distance = point, 2 * now / min(box[2:] - box[:2])
        self._count_if_clear(track, name, 1 if position.side else 0.5)

    def end(self, track: int, name: str) -> None:
        self._count_if_clear(track, name, 0.5)
        del self._positions[track]

    def _count_if_clear(self, track: int, name: str, margin: float) -> None:
        position = self._positions[track]
        if abs(position.distance) < margin:
            return
        side = 1 if position.distance > 0 else -1
        if side == -position.side and side * position.crossings > 0:
            self.counts[direction := "in" if side > 0 else "out"][name] += 1
            logger.info("%s: %s #%d went %s", self.name, name, track, direction)
        position.side, position.crossings = side, 0


class Zone:
    """A polygon, or a rectangle by two corners. A track enters once, however often it returns."""

    def __init__(self, name: str, points: NDArray[np.float64]) -> None:
        if len(points) == 2:
            (x1, y1), (x2, y2) = points
            points = np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2)])
        self.name, self.points = name, points
        self._contour = points.astype(np.float32)
        if not cv2.contourArea(cv2.convexHull(self._contour)):
            raise UserError(f"The zone '{name}' has no area. Give two corners, or a polygon's.")
        self._entered: Counter[str] = Counter()
        self._visitors: set[int] = set()
        self._inside: dict[int, str] = {}

    @property
    def counts(self) -> dict[str, Counter[str]]:
        return {"entered": self._entered, "inside": Counter(self._inside.values())}

    def move(self, track: int, name: str, point: Point, box: Box) -> None:
        if cv2.pointPolygonTest(self._contour, point.tolist(), measureDist=False) < 0:
            self._inside.pop(track, None)
            return
        self._inside[track] = name
        if track not in self._visitors:
            self._visitors.add(track)
            self._entered[name] += 1
            logger.info("%s: %s #%d entered", self.name, name, track)

    def end(self, track: int, name: str) -> None:
        self._visitors.discard(track)
        self._inside.pop(track, None)


class Counters:
    """The lines and zones of one video. `anchor` is the point of a box that they follow."""

    def __init__(
        self, lines: Shapes, zones: Shapes, anchor: Literal["center", "bottom"] = "center"
    ) -> None:
        if anchor not in tuple(_ANCHORS):
            raise UserError(f"anchor is {anchor!r}, but must be 'center' or 'bottom'.")
        self._height = _ANCHORS[anchor]
        self.lines = [Line(*one) for one in _named_points(lines, "line")]
        self.zones = [Zone(*one) for one in _named_points(zones, "zone")]
        self.all: list[Line | Zone] = [*self.lines, *self.zones]
        for name in {one.name for one in self.lines} & {one.name for one in self.zones}:
            raise UserError(f"A line and a zone are both named '{name}'. Rename one.")
        self._names: dict[int, str] = {}  # the class of each track

    @property
    def counts(self) -> Counts:
        return {
            one.name: {kind: dict(by_class) for kind, by_class in one.counts.items()}
            for one in self.all
        }

    def anchor_of(self, box: Box) -> Point:
        return box[:2] + (box[2:] - box[:2]) * (0.5, self._height)

    def update(self, names: Mapping[int, str], trails: Trails) -> None:
        """`names` has the class of each track that is seen in this frame."""
        for track, name in names.items():
            for seen in trails[track][-1 if track in self._names else 0 :]:
                for one in self.all:
                    one.move(track, name, self.anchor_of(seen.box), seen.box)
            self._names[track] = name
        for track in self._names.keys() - trails.keys():
            name = self._names.pop(track)
            for one in self.all:
                one.end(track, name)

    def finish(self) -> None:
        """End all tracks at the lines. The zones keep what is inside them."""
        while self._names:
            track, name = self._names.popitem()
            for line in self.lines:
                line.end(track, name)

    def require_in_picture(self, height: int, width: int) -> None:
        """A line or a zone that nothing can reach would count 0 without a word."""
        for one in self.all:
            low, high = one.points.min(axis=0), one.points.max(axis=0)
            if (high <= 1).all() or (high < 0).any() or (low > (width, height)).any():
                raise UserError(
                    f"'{one.name}' misses the picture, which is {width}x{height}. Give its points "
                    "in pixels."
                )


def _named_points(shapes: Shapes, kind: str) -> list[tuple[str, NDArray[np.float64]]]:
    if not isinstance(shapes, Iterable | None):
        raise UserError(f"{kind}s is {shapes!r}, but must be a list or a dict of {kind}s.")
    if not isinstance(shapes, Mapping):
        listed = () if shapes is None else shapes
        shapes = {f"{kind} {number}": one for number, one in enumerate(listed, 1)}
    named = []
    for name, stated in shapes.items():
        try:
            points = np.asarray(stated, np.float64).reshape(-1, 2)
        except (TypeError, ValueError, OverflowError):
            points = np.empty((0, 2))
        if len(points) < 2 or not (abs(points) < _MAX_PIXELS).all():
            raise UserError(
                f"The {kind} '{name}' is {stated!r}, but must be the x and y of two or more "
                "points, in pixels."
            )
        named.append((str(name), points))
    return named
