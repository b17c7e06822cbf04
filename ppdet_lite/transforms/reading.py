"""Image files, however they were saved, as upright 8-bit RGB."""

from __future__ import annotations

import base64
import io
import json
import logging
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image
from PIL.BmpImagePlugin import BmpImageFile
from PIL.ExifTags import Base as ExifTag
from PIL.GifImagePlugin import GifImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.PpmImagePlugin import PpmImageFile
from PIL.TiffImagePlugin import TiffImageFile
from PIL.WebPImagePlugin import WebPImageFile

from ppdet_lite.errors import DataError

logger = logging.getLogger(__name__)

MAX_PIXELS = 500_000_000
MAX_BYTES = 2 << 30

Size = tuple[int, int]
"""Height and width."""

_JPEG = b"\xff\xd8\xff"
_TIFF = (b"II", b"MM")
# `Image.open` would also try formats that start other programs, and has its own, lower, limit.
_FORMATS: dict[bytes | tuple[bytes, ...], Any] = {
    _JPEG: JpegImageFile,
    b"\x89PNG": PngImageFile,
    b"BM": BmpImageFile,
    b"RIFF": WebPImageFile,
    _TIFF: TiffImageFile,
    b"GIF8": GifImageFile,
    (b"P4", b"P5", b"P6"): PpmImageFile,
}
_LOST_JPEG_DATA = re.compile("premature end|bad huffman|bad arithmetic|instead of RST", re.I)
_END_OF_JPEG = b"\xff\xd9"


class Orientation(NamedTuple):
    """One of the eight ways to turn a picture: swap its axes first, then mirror."""

    transposed: bool = False
    mirror_x: bool = False
    mirror_y: bool = False

    def then(self, turn: Orientation) -> Orientation:
        x, y = (self.mirror_y, self.mirror_x) if turn.transposed else self[1:]
        return Orientation(self.transposed ^ turn.transposed, x ^ turn.mirror_x, y ^ turn.mirror_y)

    def inverse(self) -> Orientation:
        return Orientation(True, self.mirror_y, self.mirror_x) if self.transposed else self

    def size(self, size: Size) -> Size:
        return (size[1], size[0]) if self.transposed else size

    def apply(self, image: NDArray[Any]) -> NDArray[Any]:
        if self.transposed:
            image = cv2.transpose(image)
        if self.mirror_x or self.mirror_y:
            image = cv2.flip(image, -1 if self.mirror_x and self.mirror_y else int(self.mirror_x))
        return image


_EXIF_ORIENTATIONS = {
    2: Orientation(mirror_x=True),
    3: Orientation(mirror_x=True, mirror_y=True),
    4: Orientation(mirror_y=True),
    5: Orientation(transposed=True),
    6: Orientation(transposed=True, mirror_x=True),
    7: Orientation(transposed=True, mirror_x=True, mirror_y=True),
    8: Orientation(transposed=True, mirror_y=True),
}


