"""Content hashes, which identify an image under any name and in any folder.

Weights store these hashes, so the definition must never change. A hash is the first 8 bytes, read
as a little-endian number, of the SHA-256 of:

- a JPEG: its segments and scans before the end marker, without comments and APPn segments;
- a PNG: the data of its IHDR, PLTE, tRNS and IDAT chunks;
- any other file: its bytes;
- pixels in memory: their type and shape as text, then their bytes.

A LabelMe file is hashed as the image that it embeds.
"""

from __future__ import annotations

import hashlib
import itertools
import os
import re
import stat
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.errors import DataError
from ppdet_lite.machine import usable_cores
from ppdet_lite.structures import Sample
from ppdet_lite.transforms.reading import MAX_BYTES, embedded_image

_JPEG, _PNG = b"\xff\xd8", b"\x89PNG\r\n\x1a\n"
_JPEG_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # not a stuffed byte, a restart or padding
_JPEG_END = 0xD9
_JPEG_METADATA = {*range(0xE0, 0xF0), 0xFE}
_PNG_PIXELS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT")
_FILES_PER_TASK = 32

_cache: dict[str, tuple[tuple[int, ...], int]] = {}


def hash_files(paths: Iterable[str | Path]) -> NDArray[np.uint64]:
    """A file that cannot be read gets the hash of its path, and so matches no other file."""
    names = map(str, paths)
    tasks = iter(lambda: list(itertools.islice(names, _FILES_PER_TASK)), [])
    with ThreadPoolExecutor(min(usable_cores(), 16)) as pool:
        hashes = pool.map(lambda task: list(map(_hash_file, task)), tasks)
        return np.fromiter(itertools.chain.from_iterable(hashes), np.uint64)


def hash_samples(samples: Iterable[Sample]) -> NDArray[np.uint64]:
    """The hash of each sample's pixels if it holds them, and otherwise of its file."""
    hashes, files = list[int](), dict[int, Path]()
    for index, sample in enumerate(samples):
        hashes.append(0 if sample.image is None else hash_pixels(sample.image))
        if sample.image is None:
            files[index] = sample.path
    result = np.array(hashes, np.uint64)
    result[list(files)] = hash_files(files.values())
    return result


def hash_pixels(image: NDArray[Any]) -> int:
    image = np.asarray(image)
    return hash_bytes([f"{image.dtype.str}{image.shape}".encode(), image.tobytes()])


def hash_bytes(parts: Iterable[bytes]) -> int:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return int.from_bytes(digest.digest()[:8], "little")


def _hash_file(path: str) -> int:
    try:
        status = os.stat(path)  # noqa: PTH116 (faster)
        if stat.S_ISREG(status.st_mode) and status.st_size <= MAX_BYTES:
            # A copy can keep the size and mtime of the file that it replaces, but not its ctime.
            version = (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
            if path not in _cache or _cache[path][0] != version:
                _cache[path] = version, hash_bytes(_image_data(Path(path)))
            return _cache[path][1]
    except (OSError, ValueError, KeyError, TypeError, RecursionError, DataError):
        pass
    return hash_bytes([b"unreadable ", path.encode(errors="surrogatepass")])


def _image_data(path: Path) -> Iterable[bytes]:
    data = embedded_image(path) if path.suffix.lower() == ".json" else path.read_bytes()
    if data.startswith(_JPEG):
        return _jpeg_data(data)
    return _png_data(data) if data.startswith(_PNG) else [data]


def _jpeg_data(data: bytes) -> Iterator[bytes]:
    position = len(_JPEG)
    while marker := _JPEG_MARKER.search(data, position):
        start, end = marker.span()
        yield data[position:start]
        if data[start + 1] == _JPEG_END:
            return
        position = end + int.from_bytes(data[end : end + 2], "big")
        if data[start + 1] not in _JPEG_METADATA:
            yield data[start:position]
    yield data[position:]


def _png_data(data: bytes) -> Iterator[bytes]:
    position = len(_PNG)
    while (kind := data[position + 4 : position + 8]).isalpha() and kind != b"IEND":
        end = position + 8 + int.from_bytes(data[position : position + 4], "big")
        if kind in _PNG_PIXELS:
            yield data[position + 8 : end]
        position = end + 4  # the checksum
    if kind != b"IEND":  # the file is damaged, and the rest may be pixels
        yield data[position:]
