"""Colour arithmetic on uint8 RGB. Each change is one pass that saturates, as Pillow's do."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

_LUMA = np.array([0.299, 0.587, 0.114])


class ColourChange(NamedTuple):
    kind: Literal["brightness", "contrast", "saturation", "hue", "channels", "hsv"]
    amount: Any
    """A factor; for hue, 256ths of the circle; for channels, their order; for hsv, a table."""


def recolour(
    image: NDArray[Any], changes: Sequence[ColourChange], swatch: NDArray[Any]
) -> NDArray[Any]:
    """Contrast pivots on the mean grey of `swatch`, which stands for the uncropped picture."""
    for index, change in enumerate(changes):
        grey = float(_LUMA @ cv2.mean(swatch)[:3])
        image = _changed(image, change, grey)
        if any(later.kind == "contrast" for later in changes[index + 1 :]):
            swatch = _changed(swatch, change, grey)
    return image


def _changed(image: NDArray[Any], change: ColourChange, grey: float) -> NDArray[Any]:
    kind, amount = change
    if kind == "hue":
        hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV_FULL)
        hsv[..., 0] += np.uint8(math.floor(amount) % 256)
        return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL, dst=hsv)
    if kind == "hsv":
        hsv = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), amount[:, None])
        return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB, dst=hsv)
    if kind == "channels":
        return cv2.transform(image, np.eye(3)[amount])
    matrix = np.eye(3, 4) * amount
    if kind == "contrast":
        matrix[:, 3] = (1 - amount) * grey
    elif kind == "saturation":
        matrix[:, :3] += (1 - amount) * _LUMA
    return cv2.transform(image, matrix)
