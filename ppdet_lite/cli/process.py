"""How every command handles termination signals and failures of its output streams."""

from __future__ import annotations

import errno
import io
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, TextIO

from ppdet_lite.process import ENDING_SIGNALS, ExitOnSignal

_READER_CLOSED = (errno.EPIPE, errno.EIO, errno.ECONNRESET)  # of a pipe, terminal or socket


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """Raise SystemExit on a termination signal, so that files are closed as after Ctrl-C.

    A signal that is ignored, as under nohup, or that already has a handler, is left alone.
    """
    handler = ExitOnSignal()
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in ENDING_SIGNALS:
                if signal.getsignal(number) == signal.SIG_DFL:
                    restore.callback(signal.signal, number, signal.signal(number, handler))
        yield


@contextmanager
def guard_stream(
    stream: TextIO | None, redirect: Callable[[Any], AbstractContextManager[Any]]
) -> Iterator[list[OSError]]:
    """Keep writes to a standard stream from raising, and yield the errors that lost output."""
    if stream is None:
        yield []
        return
    guard = _GuardedStream(stream)
    if isinstance(stream, io.TextIOWrapper):
        guard.attempt(lambda: stream.reconfigure(errors="backslashreplace"))
    try:
        with redirect(guard):
            yield guard.lost
    finally:
        if not guard.attempt(stream.flush):  # Python would retry at exit, and print a traceback
            null = os.open(os.devnull, os.O_WRONLY)
            os.dup2(null, stream.fileno())
            os.close(null)


class _GuardedStream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.lost: list[OSError] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self.attempt(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self.attempt(self._stream.flush)

    def attempt(self, operation: Callable[[], object]) -> bool:
        """Return whether it succeeded. Record its error, unless the reader has only gone away."""
        try:
            operation()
        except OSError as error:
            if error.errno not in _READER_CLOSED:
                self.lost[:] = [error]
            return False
        return True
