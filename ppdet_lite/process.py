"""Signals, and context managers that restore process-wide state."""

from __future__ import annotations

import ctypes
import math
import os
import random
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

import psutil

ENDING_SIGNALS = tuple(
    signal.Signals[name]
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU")
    if hasattr(signal, name)
)
"""The signals that terminals and job schedulers send to end a job."""

# Unlike the `signal` module, these see handlers that native code has set, and work in any thread.
native_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set_native_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
    ("PyOS_setsig", ctypes.pythonapi)
)


class ExitOnSignal:
    """The commands' signal handler, which raises SystemExit at most once a second.

    A closing terminal, `timeout` and Paddle's launcher each send their signal several times.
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
    """A reference-counted `contextmanager`: the first to enter sets up, the last tears down."""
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


@contextmanager
def seeded_python_rng(seed: int | None = None) -> Iterator[None]:
    """Restore the global generators of Python and NumPy on exit. `seed` has 32 bits."""
    import numpy as np

    python_state, numpy_state = random.getstate(), np.random.get_state(legacy=False)
    if seed is not None:
        random.seed(seed)
        np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@shared_context
def preserve_python_rng() -> Iterator[None]:
    """Restore those generators once the last of several calls has ended."""
    with seeded_python_rng():
        yield


@contextmanager
def preserve_signal_handlers() -> Iterator[None]:
    """Restore the signal handlers on exit, even if native code has replaced them."""
    before = {number: native_handler(number) for number in signal.valid_signals()}
    try:
        yield
    finally:
        for number, handler in before.items():
            if native_handler(number) != handler:
                _set_native_handler(number, handler)


@contextmanager
def block_signals() -> Iterator[None]:
    """Keep termination signals from this thread, and from the processes that it starts."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def preserve_environ(*names: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in names if name in os.environ}
    try:
        yield
    finally:
        for name in {*names} - before.keys():
            os.environ.pop(name, None)
        os.environ.update(before)


@contextmanager
def ignore_warning(message: str) -> Iterator[None]:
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
