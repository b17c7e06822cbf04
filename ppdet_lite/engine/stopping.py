"""Asking a run to stop. Signals and callbacks only set a flag, which the ranks then agree on."""

from __future__ import annotations

import enum
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_BURST_SECONDS = 1.0  # Paddle's launcher sends three SIGTERMs, 0.2 s apart


class Stop(enum.IntEnum):
    """When ranks differ, the greatest counts."""

    NO = 0
    FINISH = 1  # end the run early, with an evaluation and a final model
    CTRL_C = signal.SIGINT
    TERMINATE = signal.SIGTERM


class Interrupted(SystemExit):
    """A signal stopped the run, and its work is saved. Uncaught, the process ends quietly."""

    def __init__(self, stop: Stop) -> None:
        self.status = 128 + stop
        super().__init__(self.status)


class StopFlag:
    def __init__(self) -> None:
        self.requested = Stop.NO
        self._first_signal_at: float | None = None

    def request(self, stop: Stop) -> None:
        self.requested = max(self.requested, stop)

    def is_interrupted(self) -> bool:
        return self.requested > Stop.FINISH

    @contextmanager
    def set_by_signals(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        earlier = {n: signal.signal(n, self._handle) for n in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            if self.requested is Stop.TERMINATE and self._first_signal_at is not None:
                time.sleep(max(0.0, self._first_signal_at + _BURST_SECONDS - time.monotonic()))
            for number, handler in earlier.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.request(Stop(number))
        if self._first_signal_at is None:
            self._first_signal_at = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() > self._first_signal_at + _BURST_SECONDS:
            raise KeyboardInterrupt
