"""The hashes that tie an export's files to its manifest."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from pathlib import Path

from ppdet_lite.errors import ExportError

_SEAL = b"# As exported: "


def sha256_of(files: Iterable[Path]) -> dict[str, str]:
    """Each file's hash, by its name."""
    hashes = {}
    for path in files:
        digest = hashlib.sha256()
        try:
            with path.open("rb") as file:
                while chunk := file.read(1 << 20):
                    digest.update(chunk)
        except OSError as cause:
            raise ExportError(
                f"{path} cannot be read: {cause.strerror}. Copy the whole folder again."
            ) from None
        hashes[path.name] = digest.hexdigest()
    return hashes


def sealed(text: bytes) -> bytes:
    """YAML with a last comment that holds its hash, by which later edits can be noticed."""
    return text + _SEAL + hashlib.sha256(text).hexdigest()[:16].encode() + b"\n"


def is_sealed(text: bytes) -> bool:
    return sealed(text.rpartition(_SEAL)[0]) == text
