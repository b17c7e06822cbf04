"""Convert images of more than 8 bits to uint8. The pixel scale is the value of white."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ppdet_lite.errors import DataError

MAX_SCALE = 65535
_INTEGER_SCALES = (255, 4095, MAX_SCALE)
_FLOAT_SCALES = (1, 16, *_INTEGER_SCALES)
_OVERSHOOT = 0.1  # resampled floats may exceed their range by about this fraction
_HEADROOM = 1 + _OVERSHOOT


def infer_scale(values: NDArray[Any]) -> int:
    """The smallest common scale that fits these values. 16-bit files often hold 8 or 12 bits."""
    # Without the median, a sensor's hot pixels would darken a whole data set.
    brightest = cv2.medianBlur(_as_float32(values), 3).max()
    if values.dtype.kind == "f":
        return next((s for s in _FLOAT_SCALES if brightest <= s * _HEADROOM), MAX_SCALE)
    return next((scale for scale in _INTEGER_SCALES if brightest <= scale), MAX_SCALE)


def to_eight_bits(values: NDArray[Any], pixel_scale: float | None, path: Path) -> NDArray[np.uint8]:
    """Values above the scale are clipped to white. It is an error if most values are.

    Without a `pixel_scale`, it is inferred from this image.
    """
    if values.dtype == np.uint8:
        return values
    scale, floats = pixel_scale or infer_scale(values), _as_float32(values)
    low, high = floats.min(), floats.max()
    if values.dtype.kind == "f" and high <= _HEADROOM and scale > 255:
        scale = 1  # a 0-1 float image among integer files: no real frame is this dark
    summary = f"{path} holds values from {low:g} to {high:g} ({values.dtype.name})"
    if low < -_OVERSHOOT * scale:
        raise DataError(f"{summary}, and 0 is black. Save it with no negative values.")
    if high > scale and np.count_nonzero(floats > scale * _HEADROOM) > floats.size / 2:
        raise DataError(
            f"{summary}, but pixel_scale makes {scale:g} white, which would saturate most pixels. "
            "Set pixel_scale to the value of white, with -o or in an export's infer_cfg.yml."
        )
    if values.dtype.kind == "f":
        return np.rint(floats * np.float32(255 / scale)).clip(0, 255).astype(np.uint8)
    return (floats * np.float32(256 / (scale + 1))).clip(0, 255).astype(np.uint8)


def _as_float32(values: NDArray[Any]) -> NDArray[np.float32]:
    """NaN and infinity mark pixels with no data, which are black."""
    floats = np.ascontiguousarray(values, np.float32)
    return np.nan_to_num(floats, posinf=0, neginf=0) if values.dtype.kind == "f" else floats
