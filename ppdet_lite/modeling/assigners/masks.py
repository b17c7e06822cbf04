"""What a mask head should see in a region."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from ppdet_lite.config import Count, register
from ppdet_lite.structures import Rle, Segmentation

_LEAST_SIDE = 0.1  # pixels


@register
@dataclass(frozen=True)
class MaskAssigner:
    """Draws the part of an outline that lies in a box, stretched to a square."""

    __shared__ = ("mask_resolution",)

    mask_resolution: Count = 14

    def __call__(self, segment: Segmentation, boxes: NDArray[np.floating]) -> NDArray[np.bool_]:
        """One object in each of several boxes: [boxes, resolution, resolution]."""
        side = self.mask_resolution
        corners = boxes[:, :2].astype(np.float64)
        zooms = side / np.maximum(boxes[:, 2:] - corners, _LEAST_SIDE)
        windows = list(zip(corners, zooms, strict=True))
        if isinstance(segment, dict):
            pixels = _decoded(segment)
            return np.array([_resampled(pixels, corner, zoom, side) for corner, zoom in windows])
        return np.array([_drawn(segment, corner, zoom, side) for corner, zoom in windows])


def _drawn(
    polygons: Sequence[NDArray[np.float64]],
    corner: NDArray[np.float64],
    zoom: NDArray[np.float64],
    side: int,
) -> NDArray[np.bool_]:
    if not polygons:
        return np.zeros((side, side), bool)
    outlines = [((polygon - corner) * zoom).ravel().tolist() for polygon in polygons]
    return coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(outlines, side, side))) > 0


def _decoded(mask: Rle) -> NDArray[np.uint8]:
    """0 or 255, so that interpolation has values in between."""
    if isinstance(mask["counts"], list):
        mask = coco_mask.frPyObjects(mask, *mask["size"])
    return np.ascontiguousarray(coco_mask.decode(mask)) * np.uint8(255)


def _resampled(
    pixels: NDArray[np.uint8], corner: NDArray[np.float64], zoom: NDArray[np.float64], side: int
) -> NDArray[np.bool_]:
    first_centre = corner + 0.5 / zoom - 0.5  # OpenCV counts from the centres of pixels
    to_source = np.column_stack([np.diag(1 / zoom), first_centre])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(pixels, to_source, (side, side), flags=flags) > 127
