"""The hashes that tie an export's files to its manifest."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from pathlib import Path

from ppdet_lite.errors import ExportError
from ppdet_lite.files import file_checksum

_SEAL = b"# As exported: "


def sha256_of(files: Iterable[Path]) -> dict[str, str]:
    """Each file's hash, by its name."""
    hashes = {}
    for path in files:
        try:
            hashes[path.name] = file_checksum(path)
        except OSError as cause:
            raise ExportError(
                f"{path} cannot be read: {cause.strerror}. Copy the whole folder again."
            ) from None
    return hashes


def sealed(text: bytes) -> bytes:
    """YAML with a last comment that holds its hash, by which later edits can be noticed."""
    return text + _SEAL + hashlib.sha256(text).hexdigest()[:16].encode() + b"\n"


def is_sealed(text: bytes) -> bool:
    return sealed(text.rpartition(_SEAL)[0]) == text
