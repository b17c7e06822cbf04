"""Keeping what native libraries print by themselves out of the user's way."""

from __future__ import annotations

import logging
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

logger = logging.getLogger(__name__)

_STANDARD_ERROR = 2
_diverting = threading.RLock()


@contextmanager
def without_native_chatter() -> Iterator[None]:
    """Standard error goes to the debug log. That holds for all threads, so keep the block short."""
    with _diverting, tempfile.TemporaryFile() as sink, ExitStack() as undo:
        saved = os.dup(_STANDARD_ERROR)
        undo.callback(lambda: logger.debug("%s", sink.seek(0) or sink.read().decode("latin-1")))
        undo.callback(os.close, saved)
        undo.callback(os.dup2, saved, _STANDARD_ERROR)
        os.dup2(sink.fileno(), _STANDARD_ERROR)
        yield
