"""The shapes that labelling tools draw, as polygons: arrays of [points, 2], x and y."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.float64]

ROTATED_BOX, OTHER_OUTLINE = "an outline that is a rotated box", "an outline that is no box"
"""What `LabelTable.fields` holds besides the keys, for the outlines that were seen."""

_ANGLES = np.linspace(0, 2 * np.pi, 32, endpoint=False)
_DECIMALS = 6  # so that a quarter turn keeps whole pixels


def rectangle(x1: float, y1: float, x2: float, y2: float) -> Points:
    return np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]], np.float64)


def bounds(points: Points) -> tuple[float, ...]:
    """The x1, y1, x2 and y2 of the box round these points."""
    return (*points.min(axis=0).tolist(), *points.max(axis=0).tolist())


def note_outline(stated: Any, fields: set[str]) -> None:
    """Add the kind of a COCO segmentation to `fields`, unless it is an upright box."""
    if not stated or OTHER_OUTLINE in fields:
        return
    with suppress(TypeError, ValueError, OverflowError), np.errstate(over="ignore"):
        corners = np.array(stated, np.float32).reshape(4, 2)
        if all(len(set(values)) <= 2 for values in corners.T.tolist()):
            return
        if cv2.isContourConvex(corners):
            return fields.add(ROTATED_BOX)
    fields.add(OTHER_OUTLINE)


def rotated(points: Points, degrees: float, pivot: Sequence[float] | None = None) -> Points:
    """Rotate clockwise on the screen, by default about the mean of the points."""
    centre = points.mean(axis=0) if pivot is None else np.asarray(pivot)
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return ((points - centre) @ np.array([[cos, sin], [-sin, cos]]) + centre).round(_DECIMALS)


def ellipse(cx: float, cy: float, rx: float, ry: float, degrees: float = 0) -> Points:
    return ellipse_in(rotated(rectangle(cx - rx, cy - ry, cx + rx, cy + ry), degrees))


def ellipse_in(frame: Points) -> Points:
    """The ellipse that touches the four sides of `frame`. The polygon has the ellipse's own box."""
    axes = (frame[[1, 3]] - frame[0]) / 2
    outermost = np.arctan2(axes[1], axes[0])
    angles = np.concatenate([_ANGLES, outermost, outermost + np.pi]) % (2 * np.pi)
    angles = np.unique(angles.round(_DECIMALS))
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return (frame.mean(axis=0) + circle @ axes).round(_DECIMALS)
