"""Read text in any common encoding, write files atomically, and compute checksums."""

from __future__ import annotations

import gc
import hashlib
import json
import logging
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ppdet_lite.errors import UserError

logger = logging.getLogger(__name__)

PARTIAL_SUFFIX = ".partial"
_XML_ENCODING = re.compile(rb"""^\s*<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")
_NOT_WESTERN = re.compile(
    rb"[\x80-\xff]{3}|\B[\x80-\xff]{2}\B"  # a word in another script
    rb"|[\xc2\xc3][\x80-\xbf]|\xe2[\x80-\xbf]"  # what is left of damaged UTF-8
    rb"|[\x00\x82\x83]"  # UTF-16, or the kana of Shift-JIS
)

_guesses: dict[tuple[Path, str, str], str] = {}  # one warning per folder, suffix and encoding


def read_text(path: Path, error: type[UserError], *, max_bytes: int = 4 << 30) -> str:
    """The text of a file, without its byte-order mark. A guessed encoding gives a warning."""
    try:
        if path.stat().st_size > max_bytes:
            raise error(f"{path} is larger than {max_bytes >> 20} MiB. Is it the right file?")
        data = path.read_bytes()
    except FileNotFoundError:
        raise error(f"{path.absolute()} does not exist. Check the path.") from None
    except OSError as cause:
        raise error(f"{path.absolute()} cannot be read: {cause.strerror}.") from None
    texts = []
    # Editors change an XML file's encoding but not its declaration, so both are tried.
    declared = [name.decode() for name in _XML_ENCODING.findall(data[:200])]
    for encoding in (*declared, json.detect_encoding(data)):
        with suppress(UnicodeError, LookupError):
            texts.append(data.decode(encoding))
    if texts:  # UTF-8 that is read in another encoding has more characters
        return min(texts, key=lambda text: ("<" not in text[:200], len(text)))
    return _read_legacy_text(path, data, error)


def _read_legacy_text(path: Path, data: bytes, error: type[UserError]) -> str:
    """Only for invalid Unicode, because the detector misreads some short UTF-8 texts."""
    from charset_normalizer import from_bytes

    encodings = _plausible_encodings(data)
    guess = from_bytes(data, cp_isolation=encodings, threshold=0.5).best() if encodings else None
    if guess is None:
        lines = data.decode(json.detect_encoding(data), "replace").partition("\ufffd")[0]
        line = lines.count("\n") + 1
        raise error(f"{path}:{line} is not UTF-8 or UTF-16 text. Save it as UTF-8.")
    if (kind := (path.parent, path.suffix, guess.encoding)) not in _guesses:
        _guesses[kind] = (
            f"{path} is not UTF-8, and is read as {guess.encoding}. "
            "If its text comes out wrong, save it as UTF-8."
        )
        logger.warning("%s", _guesses[kind])
    return str(guess)


def _plausible_encodings(data: bytes) -> list[str]:
    """The detector alone accepts almost any bytes in a file that is short or mostly ASCII."""
    first_bytes = re.findall(rb"([\x80-\xff]).", data)
    common = sum(b"\xb0" <= byte < b"\xd8" for byte in first_bytes)  # GB2312's frequent characters
    fits = {"gb2312": common >= len(first_bytes) / 2, "cp1252": not _NOT_WESTERN.search(data)}
    return [encoding for encoding in fits if fits[encoding]]


def encoding_warnings(root: Path) -> list[str]:
    """The warnings that `read_text` has given for files under `root`."""
    return [warning for (folder, *_), warning in _guesses.items() if folder.is_relative_to(root)]


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause garbage collection, which would keep scanning the objects of a large parsed file."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Write `path` so that a crash or a full disk leaves its earlier content intact."""
    # The name is shortened, because it may already be as long as the file system allows.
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
    """The SHA-256 of an open file, from its current position."""
    digest = hashlib.sha256()
    while block := file.read(1 << 20):
        digest.update(block)
    return digest.hexdigest()
