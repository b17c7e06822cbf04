"""A temporary folder for the libraries that write models."""

from __future__ import annotations

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ppdet_lite.errors import ExportError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """An empty folder. If the block fails because its disk is full, the error says so."""
    with _utf8_tempdir() as parent, tempfile.TemporaryDirectory(prefix="ppdet_lite_") as folder:
        try:
            yield Path(folder)
        except Exception as error:
            if getattr(error, "errno", None) not in _NO_ROOM and _has_room(folder):
                raise
            raise ExportError(
                f"The temporary folder {parent} is full. Make room there, or set TMPDIR to a "
                "folder with room for three copies of the model."
            ) from None


def _has_room(folder: str) -> bool:
    """Paddle reports no failed write. It leaves a file cut short, on which a later step fails."""
    try:
        Path(folder, "probe").write_bytes(os.urandom(1 << 20))
    except OSError as error:
        return error.errno not in _NO_ROOM
    return True


@contextmanager
def _utf8_tempdir() -> Iterator[str]:
    """Paddle and ONNX Runtime cannot write their temporary files to a path that is not UTF-8."""
    chosen = tempfile.gettempdir()
    if os.fsencode(chosen) == chosen.encode(errors="replace"):
        yield chosen
        return
    tempfile.tempdir = "/tmp"
    try:
        yield tempfile.tempdir
    finally:
        tempfile.tempdir = chosen