@dataclass(frozen=True)
class ImageFile:
    """A file whose header is read. `orientation` turns its stored pixels upright."""

    path: Path
    stored_size: Size
    orientation: Orientation
    is_plain_jpeg: bool
    header_bytes: int

    @classmethod
    def open(cls, path: str | Path) -> ImageFile:
        path = Path(path)
        with _naming(path), _opened(path) as file:
            if path.stat().st_size > MAX_BYTES:
                raise DataError(f"{path} is larger than {MAX_BYTES >> 30} GiB. Cut it into tiles.")
            header = _header(file, path)
            if header.height * header.width > MAX_PIXELS:
                raise DataError(
                    f"{path} has {header.width} x {header.height} pixels, and the limit is "
                    f"{MAX_PIXELS:,}. Shrink it or cut it into tiles."
                )
            plain_jpeg = header.format == "JPEG" and header.mode != "CMYK"
            size = (header.height, header.width)
            if isinstance(header, TiffImageFile):
                size = (header.tag_v2[ExifTag.ImageLength], header.tag_v2[ExifTag.ImageWidth])
            return cls(path, size, _orientation(header), plain_jpeg, file.tell())

    def stored_pixels(self, shrink: int = 1) -> NDArray[np.uint8]:
        """A plain JPEG can skip detail, to come out 2, 4 or 8 times smaller."""
        with _naming(self.path):
            with _opened(self.path) as file:
                data = file.read()
            if data.startswith(_JPEG):
                pixels = self._strictly_decoded(data, shrink)
                if pixels is not None and self.is_plain_jpeg:
                    return pixels
            pixels = _decoded(data, shrink, self.path)
            # Every TIFF decoder turns its picture upright, whatever it is told.
            return self.orientation.inverse().apply(pixels) if data.startswith(_TIFF) else pixels

    def _strictly_decoded(self, jpeg: bytes, shrink: int) -> NDArray[np.uint8] | None:
        """Raises where pixels are lost, which OpenCV would fill in. None asks for OpenCV."""
        height, width = (-(-side // shrink) if shrink > 1 else 0 for side in self.stored_size)
        # Some cameras leave the end marker out. Missing pixels are still noticed with it added.
        ended = jpeg if jpeg.endswith(_END_OF_JPEG) else jpeg + _END_OF_JPEG
        try:
            return simplejpeg.decode_jpeg(ended, min_height=height, min_width=width, strict=True)
        except ValueError as complaint:
            if _LOST_JPEG_DATA.search(str(complaint)):
                raise
            # It stopped at an oddity, so the rest is unchecked: that must at least have an end.
            if jpeg.find(_END_OF_JPEG, self.header_bytes) < 0:
                raise ValueError("its end is missing") from None
            if "Corrupt" in str(complaint):
                warn_once(f"{self.path} may be damaged ({complaint}). Look at it.")
        return None


def read_image(path: str | Path) -> NDArray[np.uint8]:
    """[H, W, 3] RGB, turned as its EXIF tag says. A damaged file is a `DataError`."""
    file = ImageFile.open(path)
    return file.orientation.apply(file.stored_pixels())


def image_size(path: str | Path) -> Size:
    """The height and width of `read_image(path)`, from the header alone."""
    file = ImageFile.open(path)
    return file.orientation.size(file.stored_size)


@cache
def warn_once(message: str) -> None:
    logger.warning("%s", message)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise DataError(f"The image {path.absolute()} does not exist. Check the path.") from None
    except (PermissionError, IsADirectoryError, NotADirectoryError) as cause:
        raise DataError(f"The image {path} cannot be read: {cause.strerror}.") from None
    except (DataError, MemoryError):
        raise
    except Exception as cause:  # decoders raise many kinds of error on damaged bytes
        raise DataError(
            f"The image {path} is truncated or damaged ({cause}). Replace it or remove it."
        ) from None


def _opened(path: Path) -> BinaryIO:
    """A LabelMe file may hold the only copy of its image."""
    if path.suffix.lower() == ".json" and path.stat().st_size <= MAX_BYTES:
        return io.BytesIO(base64.b64decode(json.loads(path.read_bytes())["imageData"]))
    return path.open("rb")


def _header(file: BinaryIO, path: Path) -> Image.Image:
    start = file.read(4)
    file.seek(0)
    for magic, reader in _FORMATS.items():
        if start.startswith(magic):
            return reader(file)
    problem = "is not a JPEG, PNG, BMP, WebP, TIFF, GIF or PNM image" if start else "is empty"
    raise DataError(f"{path} {problem}. Replace it or remove it.")


def _orientation(header: Image.Image) -> Orientation:
    exif = Image.Exif()  # `getexif` would decode a whole PNG
    try:
        exif.load(header.info.get("exif", b""))
        tags = header.tag_v2 if isinstance(header, TiffImageFile) else exif
        return _EXIF_ORIENTATIONS.get(tags.get(ExifTag.Orientation, 1), Orientation())
    except (SyntaxError, ValueError, struct.error):
        return Orientation()


def _decoded(data: bytes, shrink: int, path: Path) -> NDArray[Any]:
    """By OpenCV, which keeps 16-bit colour; else by Pillow, which says what is wrong."""
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    if shrink > 1:
        flags |= getattr(cv2, f"IMREAD_REDUCED_COLOR_{shrink}")
    header = _header(io.BytesIO(data), path)
    if header.mode == "F" or header.mode.startswith("I"):
        return cv2.cvtColor(_eight_bits(np.asarray(header), path), cv2.COLOR_GRAY2RGB)
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if pixels is None:
        return np.array(header.convert("RGB"))
    return cv2.cvtColor(_eight_bits(pixels, path), cv2.COLOR_BGR2RGB)


def _eight_bits(image: NDArray[Any], path: Path) -> NDArray[Any]:
    """Deeper files often hold shallower data, which the file's own depth would turn black."""
    if image.dtype == np.uint8:
        return image
    low, high = image.min(), image.max()
    if not 0 <= low <= high < 1 << 16:
        raise DataError(f"{path} holds values from {low} to {high}. Save it with 8 or 16 bits.")
    if image.dtype.kind == "f" and high <= 1:
        return np.rint(image * 255).astype(np.uint8)
    bits = next(bits for bits in (8, 12, 16) if high < 1 << bits)
    return (image.astype(np.uint16) >> (bits - 8)).astype(np.uint8)
