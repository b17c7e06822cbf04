"""The forms in which an image can be given."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from ppdet_lite.errors import DataError
from ppdet_lite.structures import Sample
from ppdet_lite.transforms import read_image

Source = str | os.PathLike[str] | NDArray[Any] | Image.Image | Sample
"""A path, uint8 pixels (RGB, RGBA or grey), a PIL image, or a data set's sample."""


def open_source(source: Source, position: int) -> tuple[int, Path | None, NDArray[np.uint8]]:
    """The image's id (a sample's own, or else `position`), its path and its RGB pixels."""
    if isinstance(source, Sample):
        pixels = read_image(source.path) if source.image is None else _as_rgb(source.image)
        return source.image_id, source.path, pixels
    if isinstance(source, str | os.PathLike):
        return position, Path(source), read_image(Path(source))
    if isinstance(source, Image.Image):
        upright = ImageOps.exif_transpose(source)
        if upright.mode.startswith(("I", "F")):
            raise DataError(f"A PIL image of mode {upright.mode} is not 8-bit. Give its path.")
        return position, None, _as_rgb(np.array(upright.convert("RGB")))
    if isinstance(source, np.ndarray):
        return position, None, _as_rgb(source)
    raise DataError(
        f"A {type(source).__name__} is not an image. Give a path, a NumPy array or a PIL image; "
        "Predictor.predict takes a list of them."
    )


def _as_rgb(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    planes = pixels[..., None] if pixels.ndim == 2 else pixels
    if not (
        planes.dtype == np.uint8
        and planes.size
        and planes.ndim == 3
        and planes.shape[2] in (1, 3, 4)
    ):
        raise DataError(
            f"An array of {pixels.dtype} with shape {pixels.shape} is not an image. "
            "Give uint8 RGB as [height, width, 3]."
        )
    if planes.shape[2] == 1:
        return planes.repeat(3, axis=2)
    return np.ascontiguousarray(planes[..., :3])
