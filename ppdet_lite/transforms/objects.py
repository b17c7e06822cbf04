"""Moving boxes, polygons and masks along with the pixels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from ppdet_lite.structures import Objects, Rle, Segment
from ppdet_lite.transforms.reading import Size

Matrix = NDArray[np.float64]
"""[2, 3]: takes x, y, 1 to the new x, y."""


def scaling(x: float = 1, y: float = 1, *, shift: tuple[float, float] = (0, 0)) -> Matrix:
    return np.array([[x, 0, shift[0]], [0, y, shift[1]]], np.float64)


def moved(objects: Objects, matrix: Matrix, size: Size) -> Objects:
    """The objects after an affine map onto an image of `size`. A box encloses its old corners."""
    linear, shift = matrix[:, :2].T, matrix[:, 2]
    corners = objects.boxes[:, [[0, 1], [2, 1], [0, 3], [2, 3]]] @ linear + shift
    return replace(
        objects,
        boxes=np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1),
        areas=objects.areas * abs(linear[0, 0] * linear[1, 1] - linear[0, 1] * linear[1, 0]),
        segments=objects.segments
        and tuple(
            _moved_mask(segment, matrix, size)
            if isinstance(segment, dict)
            else [polygon @ linear + shift for polygon in segment]
            for segment in objects.segments
        ),
    )


def scaled(objects: Objects, x: float, y: float, size: Size) -> Objects:
    """`moved`, with boxes rounded as PaddleDetection rounds them.

    Their last bit decides which of several equally good anchors an R-CNN learns from.
    """
    boxes = objects.boxes.astype(np.float32) * np.array([x, y, x, y], np.float32)
    return replace(moved(objects, scaling(x, y), size), boxes=boxes.astype(np.float64))


def clipped(objects: Objects, size: Size) -> Objects:
    return replace(objects, boxes=objects.boxes.clip(0, size[::-1] * 2))


def have_area(boxes: NDArray[np.floating]) -> NDArray[np.bool_]:
    return (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])


def cut_to(objects: Objects, size: Size) -> Objects:
    """What is left of the objects inside an image of `size`. Those with nothing left go."""
    objects = clipped(objects, size)
    left = have_area(objects.boxes)
    if objects.segments:
        segments = tuple(_cut_segment(segment, size) for segment in objects.segments)
        left &= [
            not before or _has_area(after)
            for before, after in zip(objects.segments, segments, strict=True)
        ]
        objects = replace(objects, segments=segments)
    return objects.select(left)


def joined(parts: Sequence[Objects], size: Size) -> Objects:
    """The objects of several images that now share one of `size`."""
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in ("boxes", "labels", "crowd", "difficult", "areas", "weights")
    }
    if all(part.segments is None for part in parts):
        return Objects(**columns)
    segments = tuple(
        _moved_mask(segment, scaling(), size)
        if isinstance(segment, dict) and tuple(segment["size"]) != size
        else segment
        for part in parts
        for segment in part.segments or [[]] * len(part)
    )
    return Objects(**columns, segments=segments)


def warp(image: NDArray[Any], matrix: Matrix, size: Size, interp: int, fill: int) -> NDArray[Any]:
    """OpenCV counts from the centres of pixels, and boxes from their corners."""
    centred = matrix.copy()
    centred[:, 2] += (matrix[:, :2].sum(axis=1) - 1) / 2
    return cv2.warpAffine(image, centred, size[::-1], flags=interp, borderValue=(fill,) * 3)


def _moved_mask(rle: Rle, matrix: Matrix, size: Size) -> Rle:
    if isinstance(rle["counts"], list):
        rle = coco_mask.frPyObjects(rle, *rle["size"])
    # Masks are stored by column, so warping the transpose saves two copies.
    columns = warp(
        coco_mask.decode(rle).T, matrix[::-1, [1, 0, 2]], size[::-1], cv2.INTER_NEAREST, 0
    )
    return coco_mask.encode(columns.T)


def _has_area(segment: Segment) -> bool:
    return bool(coco_mask.area(segment) if isinstance(segment, dict) else segment)


def _cut_segment(segment: Segment, size: Size) -> Segment:
    if isinstance(segment, dict):
        return segment
    kept = []
    for polygon in segment:
        for axis, limit in enumerate(size[::-1]):
            polygon = _cut_polygon(polygon, polygon[:, axis])
            polygon = _cut_polygon(polygon, limit - polygon[:, axis])
        if len(polygon) >= 3:
            kept.append(polygon)
    return kept


def _cut_polygon(points: NDArray[np.float64], depth: NDArray[np.float64]) -> NDArray[np.float64]:
    """Sutherland-Hodgman for one edge. `depth` is how far inside that edge each point lies."""
    inside = depth >= 0
    if inside.all():
        return points
    crosses = inside != np.roll(inside, -1)
    along = np.divide(depth, depth - np.roll(depth, -1), out=np.zeros(len(depth)), where=crosses)
    crossings = points + along[:, None] * (np.roll(points, -1, axis=0) - points)
    return np.stack([points, crossings], axis=1)[np.stack([inside, crosses], axis=1)]
