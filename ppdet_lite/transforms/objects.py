"""Transforming an image's objects along with its pixels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.structures import Objects
from ppdet_lite.structures.columns import concat_columns
from ppdet_lite.structures.geometry import Matrix, Size, scaling


def moved(objects: Objects, matrix: Matrix, size: Size) -> Objects:
    """The objects after an affine transform onto an image of `size`."""
    linear, shift = matrix[:, :2].T, matrix[:, 2]
    corners = objects.boxes[:, [[0, 1], [2, 1], [0, 3], [2, 3]]] @ linear + shift
    boxes = np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)
    extra = {name: column.warp(matrix, size) for name, column in objects.extra.items()}
    if np.count_nonzero(linear) > 2:  # a rotation or a shear, which loosens the boxes
        for column in extra.values():
            boxes = column.bounds(boxes)
    areas = objects.areas * abs(linear[0, 0] * linear[1, 1] - linear[0, 1] * linear[1, 0])
    return replace(objects, boxes=boxes, areas=areas, extra=extra)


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
    """The objects clipped to an image of `size`, without those that lie outside it."""
    objects, extra = clipped(objects, size), {}
    keep = have_area(objects.boxes)
    for name, column in objects.extra.items():
        extra[name], is_visible = column.clip(size)
        keep &= is_visible
    return replace(objects, extra=extra).select(keep)


def joined(parts: Sequence[Objects], size: Size) -> Objects:
    """The objects of several images that now share one of `size`."""
    fields: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in ("boxes", "labels", "crowd", "difficult", "areas", "weights")
    }
    return Objects(**fields, extra=concat_columns(parts, size))
