"""Process-wide state, and context managers that put it back as they found it."""

from __future__ import annotations

import ctypes
import math
import os
import random
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

import numpy as np
import psutil

ENDING_SIGNALS = tuple(
    signal.Signals[name]
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU")
    if hasattr(signal, name)
)
"""What terminals and schedulers send to end a job."""

# Unlike the `signal` module, these see handlers that native code has set, and work in any thread.
native_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set_native_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
    ("PyOS_setsig", ctypes.pythonapi)
)


class ExitOnSignal:
    """The commands' signal handler, which raises SystemExit at most once a second.

    A closing terminal, `timeout` and Paddle's launcher each signal repeatedly.
    """

    _raised_at = -math.inf

    def __call__(self, number: int, frame: object) -> None:
        if time.monotonic() > self._raised_at + 1:
            self._raised_at = time.monotonic()
            raise SystemExit(128 + number)


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def shared_context(
    function: Callable[[], Iterator[None]],
) -> Callable[[], AbstractContextManager[None]]:
    """Like `contextmanager`, for blocks that overlap: the first sets up, the last tears down."""
    lock, stack, users = threading.RLock(), ExitStack(), 0

    @contextmanager
    def shared() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                stack.enter_context(contextmanager(function)())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    stack.close()

    return shared


@shared_context
def generators_kept() -> Iterator[None]:
    """Restore the global generators of Python and NumPy."""
    pythons, numpys = random.getstate(), np.random.get_state(legacy=False)
    yield
    random.setstate(pythons)
    np.random.set_state(numpys)


@contextmanager
def signal_handlers_kept() -> Iterator[None]:
    """Undo what native code does to the signal handlers."""
    before = {number: native_handler(number) for number in signal.valid_signals()}
    try:
        yield
    finally:
        for number, handler in before.items():
            if native_handler(number) != handler:
                _set_native_handler(number, handler)


@contextmanager
def variables_kept(*names: str) -> Iterator[None]:
    """Restore these environment variables."""
    before = {name: os.environ[name] for name in names if name in os.environ}
    try:
        yield
    finally:
        for name in {*names} - before.keys():
            os.environ.pop(name, None)
        os.environ.update(before)


@contextmanager
def warning_ignored(message: str) -> Iterator[None]:
    """Unlike `catch_warnings`, this keeps the filters that the program adds meanwhile."""
    before = list(warnings.filters)
    warnings.filterwarnings("ignore", message)
    added = warnings.filters[0]
    try:
        yield
    finally:
        if added not in before:
            with suppress(ValueError):
                warnings.filters.remove(added)  # type: ignore[attr-defined]
