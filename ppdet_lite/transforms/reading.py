"""Read image files of any supported format as 8-bit RGB, with the EXIF rotation applied."""

from __future__ import annotations

import base64
import io
import json
import logging
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray

from ppdet_lite.config import PixelScale
from ppdet_lite.errors import DataError
from ppdet_lite.files import read_text
from ppdet_lite.structures import Sample
from ppdet_lite.structures.geometry import Size
from ppdet_lite.transforms.bit_depth import MAX_SCALE, ValueRange, to_eight_bits
from ppdet_lite.transforms.formats import JPEG, Header, decode, read_header

logger = logging.getLogger(__name__)

MAX_PIXELS = 500_000_000
MAX_BYTES = 2 << 30
DOWNSCALES = (1, 2, 4, 8)  # of a plain JPEG
_LOST_JPEG_DATA = re.compile("premature end|bad huffman|bad arithmetic|instead of RST", re.I)
_END_OF_JPEG = b"\xff\xd9"
_EIGHT_BIT_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".bmp", ".webp", ".gif")


class Orientation(NamedTuple):
    """One of the eight combinations of flips and 90-degree rotations: transpose, then flip."""

    transposed: bool = False
    flip_x: bool = False
    flip_y: bool = False

    def then(self, other: Orientation) -> Orientation:
        x, y = (self.flip_y, self.flip_x) if other.transposed else self[1:]
        return Orientation(self.transposed ^ other.transposed, x ^ other.flip_x, y ^ other.flip_y)

    def inverse(self) -> Orientation:
        return Orientation(True, self.flip_y, self.flip_x) if self.transposed else self

    def output_size(self, size: Size) -> Size:
        return (size[1], size[0]) if self.transposed else size

    def apply(self, image: NDArray[Any]) -> NDArray[Any]:
        if self.transposed:
            image = cv2.transpose(image)
        if self.flip_x or self.flip_y:
            image = cv2.flip(image, -1 if self.flip_x and self.flip_y else int(self.flip_x))
        return image


_EXIF_ORIENTATIONS = {
    2: Orientation(flip_x=True),
    3: Orientation(flip_x=True, flip_y=True),
    4: Orientation(flip_y=True),
    5: Orientation(transposed=True),
    6: Orientation(transposed=True, flip_x=True),
    7: Orientation(transposed=True, flip_x=True, flip_y=True),
    8: Orientation(transposed=True, flip_y=True),
}


