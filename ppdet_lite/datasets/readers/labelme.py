"""LabelMe's format: a JSON file of shapes for each image."""

from __future__ import annotations

import reprlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ppdet_lite.columns.keypoints import KEYPOINTS, VISIBLE, NamedPoints
from ppdet_lite.datasets.classes import class_name
from ppdet_lite.datasets.fields import FieldError, flag, image_size, point_pairs
from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.label_files import JsonFile, located
from ppdet_lite.datasets.polygons import Points, bounds, ellipse, ellipse_in, rectangle
from ppdet_lite.datasets.skeletons import StatedSkeleton
from ppdet_lite.datasets.table import TableBuilder

_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_POLYGONS = ("polygon", "rotation", "oriented_rectangle", "quadrilateral")
_BOXES = ("rectangle", "mask", "cuboid")


class Point(NamedTuple):
    """A keypoint, whose name is its label."""

    name: str
    x: float
    y: float
    visibility: int
    group: str | None


class _LabelMeFile(JsonFile):
    format_name = "LabelMe"
    advice = "If it is not a label file, move it out of the data's folder."


def image_name(path: Path) -> str:
    return str(_LabelMeFile(path).content.get("imagePath") or "")


def embeds_image(path: Path) -> bool:
    return bool(_LabelMeFile(path).content.get("imageData"))


def add_image(image: Path, path: Path | None, builder: TableBuilder, findings: Findings) -> None:
    """Polygons with the same label and `group_id` are parts of one object."""
    assert path is not None
    file = _LabelMeFile(path)
    with located(path):
        size = image_size(file.content.get("imageHeight"), file.content.get("imageWidth"))
    row = builder.add_image(str(image), size)
    objects: dict[tuple[str, bool, object], list[Points]] = {}
    groups: dict[object, str | None] = {}
    plain_boxes = set()
    points: list[Point] = []

    def collect(shape: dict[str, Any]) -> None:
        kind = str(shape.get("shape_type") or "polygon").strip().lower()
        group = None if shape.get("group_id") in (None, "") else str(shape["group_id"])
        if kind == "point":
            with suppress(FieldError):  # a faulty point is reported as left out
                return points.append(_point(shape, group))
        if kind in _WITHOUT_AREA:
            return findings.add("not_a_region", path)
        if (name := class_name(shape.get("label"), "label")) == "__ignore__":
            return findings.add("ignored_region", path)
        difficult = flag(shape.get("difficult"), "difficult")
        key = name, difficult, group if group and kind == "polygon" else len(objects)
        groups[key] = group
        if kind in _BOXES:
            plain_boxes.add(len(objects))
        objects.setdefault(key, []).append(_polygon(kind, point_pairs(shape.get("points"))))

    file.each("shapes", collect)
    boxes = [bounds(np.concatenate(polygons)) for polygons in objects.values() if points]
    keypoints, left_out = _assign_points(points, list(groups.values()), boxes)
    findings.add("not_a_region", *[path] * left_out)
    for position, ((name, difficult, _), polygons) in enumerate(objects.items()):
        fields: dict[str, Any] = {KEYPOINTS: keypoints[position]} if position in keypoints else {}
        for one in fields.values():
            builder.add_skeleton(StatedSkeleton(str(path), len(one.names), one.names))
        with located(path):
            label = builder.label(name)
            if position in plain_boxes:
                fields["segmentation"] = []
            builder.add_polygons(row, polygons, label, difficult=difficult, fields=fields)


def _point(shape: dict[str, Any], group: str | None) -> Point:
    """The flag `occluded`, or X-AnyLabeling's `difficult`, marks a hidden point."""
    flags = shape["flags"] if isinstance(shape.get("flags"), dict) else {}
    is_hidden = bool(flags.get("occluded")) or flag(shape.get("difficult"), "difficult")
    x, y = point_pairs(shape.get("points"))[0].tolist()
    return Point(class_name(shape.get("label"), "label"), x, y, VISIBLE - is_hidden, group)


def _assign_points(
    points: Sequence[Point], groups: Sequence[str | None], boxes: Sequence[Sequence[float]]
) -> tuple[dict[int, NamedPoints], int]:
    """The points of each object, by its position, and how many points are left out.

    A point belongs to the one object with its `group_id`, or without that to the one whose box
    holds it. Points with one name in one object are left out too.
    """
    members: dict[str | None, list[int]] = {}
    for row, group in enumerate(groups):
        members.setdefault(group, []).append(row)
    by_object: dict[int, list[Point]] = {}
    for point in points:
        rows = members.get(point.group, [])
        if point.group is None:
            rows = [
                row
                for row, (x1, y1, x2, y2) in enumerate(boxes)
                if x1 <= point.x <= x2 and y1 <= point.y <= y2
            ]
        if len(rows) == 1:
            by_object.setdefault(rows[0], []).append(point)
    fields = {}
    for row, own in by_object.items():
        counts = Counter(point.name for point in own)
        if kept := [point for point in own if counts[point.name] == 1]:
            values = [value for point in kept for value in (point.x, point.y, point.visibility)]
            fields[row] = NamedPoints(tuple(point.name for point in kept), values, False)
    return fields, len(points) - sum(len(one.names) for one in fields.values())


def _polygon(kind: str, points: Points) -> Points:
    if kind in _POLYGONS:
        return points
    if kind in _BOXES:
        return rectangle(*bounds(points))
    if kind == "circle" and len(points) == 2:
        radius = float(np.linalg.norm(points[1] - points[0]))
        return ellipse(points[0, 0], points[0, 1], radius, radius)
    if kind == "ellipse" and len(points) in (2, 4):  # the corners of its frame
        return ellipse_in(points if len(points) == 4 else rectangle(*bounds(points)))
    raise FieldError(f"a {reprlib.repr(kind)} of {len(points)} points is not a supported shape")
