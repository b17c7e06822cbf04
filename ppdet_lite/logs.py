"""Route the package's log to the application's handlers or the console, and to `train.log`."""

from __future__ import annotations

import logging
import logging.handlers
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

from ppdet_lite.process import shared_context
from ppdet_lite.redaction import redacted

T = TypeVar("T")

LOG_FORMAT = logging.Formatter(
    "[%(asctime)s] %(name)s %(levelname)s: %(message)s", "%m/%d %H:%M:%S"
)
NOT_ON_TERMINAL = {"on_terminal": False}
"""Pass as `extra=` to hide a line from a terminal during training. Files and pipes still get it."""

_SECONDS_BETWEEN_EVAL_LINES = 30
_PADDLE_FORMAT = "[%(asctime)-15s] [%(levelname)8s] %(filename)s:%(lineno)s - %(message)s"
_package = logging.getLogger("ppdet_lite")
_run_log: ContextVar[logging.Handler | None] = ContextVar("run_log", default=None)
_is_command = ContextVar("is_command", default=False)
_is_quiet = ContextVar("is_quiet", default=False)
_backlog: deque[logging.LogRecord] = deque(maxlen=200)  # records from before `train.log` opens


class _Router(logging.Handler):
    """Receives every record, because `train.log` is complete whatever the application's level."""

    def __init__(self, application: logging.Logger) -> None:
        super().__init__()
        self._application = application  # the package's logger as the application set it up

    def handle(self, record: logging.LogRecord) -> bool:
        _redact(record)
        if run_log := _run_log.get():
            run_log.handle(record)
        else:
            _backlog.append(record)
        use_handlers = self._has_handlers() and not _is_command.get()
        level = self._level_for(record.name, use_handlers)
        if record.levelno >= (max(level, logging.WARNING) if _is_quiet.get() else level):
            (self._application.callHandlers if use_handlers else _print)(record)
        return True

    def _has_handlers(self) -> bool:
        """Importing Paddle adds one to the root logger, which is not the application's."""
        inherited = logging.root.handlers if self._application.propagate else []
        formats = (getattr(one.formatter, "_fmt", None) for one in inherited)
        return bool(self._application.handlers) or any(one != _PADDLE_FORMAT for one in formats)

    def _level_for(self, name: str, use_handlers: bool) -> int:
        logger = logging.getLogger(name)
        while logger is not _package and logger.parent:
            if logger.level:
                return logger.level
            logger = logger.parent
        level = self._application.getEffectiveLevel()
        is_configured = use_handlers or self._application.level or level != logging.WARNING
        return level if is_configured else logging.INFO


def _redact(record: logging.LogRecord) -> None:
    message = record.getMessage()
    if (safe := redacted(message)) != message:
        record.msg, record.args = safe, None
    if record.exc_info:
        traceback = LOG_FORMAT.formatException(record.exc_info)
        if (safe := redacted(traceback)) != traceback:
            record.exc_info, record.exc_text = None, safe


def _print(record: logging.LogRecord) -> None:
    # sys.stdout is looked up each time because a progress bar replaces it. A closed terminal must
    # not stop training.
    with suppress(OSError, ValueError):
        if _run_log.get() and not getattr(record, "on_terminal", True) and is_terminal():
            return
        # A program's own stdout is not ours to reconfigure, so escape what it cannot encode.
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        print(_line(record).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def _line(record: logging.LogRecord) -> str:
    """Programs parse PaddleDetection's prefix, but a person who runs a command needs none."""
    if not (_is_command.get() and is_terminal()):
        return LOG_FORMAT.format(record)
    level = f"{record.levelname.capitalize()}: " if record.levelno > logging.INFO else ""
    return level + logging.Formatter().format(record)


def is_terminal() -> bool:
    """Whether to show progress as on a terminal."""
    return not _is_quiet.get() and sys.stdout is not None and sys.stdout.isatty()


@contextmanager
def verbosity(verbose: bool) -> Iterator[None]:
    """Unless `verbose`, this thread shows only warnings and errors. `train.log` stays complete."""
    token = _is_quiet.set(not verbose)
    try:
        yield
    finally:
        _is_quiet.reset(token)


@shared_context
def _install_router() -> Iterator[None]:
    application = logging.Logger(_package.name, _package.level)
    application.parent = _package.parent
    application.handlers, application.propagate = _package.handlers, _package.propagate
    is_main_rank = os.environ.get("PADDLE_TRAINER_ID", "0") == "0"
    if is_main_rank:  # `train.log` needs INFO, and a level of 0 would defer to the root logger
        level = max(1, min(application.getEffectiveLevel(), logging.INFO))
    else:
        level = application.level or logging.WARNING
    router = _Router(application)
    _package.handlers, _package.propagate = [router], False
    _package.setLevel(level)
    yield
    added = [handler for handler in _package.handlers if handler is not router]
    _package.handlers, _package.propagate = application.handlers + added, application.propagate
    if _package.level == level:
        _package.setLevel(application.level)


@contextmanager
def package_log(*, command: bool = False) -> Iterator[None]:
    """Send the log, without secrets, to the application's handlers, or print it if there are none.

    With `command`, always print. The logging setup is restored afterwards. Usable as a decorator.
    """
    token = _is_command.set(command or _is_command.get())
    try:
        with _install_router():
            yield
    finally:
        _is_command.reset(token)


@contextmanager
def log_to_file(path: Path, *, since: float) -> Iterator[None]:
    """Append this thread's log to `path`, starting with its records from the time `since`.

    Another thread logs there too if it runs in `contextvars.copy_context()`.
    """
    handler = _RunLog(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(LOG_FORMAT)
    for record in _backlog.copy():
        if record.created >= since and record.thread == threading.get_ident():
            handler.emit(record)
    token = _run_log.set(handler)
    try:
        with package_log():
            yield
    finally:
        _run_log.reset(token)
        with suppress(OSError):
            handler.close()


class _RunLog(logging.handlers.WatchedFileHandler):
    """Ignores a full disk or a missing folder. The next checkpoint reports those."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            super().emit(record)

    def handleError(self, record: logging.LogRecord) -> None:
        pass


def with_eval_progress(items: Iterable[T], items_per_batch: int = 1) -> Iterator[T]:
    """Yield `items`, and log PaddleDetection's `Eval iter` line at intervals."""
    next_line = 0.0
    for index, item in enumerate(items):
        if time.monotonic() >= next_line:
            _package.info("Eval iter: %d", index // items_per_batch, extra=NOT_ON_TERMINAL)
            next_line = time.monotonic() + _SECONDS_BETWEEN_EVAL_LINES
        yield item


def log_eval_speed(images: int, seconds: float) -> None:
    line = "Total sample number: %d, average FPS: %.2f"
    _package.info(line, images, images / seconds, extra=NOT_ON_TERMINAL)
