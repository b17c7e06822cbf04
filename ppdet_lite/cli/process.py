"""What every command does about termination signals and a standard output that fails."""

from __future__ import annotations

import errno
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from ppdet_lite.errors import UserError
from ppdet_lite.process import ENDING_SIGNALS, ExitOnSignal

_NO_READER = (errno.EPIPE, errno.EIO, errno.ECONNRESET)  # a closed pipe, terminal or socket


@contextmanager
def signals_as_exit() -> Iterator[None]:
    """Signals that end a job raise SystemExit, so that files are closed as they are for Ctrl-C.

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
def guarded_stdout() -> Iterator[None]:
    """The work goes on if printing fails. Lines that were lost to a full disk are an error."""
    with _guarded(sys.stdout) as stream, redirect_stdout(stream):
        yield
    if stream and stream.error:
        raise UserError(
            f"The standard output cannot be written: {stream.error.strerror}. Send it elsewhere."
        )


@contextmanager
def guarded_stderr() -> Iterator[None]:
    with _guarded(sys.stderr) as stream, redirect_stderr(stream):
        yield


class _GuardedStream:
    """Escapes what the encoding lacks, and never raises OSError."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.error: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        encoding = self._stream.encoding or "utf-8"
        with self._noting_errors():
            self._stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def flush(self) -> None:
        with self._noting_errors():
            self._stream.flush()

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in _NO_READER:
                self.error = error


@contextmanager
def _guarded(stream: TextIO | None) -> Iterator[Any]:
    if stream is None:
        yield None
        return
    guard = _GuardedStream(stream)
    try:
        yield guard
    finally:
        guard.flush()
        try:
            stream.flush()
        except OSError:  # Python would try again as it exits, and print a traceback
            null = os.open(os.devnull, os.O_WRONLY)
            os.dup2(null, stream.fileno())
            os.close(null)
