"""Keeping a copy of the run's folder elsewhere, in the background."""

from __future__ import annotations

import contextvars
import logging
import threading

from ppdet_lite.checkpoint.mirror import Mirror
from ppdet_lite.checkpoint.records import RECORD_FILES
from ppdet_lite.checkpoint.store import CheckpointStore
from ppdet_lite.engine.callbacks.base import Callback
from ppdet_lite.engine.events import Event, Saved
from ppdet_lite.engine.state import State
from ppdet_lite.errors import CheckpointError
from ppdet_lite.outputs import RECORD_NAME

logger = logging.getLogger(__package__)

_COPIED = (RECORD_NAME, *RECORD_FILES)  # first the file that marks the others as ours


class Mirroring(Callback):
    """Each save starts a pass that copies what is new, so a pass that fails is made up for."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._wanted = threading.Event()
        self._is_closing = False
        self.is_failing = False
        self._thread: threading.Thread | None = None

    def on_train_begin(self, state: State) -> None:
        if state.step:
            self._request()

    def on_step_end(self, state: State) -> None:
        # With --overwrite, the first pass removes another run. That waits for a successful step.
        if self._thread is None:
            self._request()

    def on_event(self, event: Event, state: State) -> None:
        if isinstance(event, Saved):
            self._request()

    def close(self) -> None:
        if self._thread is None:
            return
        logger.info("Waiting for the mirror %s.", self._mirror)
        self._is_closing = True
        self._wanted.set()
        self._thread.join()
        self._thread = None
        if self.is_failing:
            logger.warning("The mirror lacks the end of this run, which is in %s.", self.run.folder)

    def _request(self) -> None:
        if self._thread is None:
            run = contextvars.copy_context().run  # by which its lines reach the run's log
            self._thread = threading.Thread(
                target=run, args=[self._work], name="mirror", daemon=True
            )
            self._thread.start()
        self._wanted.set()

    def _work(self) -> None:
        is_last = False
        while not is_last:
            self._wanted.wait()
            self._wanted.clear()
            is_last = self._is_closing
            try:
                self._mirror.update(CheckpointStore(self.run.folder), _COPIED, self.run.id)
                if self.is_failing:
                    logger.info("The mirror %s has caught up.", self._mirror)
                self.is_failing = False
            except CheckpointError as error:
                if not self.is_failing:
                    logger.warning("%s Training goes on, and each save tries again.", error)
                self.is_failing = True
