"""Reading text however it was saved, and writing files whole or not at all."""

from __future__ import annotations

import gc
import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ppdet_lite.errors import UserError

PARTIAL_SUFFIX = ".partial"


def read_text(path: Path, error: type[UserError], *, max_bytes: int = 4 << 30) -> str:
    """The text of a UTF-8, UTF-16 or UTF-32 file, without its byte-order mark."""
    try:
        if path.stat().st_size > max_bytes:
            raise error(f"{path} is larger than {max_bytes >> 20} MiB. Is it the right file?")
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))
    except FileNotFoundError:
        raise error(f"{path.absolute()} does not exist. Check the path.") from None
    except OSError as cause:
        raise error(f"{path.absolute()} cannot be read: {cause.strerror}.") from None
    except UnicodeDecodeError as cause:
        line = data.count(b"\n", 0, cause.start) + 1
        raise error(f"{path}:{line} is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None


@contextmanager
def collector_paused() -> Iterator[None]:
    """For parsing a large file, whose millions of objects the collector would keep walking."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Write `path` so that a kill or a full disk leaves its earlier content as it was."""
    # The name is cut short because `path`'s own may be as long as the file system allows.
    partial = path.with_name(f"{path.name[:32]}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    try:
        with partial.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return stream_checksum(file)


def stream_checksum(file: BinaryIO) -> str:
    """The SHA-256 of an open file, from its present position."""
    digest = hashlib.sha256()
    while block := file.read(1 << 20):
        digest.update(block)
    return digest.hexdigest()