@dataclass(frozen=True, kw_only=True)
class ImageFile(Header):
    """An image file of which only the header has been read. `orientation` is its EXIF rotation."""

    path: Path
    header_bytes: int
    pixel_scale: PixelScale | None
    data: bytes | None = field(repr=False)  # of a file in memory, which `path` then only names

    @classmethod
    def open(
        cls, path: str | Path, pixel_scale: PixelScale | None = None, data: bytes | None = None
    ) -> ImageFile:
        path = Path(path)
        with _as_data_error(path), _open_file(path, data) as file:
            header = read_header(file, path)
            height, width = header.stored_size
            if height * width > MAX_PIXELS:
                raise DataError(
                    f"{path} has {width} x {height} pixels, and the limit is "
                    f"{MAX_PIXELS:,}. Shrink it or cut it into tiles."
                )
            end = file.tell()
        return cls(**vars(header), path=path, header_bytes=end, pixel_scale=pixel_scale, data=data)

    @property
    def orientation(self) -> Orientation:
        return _EXIF_ORIENTATIONS.get(self.exif_orientation, Orientation())

    @property
    def size(self) -> Size:
        return self.orientation.output_size(self.stored_size)

    def stored_pixels(self, downscale: int = 1) -> NDArray[np.uint8]:
        """RGB without the EXIF rotation. A plain JPEG can be decoded 2, 4 or 8 times smaller."""
        pixels: NDArray[Any] = to_eight_bits(self.decode(downscale), self.pixel_scale, self.path)
        if pixels.ndim == 2:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
        # Every TIFF decoder applies the EXIF rotation, whatever its flags.
        return self.orientation.inverse().apply(pixels) if self.is_tiff else pixels

    def decode(self, downscale: int = 1) -> NDArray[Any]:
        """Decode to RGB or grey, in the file's dtype."""
        with _as_data_error(self.path):
            with _open_file(self.path, self.data) as file:
                data = file.read()
            if data.startswith(JPEG):
                pixels = self._decode_jpeg_strictly(data, downscale)
                if pixels is not None and self.is_plain_jpeg:
                    return pixels
            return decode(data, downscale, self.path)

    def _decode_jpeg_strictly(self, jpeg: bytes, downscale: int) -> NDArray[np.uint8] | None:
        """Raise if pixels are missing, which OpenCV would hide. None means: use OpenCV instead."""
        height, width = (-(-side // downscale) if downscale > 1 else 0 for side in self.stored_size)
        # Some cameras omit the end marker. Adding it does not hide missing pixels.
        data = jpeg if jpeg.endswith(_END_OF_JPEG) else jpeg + _END_OF_JPEG
        try:
            return simplejpeg.decode_jpeg(data, min_height=height, min_width=width, strict=True)
        except ValueError as error:
            if _LOST_JPEG_DATA.search(str(error)):
                raise
            # The decoder stopped at a minor defect, so check at least that the rest has an end.
            if jpeg.find(_END_OF_JPEG, self.header_bytes) < 0:
                raise ValueError("its end is missing") from None
            if "Corrupt" in str(error):
                warn_once(f"{self.path} may be damaged ({error}). Check the image.")
        return None


@dataclass(frozen=True, kw_only=True)
class OpenedSample(Sample):
    """A sample that brings its file, such as one whose pixels come from a cache."""

    file: ImageFile

    def plain(self) -> Sample:
        return Sample(**{key: value for key, value in vars(self).items() if key != "file"})


def read_image(
    path: str | Path, pixel_scale: PixelScale | None = None, data: bytes | None = None
) -> NDArray[np.uint8]:
    """Read [H, W, 3] RGB, with the EXIF rotation applied. A damaged file raises `DataError`.

    `pixel_scale` applies if the file has more than 8 bits. By default it is fitted to this image.
    `data` is the file's content, if that is in memory.
    """
    file = ImageFile.open(path, pixel_scale, data)
    return file.orientation.apply(file.stored_pixels())


def image_size(path: str | Path) -> Size:
    """The height and width of `read_image(path)`, from the header alone."""
    return ImageFile.open(path).size


def find_pixel_scale(images: Iterable[Sample | Path]) -> int | None:
    """One value of white for all these images. None if none has more than 8 bits."""
    scale = 0
    for _, values in value_ranges(images):
        if (scale := max(scale, values.scale)) == MAX_SCALE:
            break
    return scale or None


def choose_pixel_scale(images: Iterable[Sample | Path]) -> PixelScale | None:
    """The scale to train with. Unlike `find_pixel_scale`, it stretches a narrow range."""
    whole = None
    for _, values in value_ranges(images):
        whole = ValueRange.union([values, whole or values])
        if whole.high > whole.low and whole.stretched_scale == MAX_SCALE:
            break
    return whole.stretched_scale if whole else None


def value_ranges(images: Iterable[Sample | Path]) -> Iterator[tuple[Path, ValueRange]]:
    """Only files of more than 8 bits are decoded. Unreadable ones are reported when loaded."""
    for image in images:
        path = image.path if isinstance(image, Sample) else image
        if path.suffix.lower() in _EIGHT_BIT_SUFFIXES:
            continue
        with suppress(DataError):
            file = ImageFile.open(path)
            if file.may_exceed_8_bits and (values := file.decode()).dtype != np.uint8:
                yield path, ValueRange.of(values)


@cache
def warn_once(message: str) -> None:
    logger.warning("%s", message)


@contextmanager
def _as_data_error(path: Path) -> Iterator[None]:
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


def _open_file(path: Path, data: bytes | None) -> BinaryIO:
    if data is not None:
        return io.BytesIO(data)
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for a writer
        raise DataError(f"The image {path} cannot be read: it is not a regular file.")
    if status.st_size > MAX_BYTES:
        raise DataError(f"{path} is larger than {MAX_BYTES >> 30} GiB. Cut it into tiles.")
    if path.suffix.lower() == ".json":  # a LabelMe file may hold the only copy of its image
        return io.BytesIO(embedded_image(path))
    return path.open("rb")


def embedded_image(labelme_file: Path) -> bytes:
    return base64.b64decode(json.loads(read_text(labelme_file, DataError))["imageData"])
