"""Columns as the shapes that labelling tools draw."""

from __future__ import annotations

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ppdet_lite.columns.masks import Rle
from ppdet_lite.columns.patches import Patch
from ppdet_lite.tasks.result import Result


def to_label(result: Result) -> Result:
    """The rows that become labels. A classifier ranks all classes, and only its first is one."""
    return result if result.task.has_boxes else result[:1]


def outline_of(rle: Rle) -> NDArray[Any]:
    """[points, 2]: the polygon around a mask's largest part. An empty mask has none."""
    pixels, x, y = Patch.of_rle(rle)
    # Contours run through the pixels' centres. At twice the size those give the pixels' edges.
    doubled = np.ascontiguousarray(pixels).repeat(2, axis=0).repeat(2, axis=1)
    contours, _ = cv2.findContours(doubled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return np.empty((0, 2))
    largest = max(contours, key=cv2.contourArea)
    simple = cv2.approxPolyDP(largest, 2, closed=True)
    return ((simple if len(simple) >= 3 else largest)[:, 0] + 1) // 2 + np.array([x, y], float)


def sides_and_angle(corners: NDArray[Any]) -> tuple[NDArray[Any], float]:
    """A clockwise rectangle's width and height, and the degrees by which its first side turns."""
    edges = np.diff(corners[:3].astype(float), axis=0)
    return np.hypot(*edges.T), math.degrees(math.atan2(edges[0, 1], edges[0, 0])) % 360
