"""LabelMe's points as keypoints. A point's label is its name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ppdet_lite.columns.keypoints import NamedPoints


class Point(NamedTuple):
    name: str
    x: float
    y: float
    visibility: int
    group: str | None


def share_out(
    points: Sequence[Point], groups: Sequence[str | None], boxes: Sequence[Sequence[float]]
) -> tuple[dict[int, NamedPoints], int]:
    """The points of each object, by its position, and how many points are left out.

    A point belongs to the one object with its `group_id`, or without that to the one whose box
    holds it. Namesakes in one object are left out too.
    """
    members: dict[str | None, list[int]] = {}
    for row, group in enumerate(groups):
        members.setdefault(group, []).append(row)
    owned: dict[int, list[Point]] = {}
    for point in points:
        rows = members.get(point.group, [])
        if point.group is None:
            rows = [
                row
                for row, (x1, y1, x2, y2) in enumerate(boxes)
                if x1 <= point.x <= x2 and y1 <= point.y <= y2
            ]
        if len(rows) == 1:
            owned.setdefault(rows[0], []).append(point)
    fields = {}
    for row, own in owned.items():
        counts = Counter(point.name for point in own)
        if kept := [point for point in own if counts[point.name] == 1]:
            values = [value for point in kept for value in (point.x, point.y, point.visibility)]
            fields[row] = NamedPoints(tuple(point.name for point in kept), values, False)
    return fields, len(points) - sum(len(one.names) for one in fields.values())
