"""Bringing images of more than 8 bits down to 8. The pixel scale is the value that is white."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ppdet_lite.errors import DataError

LARGEST_SCALE = 65535
_INTEGER_SCALES = (255, 4095, LARGEST_SCALE)
_FLOAT_SCALES = (1, 16, *_INTEGER_SCALES)
_OVERSHOOT = 0.1  # resampling takes floats about this share of their range past black and white


def scale_of(values: NDArray[Any]) -> int:
    """The least usual scale that holds these values. Deep files often hold shallower data."""
    # The median keeps a sensor's hot pixels from darkening a whole data set.
    brightest = cv2.medianBlur(_as_float32(values), 3).max()
    if values.dtype.kind == "f":
        scales = (scale for scale in _FLOAT_SCALES if brightest <= _highest(scale))
    else:
        scales = (scale for scale in _INTEGER_SCALES if brightest <= scale)
    return next(scales, LARGEST_SCALE)


def to_eight_bits(values: NDArray[Any], pixel_scale: float | None, path: Path) -> NDArray[np.uint8]:
    """Values above the scale are white, as a camera's highlights are, unless most of them are.

    With no `pixel_scale`, the image's own values decide.
    """
    if values.dtype == np.uint8:
        return values
    scale, floats = pixel_scale or scale_of(values), _as_float32(values)
    low, high = floats.min(), floats.max()
    if values.dtype.kind == "f" and high <= _highest(1) and scale > 255:
        scale = 1  # shares of white among integer files, since no sensor's frame is this dark
    holds = f"{path} holds values from {low:g} to {high:g} ({values.dtype.name})"
    if low < -_OVERSHOOT * scale:
        raise DataError(f"{holds}, and 0 is black. Save it with no negative values.")
    if high > scale and np.count_nonzero(floats > _highest(scale)) > floats.size / 2:
        raise DataError(
            f"{holds}, but pixel_scale makes {scale:g} white, so most of it would be. Set "
            "pixel_scale to the white of these images: with -o, or in an export's infer_cfg.yml."
        )
    if values.dtype.kind == "f":
        return np.rint(floats * np.float32(255 / scale)).clip(0, 255).astype(np.uint8)
    return (floats * np.float32(256 / (scale + 1))).clip(0, 255).astype(np.uint8)


def _highest(scale: float) -> float:
    return scale * (1 + _OVERSHOOT)


def _as_float32(values: NDArray[Any]) -> NDArray[np.float32]:
    """NaN and infinity mark pixels with no data, which are black."""
    floats = np.ascontiguousarray(values, np.float32)
    return np.nan_to_num(floats, posinf=0, neginf=0) if values.dtype.kind == "f" else floats
