"""Find the box of a COCO annotation, and check it against the annotation's other fields."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ppdet_lite.columns import Masks
from ppdet_lite.datasets.fields import FieldError, number
from ppdet_lite.datasets.label_files import Record
from ppdet_lite.datasets.polygons import bounds, rectangle, rotated
from ppdet_lite.errors import DataError

Corners = tuple[float, ...]

_SLACK_PIXELS, _SLACK_FRACTION = 1.5, 0.05  # between the sides of boxes that count as the same
_MIN_OVERLAP = 0.7  # of the smaller one, between a bbox and the box round its polygons
_MAX_ODD_FRACTION = 0.1
_MIN_CORNER_COUNT = 3  # fewer may be chance


class Box(NamedTuple):
    corners: Corners
    polygon: Sequence[Sequence[float]] = ()  # the segmentation of a rotated box
    is_off_outline: bool = False


def is_plain(record: Record) -> bool:
    """Whether `bbox` alone gives the box, so that the segmentation and attributes can be freed."""
    with suppress(LookupError, TypeError, ValueError, OverflowError):
        x, y, width, height = record["bbox"]
        if _degrees(record) or not (width or height):
            return False
        if not (polygons := record.get("segmentation")) or not isinstance(polygons, list):
            return True
        xs = [extreme(polygon[::2]) for polygon in polygons for extreme in (min, max)]
        ys = [extreme(polygon[1::2]) for polygon in polygons for extreme in (min, max)]
        return _same_box((x, y, x + width, y + height), (min(xs), min(ys), max(xs), max(ys)))
    return False


class BoxReader:
    """Reads the boxes of annotations, and counts the signs that `bbox` means something else."""

    def __init__(self) -> None:
        self._count = self._corner_count = 0
        self._off_outline: list[str] = []

    def read(self, record: Record, locate: Callable[[], str]) -> Box | None:
        """None if the annotation has no box and no outline. `locate` names it."""
        stated = _stated_values(record.get("bbox"))
        if not any(stated[2:]) and (outline := _outline(record, of_masks=True)):
            return Box(outline)
        if not stated:
            return None
        x, y, width, height = stated
        corners = x, y, x + width, y + height
        outline = _outline(record) if "segmentation" in record and not is_plain(record) else None
        if (degrees := _degrees(record)) and _is_unrotated(corners, record):
            polygon = rotated(rectangle(*corners), degrees)
            is_own_box = not outline or _same_box(corners, outline)
            return Box(bounds(polygon), [polygon.ravel().tolist()] if is_own_box else ())
        self._count += 1
        self._corner_count += _holds_corners(stated, record.get("area"), outline)
        if outline and _overlap(bounds(rectangle(*corners)), outline) < _MIN_OVERLAP:
            self._off_outline.append(locate())
            return Box(corners, is_off_outline=True)
        return Box(corners)

    def refuse_misread(self, source: Path) -> None:
        count, limit = self._count, max(_MAX_ODD_FRACTION * self._count, 1)
        if self._corner_count > limit and self._corner_count >= min(_MIN_CORNER_COUNT, count):
            raise DataError(
                f"{source}: 'bbox' holds two corners (x1, y1, x2, y2), as the areas or outlines "
                "show. COCO's is [x, y, width, height]: write x2 - x1 and y2 - y1."
            )
        if len(self._off_outline) > limit:
            raise DataError(
                f"{self._off_outline[0]}: its bbox lies away from its own polygons, as "
                f"{len(self._off_outline)} of {count} do. Remove 'bbox' or 'segmentation', "
                "whichever is wrong. A bbox is the top left corner's x and y, width and height, "
                "in pixels and not as shares of the image."
            )


def _holds_corners(stated: Corners, area: object, outline: Corners | None) -> bool:
    """Whether the area or the outline is that of `stated` as x1, y1, x2 and y2."""
    x1, y1, x2, y2 = stated
    if x2 <= x1 or y2 <= y1 or _same_box(stated, (x1, y1, x1 + x2, y1 + y2)):
        return False
    areas = ((x2 - x1 + extra) * (y2 - y1 + extra) for extra in (0, 1))
    stated_area = number(area or 0, "area")  # which may be rounded
    has_area = any(math.isclose(stated_area, one, rel_tol=0.002, abs_tol=0.5) for one in areas)
    # A loose box near the image's corner would pass `_same_box`.
    has_outline = outline and np.allclose(stated, outline, rtol=0, atol=_SLACK_PIXELS)
    return bool((stated_area and has_area) or has_outline)


def _stated_values(box: object) -> Corners:
    if not box or box in ([[]], [None] * 4):
        return ()
    if not isinstance(box, list) or len(box) != 4:
        raise FieldError(f"'bbox' must be [x, y, width, height], not {reprlib.repr(box)}")
    return tuple(map(number, box, ("bbox[0]", "bbox[1]", "bbox[2]", "bbox[3]")))


def _degrees(record: Record) -> float:
    """CVAT's rotation, clockwise about the centre."""
    attributes = record.get("attributes")
    degrees = attributes.get("rotation") if isinstance(attributes, dict) else None
    return number(degrees, "rotation") if degrees else 0


def _outline(record: Record, *, of_masks: bool = False) -> Corners | None:
    """The box round the segmentation's polygons, or with `of_masks` also round its RLE."""
    stated = record.get("segmentation")
    if not stated or (isinstance(stated, dict) and not of_masks):
        return None
    with suppress(ValueError):  # it is reported if masks are read
        x1, y1, x2, y2 = Masks.of([Masks.parse(stated)]).bounds(np.zeros((1, 4)))[0].tolist()
        return (x1, y1, x2, y2) if x1 < x2 and y1 < y2 else None
    return None


def _is_unrotated(corners: Corners, record: Record) -> bool:
    """CVAT also leaves `rotation` on an ellipse that it saves as a mask, with that mask's box."""
    if not (outline := _outline(record, of_masks=True)) or not _same_box(corners, outline):
        return True
    polygons = Masks.parse(record["segmentation"])
    return isinstance(polygons, list) and len(set(np.concatenate(polygons)[:, 0])) == 2


def _same_box(one: Corners, other: Corners) -> bool:
    x = _SLACK_PIXELS + _SLACK_FRACTION * (other[2] - other[0])
    y = _SLACK_PIXELS + _SLACK_FRACTION * (other[3] - other[1])
    is_same_x = abs(one[0] - other[0]) <= x and abs(one[2] - other[2]) <= x
    return is_same_x and abs(one[1] - other[1]) <= y and abs(one[3] - other[3]) <= y


def _overlap(*boxes: Corners) -> float:
    """The fraction of the smaller box that lies in the other, with a pixel's slack on each side."""
    low, high = np.array(boxes)[:, :2] - 1, np.array(boxes)[:, 2:] + 1
    shared = (high.min(axis=0) - low.max(axis=0)).clip(0).prod()
    return float(shared / (high - low).prod(axis=1).min())
