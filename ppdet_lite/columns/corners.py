"""Rotated boxes as a column: the four corners of each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ppdet_lite.columns import quads
from ppdet_lite.columns.masks import Masks, Segmentation, clip_polygon
from ppdet_lite.columns.patches import Patch
from ppdet_lite.structures.columns import Colour, Column, padded
from ppdet_lite.structures.geometry import Matrix, Size

CORNERS = "corners"  # the column's name

_REVERSED = [0, 3, 2, 1]
_CLOSE_PIXELS = 0.5
_FRACTION_BITS = 4  # of the coordinates that OpenCV draws
_FAR = 1 << 20


class Corners(Column):
    """`values` is [N, 4, 2]: x and y, clockwise on the screen. Labels need not be rectangles."""

    label_key = Masks.key
    is_optional = True

    @classmethod
    def parse(cls, stated: Any) -> Any:
        """Any other outline than a convex one of four corners gives the smallest rectangle."""
        outline = Masks.parse(stated)
        if not len(points := _points(outline)):
            return None
        if len(points) == 5 and np.array_equal(points[0], points[-1]):
            points = points[:4]
        if len(points) == 4 and cv2.isContourConvex((points - points[0]).astype(np.float32)):
            return points if quads.signed_areas(points) > 0 else points[_REVERSED]
        return quads.of_rectangle(*quads.smallest_rectangle(points))

    @classmethod
    def parse_result(cls, stated: Any) -> quads.Quads:
        return super().parse(stated).reshape(4, 2)

    @classmethod
    def from_box(cls, box: NDArray[np.float64]) -> quads.Quads:
        return quads.of_boxes(box)

    @classmethod
    def of(cls, values: Sequence[Any]) -> Corners:
        return cls(np.array(values, np.float64).reshape(-1, 4, 2))

    @classmethod
    def from_output(cls, output: NDArray[Any], rows: NDArray[np.intp], size: Size) -> Corners:
        return cls(output[rows].reshape(-1, 4, 2))

    @classmethod
    def collate(cls, parts: Sequence[Corners], valid: NDArray[np.bool_]) -> NDArray[Any]:
        """[B, N, 5]: the centre's x and y, the width, the height, and 0 to under pi / 2 radians."""
        rectangles = [quads.smallest_rectangle(one) for part in parts for one in part.values]
        return padded(np.reshape(rectangles, (-1, 5)), valid)

    @classmethod
    def from_collated(cls, rows: NDArray[Any]) -> Corners:
        return cls.of([quads.of_rectangle(*row) for row in rows])

    def warp(self, matrix: Matrix, size: Size) -> Corners:
        moved = self.values @ matrix[:, :2].T + matrix[:, 2]
        return Corners(moved[:, _REVERSED] if np.linalg.det(matrix[:, :2]) < 0 else moved)

    def clip(self, size: Size) -> tuple[Corners, NDArray[np.bool_]]:
        """A box keeps its angle, and shrinks to what is visible. So a corner may stay outside."""
        values, boxes = self.values.copy(), quads.enclosing_boxes(self.values)
        inside = boxes.clip(0, size[::-1] * 2)
        is_visible = (inside[:, 2] > inside[:, 0]) & (inside[:, 3] > inside[:, 1])
        for row in np.flatnonzero(is_visible & (inside != boxes).any(axis=1)):
            visible = clip_polygon(values[row], size)
            is_visible[row] = len(visible) >= 3
            if is_visible[row]:
                values[row] = _box_around(visible, quads.smallest_rectangle(values[row])[4])
        return Corners(values), is_visible

    def bounds(self, boxes: NDArray[Any]) -> NDArray[Any]:
        return quads.enclosing_boxes(self.values)

    def box_corners(self) -> NDArray[Any]:
        return self.values

    def draw(self, pixels: NDArray[np.uint8], colours: Sequence[Colour], line: int) -> None:
        centred = np.nan_to_num(self.values - 0.5).clip(-_FAR, _FAR)  # OpenCV counts from centres
        fixed = np.rint(centred * (1 << _FRACTION_BITS)).astype(np.int32)
        for points, colour in zip(fixed, colours, strict=True):
            cv2.polylines(pixels, [points], True, colour, line, cv2.LINE_AA, _FRACTION_BITS)

    def is_close(self, row: int, other: Corners, other_row: int) -> bool:
        return np.allclose(self.values[row], other.values[other_row], rtol=0, atol=_CLOSE_PIXELS)


def _points(outline: Segmentation) -> NDArray[np.float64]:
    """The corners of all the polygons, or of the mask's outermost pixels."""
    if not isinstance(outline, dict):
        return np.concatenate([np.zeros((0, 2)), *outline])
    pixels, x, y = Patch.of_rle(outline)
    if not pixels.any():
        return np.zeros((0, 2))
    hull = cv2.convexHull(cv2.findNonZero(np.ascontiguousarray(pixels))).reshape(-1, 1, 2)
    return (hull + quads.of_boxes(np.array([x, y, x + 1, y + 1]))).reshape(-1, 2)


def _box_around(points: NDArray[Any], radians: float) -> quads.Quads:
    cos, sin = np.cos(radians), np.sin(radians)
    axes = np.array([[cos, sin], [-sin, cos]])
    return quads.of_boxes(quads.enclosing_boxes(points @ axes.T)) @ axes
