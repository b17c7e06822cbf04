"""Image files, however they were saved, as upright 8-bit RGB."""

from __future__ import annotations

import base64
import io
import json
import logging
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray

from ppdet_lite.errors import DataError
from ppdet_lite.structures import Sample
from ppdet_lite.structures.geometry import Size
from ppdet_lite.transforms.depth import LARGEST_SCALE, scale_of, to_eight_bits
from ppdet_lite.transforms.formats import JPEG, Header, decode, read_header

logger = logging.getLogger(__name__)

MAX_PIXELS = 500_000_000
MAX_BYTES = 2 << 30


_LOST_JPEG_DATA = re.compile("premature end|bad huffman|bad arithmetic|instead of RST", re.I)
_END_OF_JPEG = b"\xff\xd9"
_EIGHT_BIT_SUFFIXES = (".jpg", ".jpeg", ".bmp", ".webp", ".gif")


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
    header: Header
    header_bytes: int
    pixel_scale: float | None

    @classmethod
    def open(cls, path: str | Path, pixel_scale: float | None = None) -> ImageFile:
        path = Path(path)
        with _naming(path), _opened(path) as file:
            header = read_header(file, path)
            height, width = header.size
            if height * width > MAX_PIXELS:
                raise DataError(
                    f"{path} has {width} x {height} pixels, and the limit is "
                    f"{MAX_PIXELS:,}. Shrink it or cut it into tiles."
                )
            return cls(path, header, file.tell(), pixel_scale)

    @property
    def stored_size(self) -> Size:
        return self.header.size

    @property
    def orientation(self) -> Orientation:
        return _EXIF_ORIENTATIONS.get(self.header.orientation, Orientation())

    @property
    def is_plain_jpeg(self) -> bool:
        return self.header.is_plain_jpeg

    @property
    def size(self) -> Size:
        return self.orientation.size(self.stored_size)

    def pixels(self) -> NDArray[np.uint8]:
        return self.orientation.apply(self.stored_pixels())

    def stored_pixels(self, shrink: int = 1) -> NDArray[np.uint8]:
        """A plain JPEG can skip detail, to come out 2, 4 or 8 times smaller."""
        pixels: NDArray[Any] = to_eight_bits(self.values(shrink), self.pixel_scale, self.path)
        if pixels.ndim == 2:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
        # Every TIFF decoder turns its picture upright, whatever it is told.
        return self.orientation.inverse().apply(pixels) if self.header.is_tiff else pixels

    def values(self, shrink: int = 1) -> NDArray[Any]:
        """RGB or grey, in the file's own type."""
        with _naming(self.path):
            with _opened(self.path) as file:
                data = file.read()
            if data.startswith(JPEG):
                pixels = self._strictly_decoded(data, shrink)
                if pixels is not None and self.is_plain_jpeg:
                    return pixels
            return decode(data, shrink, self.path)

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


def read_image(path: str | Path, pixel_scale: float | None = None) -> NDArray[np.uint8]:
    """[H, W, 3] RGB, turned as its EXIF tag says. A damaged file is a `DataError`.

    `pixel_scale` is the value that is white, if the file has more than 8 bits.
    """
    return ImageFile.open(path, pixel_scale).pixels()


def image_size(path: str | Path) -> Size:
    """The height and width of `read_image(path)`, from the header alone."""
    return ImageFile.open(path).size


def find_pixel_scale(images: Iterable[Sample | Path]) -> int | None:
    """One scale for all these images, or None if none has more than 8 bits.

    Only deep files are decoded. Unreadable ones are passed over, for their reader to report.
    """
    scale = 0
    for image in images:
        path = image.path if isinstance(image, Sample) else image
        if path.suffix.lower() in _EIGHT_BIT_SUFFIXES:
            continue
        with suppress(DataError):
            file = ImageFile.open(path)
            if file.header.may_be_deep and (values := file.values()).dtype != np.uint8:
                scale = max(scale, scale_of(values))
        if scale == LARGEST_SCALE:
            break
    return scale or None


@cache
def warn_once(message: str) -> None:
    logger.warning("%s", message)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise DataError(f"The image {path.absolute()} does not exist. Check the path.") from None
    except (PermissionError, NotADirectoryError) as cause:
        raise DataError(f"The image {path} cannot be read: {cause.strerror}.") from None
    except (DataError, MemoryError):
        raise
    except Exception as cause:  # decoders raise many kinds of error on damaged bytes
        raise DataError(
            f"The image {path} is truncated or damaged ({cause}). Replace it or remove it."
        ) from None


def _opened(path: Path) -> BinaryIO:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for a writer
        raise DataError(f"The image {path} cannot be read: it is not a regular file.")
    if status.st_size > MAX_BYTES:
        raise DataError(f"{path} is larger than {MAX_BYTES >> 30} GiB. Cut it into tiles.")
    if path.suffix.lower() == ".json":  # a LabelMe file may hold the only copy of its image
        return io.BytesIO(base64.b64decode(json.loads(path.read_bytes())["imageData"]))
    return path.open("rb")
