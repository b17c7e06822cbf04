"""Workarounds for how native libraries print to standard error and write temporary files."""

from __future__ import annotations

import errno
import logging
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ppdet_lite.errors import ExportError

logger = logging.getLogger(__name__)

_STDERR = 2
_stderr_lock = threading.RLock()
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def capture_stderr() -> Iterator[None]:
    """Send standard error to the debug log. This affects all threads, so keep the block short."""
    with _stderr_lock, tempfile.TemporaryFile() as captured:
        original = os.dup(_STDERR)
        try:
            os.dup2(captured.fileno(), _STDERR)
            yield
        finally:
            os.dup2(original, _STDERR)
            os.close(original)
            captured.seek(0)
            logger.debug("%s", captured.read().decode("latin-1"))


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """An empty folder. If the block fails because its disk is full, the error says so."""
    with _utf8_tempdir() as parent, tempfile.TemporaryDirectory(prefix="ppdet_lite_") as folder:
        try:
            yield Path(folder)
        except Exception as error:
            if getattr(error, "errno", None) not in _DISK_FULL and _has_free_space(folder):
                raise
            raise ExportError(
                f"The temporary folder {parent} is full. Make room there, or set TMPDIR to a "
                "folder with room for three copies of the model."
            ) from None


def _has_free_space(folder: str) -> bool:
    """Paddle does not report a failed write. It leaves a truncated file, and a later step fails."""
    try:
        Path(folder, "probe").write_bytes(os.urandom(1 << 20))
    except OSError as error:
        return error.errno not in _DISK_FULL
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
