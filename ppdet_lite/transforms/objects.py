"""Geometric operations on an image's objects: their boxes and their columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.structures import IgnoreRegions, Objects
from ppdet_lite.structures.columns import concat_columns
from ppdet_lite.structures.geometry import Matrix, Size, scaling


def box_areas(boxes: NDArray[Any]) -> NDArray[Any]:
    return (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)


def warp_objects(objects: Objects, matrix: Matrix, size: Size) -> Objects:
    """Apply an affine transform onto an image of `size`."""
    linear, boxes = matrix[:, :2].T, warp_boxes(objects.boxes, matrix)
    extra = {name: column.warp(matrix, size) for name, column in objects.extra.items()}
    areas = objects.areas * abs(linear[0, 0] * linear[1, 1] - linear[0, 1] * linear[1, 0])
    if (ignored := objects.ignored) is not None:
        ignored = ignored._replace(boxes=warp_boxes(ignored.boxes, matrix))
    return replace(objects, boxes=boxes, areas=areas, extra=extra, ignored=ignored)


def warp_boxes(boxes: NDArray[np.floating], matrix: Matrix) -> NDArray[np.floating]:
    corners = boxes[:, [[0, 1], [2, 1], [0, 3], [2, 3]]] @ matrix[:, :2].T + matrix[:, 2]
    return np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)


def tighten_boxes(objects: Objects, size: Size) -> Objects:
    """Fit the boxes to the columns, such as masks, after a rotation or a shear loosened them."""
    for column in objects.extra.values():
        objects = replace(objects, boxes=column.bounds(objects.boxes))
    return clip_objects(objects, size, clip_columns=False)


def resize_objects(objects: Objects, x: float, y: float, size: Size) -> Objects:
    """Scale by `x` and `y`, and clip the boxes to `size`.

    Boxes are multiplied in float32, as in PaddleDetection, since their last bit breaks the ties
    between anchors in an R-CNN.
    """
    boxes = objects.boxes.astype(np.float32) * np.array([x, y, x, y], np.float32)
    boxes = boxes.astype(np.float64).clip(0, size[::-1] * 2)
    return replace(warp_objects(objects, scaling(x, y), size), boxes=boxes)


def clip_objects(objects: Objects, size: Size, *, clip_columns: bool = True) -> Objects:
    """Clip to an image of `size`, and drop the objects that lie outside it."""
    boxes, extra = objects.boxes.clip(0, size[::-1] * 2), dict(objects.extra)
    keep = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
    if clip_columns:
        for name, column in objects.extra.items():
            extra[name], is_visible = column.clip(size)
            keep &= is_visible
    if (ignored := objects.ignored) is not None:
        ignored = ignored._replace(boxes=ignored.boxes.clip(0, size[::-1] * 2))
    return replace(objects, boxes=boxes, extra=extra, ignored=ignored).select(keep)


def concat_objects(parts: Sequence[Objects], size: Size) -> Objects:
    """Concatenate the objects of several images that were combined into one of `size`."""
    fields: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in ("boxes", "labels", "crowd", "difficult", "areas", "weights")
    }
    ignored = IgnoreRegions.concat(part.ignored for part in parts)
    return Objects(**fields, extra=concat_columns(parts, size), ignored=ignored)
