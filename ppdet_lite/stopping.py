"""Stop a run cleanly. Signals and callbacks only set a flag, which the ranks then exchange."""

from __future__ import annotations

import inspect
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from ppdet_lite.machine import launcher_has_ended
from ppdet_lite.process import ENDING_SIGNALS, ExitOnSignal, native_handler

FINISH = 1
"""The request to finish early, with an evaluation and a final model. A signal's request is its
exit status, which is greater. Among ranks, the greatest request counts."""

_BURST_SECONDS = 1.0  # Paddle's launcher sends three SIGTERMs, 0.2 s apart
_GRACE_SECONDS = 3.0
_OTHER_RANKS_GRACE_SECONDS = 20.0  # the launcher kills the main rank, mid-save, once another ends
_CHECK_SECONDS = 0.25


class Interrupted(SystemExit):
    """A signal stopped the run, and its work is saved. If uncaught, it prints no traceback."""

    def __init__(self, status: int) -> None:
        self.status = status
        super().__init__(status)


class StopFlag:
    def __init__(self, is_main: bool = True) -> None:
        self.requested = 0
        self._grace = _GRACE_SECONDS if is_main else _OTHER_RANKS_GRACE_SECONDS
        self._arrivals: dict[int, float] = {}  # when each signal first came
        self._waiting_since: float | None = None
        self._is_own_signal = False  # sent by `_watch`, and not by the user

    def request(self, stop: int) -> None:
        self.requested = max(self.requested, stop)

    def is_interrupted(self) -> bool:
        return self.requested > FINISH

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """For a wait that is safe to abort. Raises `Interrupted` a few seconds after a signal."""
        self._waiting_since = time.monotonic()
        try:
            yield
        finally:
            self._waiting_since = None

    @contextmanager
    def handle_signals(self) -> Iterator[None]:
        """On exit, restore the program's own handlers, and call those whose signal arrived."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        earlier = {n: signal.signal(n, self._handle) for n in ENDING_SIGNALS if _should_handle(n)}
        try:
            with self._watch_in_background():
                yield
        finally:
            if signal.SIGTERM in self._arrivals:
                burst_end = self._arrivals[signal.SIGTERM] + _BURST_SECONDS
                time.sleep(max(0.0, burst_end - time.monotonic()))
            for number, handler in earlier.items():
                signal.signal(number, handler or signal.SIG_DFL)
            for number in map(signal.Signals, self._arrivals):
                _call_handler(number, earlier[number])
        if self._arrivals:  # after the last step
            raise Interrupted(self.requested)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.request(128 + number)
        now = time.monotonic()
        first = self._arrivals.setdefault(number, now)
        if self._has_waited_too_long():
            self._waiting_since = None
            raise Interrupted(self.requested)
        is_ours, self._is_own_signal = self._is_own_signal, False
        if number == signal.SIGINT and now > first + _BURST_SECONDS and not is_ours:
            raise KeyboardInterrupt  # a second Ctrl-C

    def _has_waited_too_long(self) -> bool:
        since = self._waiting_since
        if since is None or not self._arrivals:
            return False
        return time.monotonic() > max(since, min(self._arrivals.copy().values())) + self._grace

    @contextmanager
    def _watch_in_background(self) -> Iterator[None]:
        if sys.platform == "win32":
            yield
            return
        done = threading.Event()
        thread = threading.Thread(target=self._watch, args=(done,), name="stopping", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _watch(self, done: threading.Event) -> None:
        """Signal the main thread, since only a signal interrupts a blocked system call."""
        main = threading.main_thread().ident
        assert main is not None
        while not done.wait(_CHECK_SECONDS):
            if self._has_waited_too_long():
                self._is_own_signal = True
                signal.pthread_kill(main, next(iter(self._arrivals.copy())))
            elif not self._arrivals and launcher_has_ended():
                signal.pthread_kill(main, signal.SIGTERM)


def _call_handler(number: int, handler: object) -> None:
    if not callable(handler) or handler is signal.default_int_handler:
        return
    try:
        handler(number, inspect.currentframe())
    except SystemExit as exit_:
        if exit_.code != 128 + number:  # otherwise `Interrupted` follows, with the same status
            raise


def _should_handle(number: signal.Signals) -> bool:
    """False for SIGHUP under `nohup`, and for a signal such as SIGUSR1 that the program uses."""
    if number in (signal.SIGINT, signal.SIGTERM):
        return True
    if number.name == "SIGHUP":
        return signal.getsignal(number) != signal.SIG_IGN
    return not native_handler(number) or isinstance(signal.getsignal(number), ExitOnSignal)
