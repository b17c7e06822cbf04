"""Exit when a training step hangs, and log the stack of every thread."""

from __future__ import annotations

import faulthandler
import logging
import os
import sys
import threading
import traceback
from contextvars import copy_context

from ppdet_lite.engine.callbacks.base import Callback
from ppdet_lite.engine.state import State

logger = logging.getLogger(__package__)

_GRACE_SECONDS = 5


class Watchdog(Callback):
    """Times each step, including its wait for data. Evaluation is not timed."""

    main_rank_only = False

    def __init__(self, minutes: float) -> None:
        self._minutes = minutes
        self._timer: threading.Timer | None = None

    def on_epoch_begin(self, state: State) -> None:
        self._arm(state)

    def on_step_end(self, state: State) -> None:
        self._arm(state)

    def on_eval_begin(self, state: State) -> None:
        self.close()

    def on_train_end(self, state: State) -> None:
        self.close()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            faulthandler.cancel_dump_traceback_later()

    def _arm(self, state: State) -> None:
        self.close()
        arguments = [self._end_run, state.step + 1]
        self._timer = threading.Timer(60 * self._minutes, copy_context().run, arguments)
        self._timer.daemon = True
        self._timer.start()
        # The timer cannot fire if the hanging code holds the GIL, but faulthandler can.
        faulthandler.dump_traceback_later(60 * self._minutes + _GRACE_SECONDS, exit=True, file=2)

    def _end_run(self, step: int) -> None:
        frames = sys._current_frames()
        stacks = [
            f"Thread {thread.name}:\n{''.join(traceback.format_stack(frames[thread.ident]))}"
            for thread in threading.enumerate()
            if thread.ident in frames and thread is not threading.current_thread()
        ]
        logger.error(
            f"\n{''.join(stacks)}Step {step} of rank {self.run.strategy.rank} took longer than "
            f"watchdog_minutes ({self._minutes:g}), so the run ends. The stacks above show where "
            "it hung. Resume from the last checkpoint with -r auto."
        )
        os._exit(1)
