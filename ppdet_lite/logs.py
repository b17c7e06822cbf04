"""Where the package's log goes: the console, and a run's text log."""

from __future__ import annotations

import logging
import os
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_FORMAT = logging.Formatter("[%(asctime)s] %(name)s %(levelname)s: %(message)s", "%m/%d %H:%M:%S")
_package = logging.getLogger("ppdet_lite")

FILE_ONLY = {"file_only": True}
"""As `extra=`: a line for the text log that the console already shows in another form."""


class _Console(logging.Handler):
    """Also keeps its latest records, since a run has things to say before it has a folder."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(_FORMAT)
        self.backlog: deque[logging.LogRecord] = deque(maxlen=200)

    def emit(self, record: logging.LogRecord) -> None:
        self.backlog.append(record)
        application_logs = bool(logging.getLogger().handlers) and _package.propagate
        if application_logs or getattr(record, "file_only", False):
            return
        # sys.stdout is looked up each time because a progress bar replaces it. A closed terminal
        # must not end a run.
        with suppress(OSError, ValueError):
            line = self.format(record)
            encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
            print(line.encode(encoding, "backslashreplace").decode(encoding), flush=True)


_console = _Console()


def log_to_console(*, alone: bool = False) -> None:
    """Print the package's log. Unless `alone`, an application's own handlers print it instead."""
    if _package.level == logging.NOTSET:
        is_main_rank = os.environ.get("PADDLE_TRAINER_ID", "0") == "0"
        _package.setLevel(logging.INFO if is_main_rank else logging.WARNING)
    if alone:
        _package.propagate = False
    _package.addHandler(_console)


@contextmanager
def log_to_file(path: Path, *, since: float) -> Iterator[None]:
    """Append the package's log to `path`, beginning with what it has said `since` that time."""
    handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(_FORMAT)
    handler.handleError = lambda record: None  # type: ignore[method-assign]
    for record in list(_console.backlog):
        if record.created >= since:
            handler.emit(record)
    _package.addHandler(handler)
    try:
        yield
    finally:
        _package.removeHandler(handler)
        with suppress(OSError):  # a full disk is reported by the checkpoint that meets it
            handler.close()
