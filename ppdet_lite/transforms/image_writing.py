"""Encode and save RGB images, in the format that a file's suffix names."""

from __future__ import annotations

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ppdet_lite.errors import DataError
from ppdet_lite.outputs import OutputFiles


def write_image(path: str | Path, image: NDArray[np.uint8]) -> None:
    """Save an image atomically, replacing any file at `path`. Folders are made as needed."""
    OutputFiles("path").write_unindexed(Path(path), encode_image(Path(path), image))


def encode_image(path: Path, image: NDArray[np.uint8]) -> bytes:
    if not can_encode(path):
        raise DataError(f"{path}: pictures cannot be saved as '{path.suffix}'. Use .jpg or .png.")
    encoded, data = cv2.imencode(path.suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    if not encoded:
        raise DataError(f"{path}: this format cannot hold the picture. Use .png.")
    return data.tobytes()


def can_encode(path: Path) -> bool:
    return path.suffix.lower() in {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"}
