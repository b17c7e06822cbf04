"""Copy the run's folder to the mirror, in a background thread."""

from __future__ import annotations

import contextvars
import logging
import threading

from ppdet_lite.checkpoint.artifacts import RUN_ARTIFACTS
from ppdet_lite.checkpoint.mirror import Mirror
from ppdet_lite.checkpoint.store import CheckpointStore
from ppdet_lite.engine.callbacks.base import Callback
from ppdet_lite.engine.events import Event, Saved
from ppdet_lite.engine.state import State
from ppdet_lite.errors import CheckpointError
from ppdet_lite.outputs import OUTPUT_INDEX

logger = logging.getLogger(__package__)

_COPIED = (OUTPUT_INDEX, *RUN_ARTIFACTS)  # the list of files that we wrote is copied first


class Mirroring(Callback):
    """Each save starts a copy of all that the mirror lacks, so it also retries a failed copy."""

    def __init__(self, url: str, overwrite: bool, first_step: int) -> None:
        self._url, self._overwrite = url, overwrite
        self._mirror = Mirror(url, overwrite=overwrite, first_step=first_step)
        self._requested = threading.Event()
        self._is_finishing = False
        self.is_behind = False
        self._thread: threading.Thread | None = None

    def check(self) -> None:
        """Refuse a mirror that cannot be written, or that holds another run."""
        # With a connection of its own, which the loader's workers must not inherit.
        Mirror(self._url, overwrite=self._overwrite).check(self.run.id, RUN_ARTIFACTS)

    def on_train_begin(self, state: State) -> None:
        if state.step:
            self._request()

    def on_step_end(self, state: State) -> None:
        # With --overwrite, the first copy deletes the earlier run, so it waits for one step.
        if self._thread is None:
            self._request()

    def on_event(self, event: Event, state: State) -> None:
        if isinstance(event, Saved):
            self._request()

    def close(self) -> None:
        """Copy once more and wait for it. As the last callback, it finds all files written."""
        if self._thread is None:
            return
        logger.info("Waiting for the mirror %s.", self._mirror)
        self._is_finishing = True
        self._requested.set()
        self._thread.join()
        self._thread = None
        if self.is_behind:
            logger.warning("The mirror lacks the end of this run, which is in %s.", self.run.folder)

    def _request(self) -> None:
        if self._thread is None:
            run = contextvars.copy_context().run  # so that the thread logs to the run's log file
            self._thread = threading.Thread(
                target=run, args=[self._work], name="mirror", daemon=True
            )
            self._thread.start()
        self._requested.set()

    def _work(self) -> None:
        is_last = False
        while not is_last:
            self._requested.wait()
            self._requested.clear()
            is_last = self._is_finishing
            try:
                self._mirror.update(CheckpointStore(self.run.folder), _COPIED, self.run.id)
                if self.is_behind:
                    logger.info("The mirror %s has caught up.", self._mirror)
                self.is_behind = False
            except CheckpointError as error:
                if not self.is_behind:
                    logger.warning("%s Training goes on, and each save tries again.", error)
                self.is_behind = True
