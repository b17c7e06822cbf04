"""Affine transforms of images and coordinates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

STRIDE = 32  # the necks join levels down to this one

Size = tuple[int, int]
"""Height and width."""

Matrix = NDArray[np.float64]
"""[2, 3]: maps x, y, 1 to the new x, y."""


def scaling(x: float = 1, y: float = 1, *, shift: tuple[float, float] = (0, 0)) -> Matrix:
    return np.array([[x, 0, shift[0]], [0, y, shift[1]]], np.float64)


def warp_image(
    image: NDArray[Any],
    matrix: Matrix,
    size: Size,
    interp: int,
    fill: float | Sequence[float] | None,
) -> NDArray[Any]:
    """A `fill` of None repeats the image's edge."""
    # OpenCV measures from the centres of pixels, and boxes from their corners.
    centred = matrix.copy()
    centred[:, 2] += (matrix[:, :2].sum(axis=1) - 1) / 2
    border = cv2.BORDER_REPLICATE if fill is None else cv2.BORDER_CONSTANT
    colour = np.broadcast_to(fill or 0, 3).tolist()
    return cv2.warpAffine(image, centred, size[::-1], None, interp, border, colour)
