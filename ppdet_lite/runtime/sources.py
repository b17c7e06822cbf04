"""Read the inputs of a prediction: paths, patterns, bytes, arrays, PIL images and samples."""

from __future__ import annotations

import glob
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence, Sized
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from ppdet_lite.config import PixelScale
from ppdet_lite.datasets import Dataset
from ppdet_lite.datasets.paths import IMAGE_SUFFIXES
from ppdet_lite.errors import DataError
from ppdet_lite.files import expand_home
from ppdet_lite.structures import Sample
from ppdet_lite.transforms import find_pixel_scale, read_image, read_sample
from ppdet_lite.transforms.bit_depth import covering_scale

Source = str | os.PathLike[str] | bytes | BinaryIO | NDArray[Any] | Image.Image | Sample
"""A path, an image file's bytes, uint8 pixels (RGB, RGBA or grey), a PIL image, or a sample."""

_VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"),
    *(".wmv", ".asf", ".flv", ".3gp", ".ogv"),
)


def is_one_source(value: object) -> bool:
    """Whether this is one image, and not a collection of them."""
    if isinstance(value, np.ndarray):
        return value.ndim < 4
    is_iterable = isinstance(value, Iterable)
    return isinstance(value, str | Image.Image) or _is_encoded(value) or not is_iterable


def is_live(source: object) -> bool:
    """Whether this is an RTSP address or a camera's number."""
    is_stream = isinstance(source, str) and source.startswith(("rtsp://", "rtsps://"))
    return is_stream or type(source) is int


def is_video(source: object) -> bool:
    suffix = Path(source).suffix if isinstance(source, str | os.PathLike) else ""
    return is_live(source) or suffix.lower() in _VIDEO_SUFFIXES


def is_pattern(source: object) -> bool:
    """A path with `*` or `?`, unless a file has that very name."""
    if not isinstance(source, str | os.PathLike) or is_live(source):
        return False
    return re.search(r"[*?]", path := os.fspath(source)) is not None and not os.path.lexists(path)


def matching_files(pattern: str | os.PathLike[str]) -> list[Path]:
    """The images and videos that match, sorted. `**` includes sub-folders.

    Brackets are part of a name, as in `cam [1]/*.jpg`. Only if nothing matches are they a set.
    """
    text, suffixes = str(expand_home(pattern)), {*IMAGE_SUFFIXES, *_VIDEO_SUFFIXES}
    for form in dict.fromkeys([text.replace("[", "[[]"), text]):
        paths = map(Path, glob.iglob(form, recursive=True))  # noqa: PTH207  Path.glob needs a root.
        if files := sorted(
            one for one in paths if one.suffix.lower() in suffixes and one.is_file()
        ):
            return files
    raise DataError(f"No image or video file matches {pattern}. Check the pattern.")


def source_path(source: Source) -> Path | None:
    if isinstance(source, Sample):
        return source.path
    return expand_home(source) if isinstance(source, str | os.PathLike) else None


def open_source(source: Source, position: int, pixel_scale: PixelScale | None) -> Sample:
    """Load a source as RGB pixels. A sample keeps its id, and any other source gets `position`."""
    if isinstance(source, Sample) and source.image is not None:
        return Sample(source.image_id, source.path, image=_as_rgb(source.image))
    if isinstance(source, Sample):
        return read_sample(source, pixel_scale)
    if path := source_path(source):
        return read_sample(Sample(position, path), pixel_scale)
    name = Path(f"image {position}")
    if _is_encoded(source):
        return Sample(position, name, image=read_image(name, pixel_scale, _to_bytes(source)))
    return Sample(position, name, image=_to_array(source))


def with_pixel_scales(
    sources: Iterable[Source], pixel_scale: PixelScale | None
) -> Iterator[tuple[Source, PixelScale | None]]:
    """Pair each source with its pixel scale: the model's, or else one estimated from all sources.

    An iterator cannot be read ahead, so it uses the scale of the brightest image so far.
    """
    is_final = pixel_scale is not None
    for source in sources:
        if not is_final and (own := find_pixel_scale(_files([source]))):
            is_final = isinstance(sources, Sequence | Dataset)
            shared = find_pixel_scale(_files(sources)) if is_final else pixel_scale
            pixel_scale = covering_scale(own, shared)
        yield source, pixel_scale


def _files(sources: Iterable[Source]) -> Iterator[Path]:
    return filter(None, map(source_path, sources))


def _is_encoded(source: object) -> bool:
    """An upload has `read`, but is not always an IOBase. A data set may have it too."""
    is_file = hasattr(source, "read") and not isinstance(source, Sized)
    return is_file or isinstance(source, bytes | bytearray | memoryview)


def _to_bytes(source: Any) -> bytes:
    if isinstance(source, io.TextIOBase):
        raise DataError("An image's file is open as text. Open it with the mode 'rb'.")
    return bytes(source.read() if hasattr(source, "read") else source)


def _to_array(source: object) -> NDArray[np.uint8]:
    if isinstance(source, Image.Image):
        upright = ImageOps.exif_transpose(source)
        if upright.mode.startswith(("I", "F")):
            raise DataError(f"A PIL image of mode {upright.mode} is not 8-bit. Give its path.")
        return _as_rgb(np.array(upright.convert("RGB")))
    if isinstance(source, np.ndarray):
        return _as_rgb(source)
    raise DataError(
        f"A value of type {type(source).__name__} is not an image. Give a path, bytes, a NumPy "
        "array or a PIL image; predict also takes a list of them."
    )


def _as_rgb(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    planes = pixels[..., None] if pixels.ndim == 2 else pixels
    has_image_shape = planes.size and planes.ndim == 3 and planes.shape[2] in (1, 3, 4)
    if planes.dtype != np.uint8 or not has_image_shape:
        raise DataError(
            f"An array of {pixels.dtype} with shape {pixels.shape} is not an image. "
            "Give uint8 RGB as [height, width, 3]."
        )
    if planes.shape[2] == 1:
        return planes.repeat(3, axis=2)
    return np.ascontiguousarray(planes[..., :3])
