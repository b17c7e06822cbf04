"""The training targets of a mask head."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ppdet_lite.batches import Targets
from ppdet_lite.columns import MASKS, Segmentation
from ppdet_lite.columns.masks import as_rle, decode_mask
from ppdet_lite.columns.patches import Patch
from ppdet_lite.config import Count, register
from ppdet_lite.errors import DataError

_Floats = NDArray[np.float64]
_MIN_SIDE = 0.1  # pixels


def require_masks(targets: Targets) -> None:
    if any(targets.counts) and MASKS not in targets.extra:
        raise DataError(
            "This model predicts masks, but the batch's objects have none. Use labels with "
            "segmentations, and add gt_poly to the data set's data_fields."
        )


def has_mask(targets: Targets) -> NDArray[np.bool_]:
    """[B, N]: false for padding, and for an object that is labelled only with a box."""
    found = np.zeros(targets.labels.shape, bool)
    for row, column in zip(found, targets.extra.get(MASKS, ()), strict=False):
        row[: len(column)] = [bool(one) for one in column.values]
    return found


@register
@dataclass(frozen=True)
class MaskAssigner:
    """Crops a segmentation to a box, and resizes it to a square."""

    __shared__ = ("mask_resolution",)

    mask_resolution: Count = 14

    def __call__(self, mask: Segmentation, boxes: NDArray[np.floating]) -> NDArray[np.bool_]:
        """One object's mask in each of `boxes`: [boxes, resolution, resolution]."""
        side = self.mask_resolution
        corners = boxes[:, :2].astype(np.float64)
        scales = side / np.maximum(boxes[:, 2:] - corners, _MIN_SIDE)
        if isinstance(mask, dict):
            patch = Patch.of_rle(mask)
            # Pixels are 0 or 255, so that interpolation gives values in between.
            pixels = np.multiply(patch.pixels, np.uint8(255), order="C")
            windows = zip(corners - (patch.x, patch.y), scales, strict=True)
            return np.array([_crop_and_resize(pixels, xy, scale, side) for xy, scale in windows])
        windows = zip(corners, scales, strict=True)
        return np.array([_rasterize(mask, xy, scale, side) for xy, scale in windows])


def _rasterize(
    polygons: Sequence[_Floats], corner: _Floats, scale: _Floats, side: int
) -> NDArray[np.bool_]:
    scaled = [(polygon - corner) * scale for polygon in polygons]
    return decode_mask(as_rle(scaled, (side, side))) > 0


def _crop_and_resize(
    pixels: NDArray[np.uint8], corner: _Floats, scale: _Floats, side: int
) -> NDArray[np.bool_]:
    first_center = corner + 0.5 / scale - 0.5  # OpenCV's origin is a pixel's center
    to_source = np.column_stack([np.diag(1 / scale), first_center])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(pixels, to_source, (side, side), flags=flags) > 127
