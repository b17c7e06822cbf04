"""Which checkpoints are written, and which are kept."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Callable, Mapping, Set
from typing import NamedTuple

from ppdet_lite.checkpoint.format import Checkpoint
from ppdet_lite.checkpoint.run_folder import RunFolder
from ppdet_lite.checkpoint.store import BEST, FINAL, is_periodic
from ppdet_lite.config.settings import SnapshotSettings
from ppdet_lite.engine.callbacks.base import Callback
from ppdet_lite.engine.callbacks.every import Every
from ppdet_lite.engine.events import Saved
from ppdet_lite.engine.state import State
from ppdet_lite.errors import ConfigError, did_you_mean
from ppdet_lite.logs import NOT_ON_TERMINAL, is_terminal
from ppdet_lite.weights import read_pickle

logger = logging.getLogger(__package__)

_MID_EPOCH_KEPT = 2


def signed_metric(scores: Mapping[str, float], metric: str, lower_is_better: Set[str]) -> float:
    """A metric as a number for which more is better: a loss or an error counts as its negative."""
    if metric not in scores:
        raise ConfigError(f"The evaluation has no figure '{metric}'.{did_you_mean(metric, scores)}")
    words = re.findall("[a-z]+", metric.rpartition("/")[2].lower())
    is_lower = metric in lower_is_better or bool({"loss", "error"} & {*words})
    value = -scores[metric] if is_lower else scores[metric]
    return -math.inf if math.isnan(value) else value


class Best(NamedTuple):
    scores: Mapping[str, float]
    epoch: int | None  # from 0


class Checkpointer(Callback):
    """Runs last, so that a checkpoint holds what every other callback has made of its step."""

    def __init__(
        self,
        settings: SnapshotSettings,
        folder: RunFolder,
        capture: Callable[[State], Checkpoint],
    ) -> None:
        self._settings = settings
        self._folder = folder
        self._store = folder.store
        self._capture = capture
        self._due = Every(
            settings.snapshot_steps, settings.snapshot_epoch, settings.snapshot_minutes
        )
        self.best: Best | None = None
        self._is_best_unsaved = False
        self._saved_at: tuple[int, bool] | None = None
        self._faults_in_a_row = 0

    def on_train_begin(self, state: State) -> None:
        # The score to beat is read from best_model itself, which may be newer than the resume.
        best = self._store.read_if_whole(BEST)
        self._store.set_damaged_aside()
        if best and self._settings.best_metric in best.header.scores:
            self.best = Best(best.header.scores, best.state["position"]["epoch"])
        elif not best and self._store.files(BEST):
            self.best = self._paddledetections_best()
        self._saved_at = _position(state)

    def on_step_end(self, state: State) -> None:
        self._faults_in_a_row = (
            self._faults_in_a_row + 1 if state.result and state.result.is_faulty else 0
        )
        is_due = self._due.after_step(state) or self._folder.lacks_checkpoint
        if is_due and not self._is_diverging:
            self._save(f"step_{state.step}", state)

    def on_eval_end(self, state: State) -> None:
        metric, lower = self._settings.best_metric, state.lower_is_better
        if self.run.settings.evaluation.save_prediction_only:
            return
        score = signed_metric(state.scores, metric, lower)
        self._folder.restore()
        best = self.best if self._store.files(BEST) else None
        if best is None or score > signed_metric(best.scores, metric, lower):
            best = self.best = Best(state.scores, state.epoch)
            self._is_best_unsaved = True
        name, value = metric.replace("_", " "), best.scores[metric]
        logger.info("Best test %s is %.3f.", name, value, extra=NOT_ON_TERMINAL)
        if is_terminal():
            shown = dict.fromkeys(key for key in (metric, f"{metric}50") if key in state.scores)
            scores = ", ".join(f"{key} {state.scores[key]:.3f}" for key in shown)
            verdict = "best so far" if self._is_best_unsaved else f"best {value:.3f}"
            logger.info("Epoch %d/%d: val %s (%s)", state.epoch + 1, state.epochs, scores, verdict)

    def on_epoch_end(self, state: State) -> None:
        self._save_best(state)
        is_last = state.epoch + 1 == state.epochs
        if self._due.after_epoch(state) and not (is_last or self._is_diverging):
            self._save(str(state.epoch), state)

    def on_train_end(self, state: State) -> None:
        if state.outcome == "failed in mid-update" or self._saved_at is None:
            return
        try:
            self._folder.restore()
        finally:
            self._save_last(state)

    def _save_last(self, state: State) -> None:
        self._save_best(state)
        is_unsaved = self._saved_at != _position(state) or self._folder.lacks_checkpoint
        is_suspect = state.outcome == "failed" and self._faults_in_a_row > 0
        if state.outcome == "finished":
            final = self._store.headers().get(FINAL)
            if final and final.step == state.step and state.result is None:
                logger.info("This run had already finished. Raise epoch, or pass --overwrite.")
            else:
                self._save(FINAL, state)
        elif is_unsaved and not is_suspect:
            self._save(f"step_{state.step}", state)

    @property
    def _is_diverging(self) -> bool:
        """True after two non-finite steps in a row. Periodic checkpoints are then skipped."""
        return self._faults_in_a_row > 1

    def _paddledetections_best(self) -> Best | None:
        """The score of a best model that is not ours. One with no score is set aside."""
        stated = self._store.folder / f"{BEST}.pdstates"
        if stated.is_file() and self._settings.best_metric == "bbox_ap":
            return Best({"bbox_ap": float(read_pickle(stated)["metric"])}, None)
        logger.warning(
            "Moved %s, whose score is not known, to %s.",
            BEST,
            self._store.set_aside([BEST], "superseded"),
        )
        return None

    def _save_best(self, state: State) -> None:
        if self._is_best_unsaved:
            self._folder.restore()
            self._is_best_unsaved = False
            self._save(BEST, state)

    def _save(self, name: str, state: State) -> None:
        self._folder.restore()
        # First, so that a failed save is not tried again.
        self._saved_at, self._folder.lacks_checkpoint = _position(state), False
        self._store.save(name, self._capture(state))
        logger.info("Save checkpoint: %s", self._store.folder / name, extra=NOT_ON_TERMINAL)
        self.run.emit(Saved(name, tuple(self._store.files(name))))
        if state.outcome != "failed":
            self._remove_old()

    def _remove_old(self) -> None:
        keep_last, hours = self._settings.keep_last, self._settings.keep_every_hours
        headers = {n: h for n, h in self._store.headers().items() if is_periodic(n)}
        periods = {0.0}
        for age, (name, header) in zip(range(len(headers), 0, -1), headers.items(), strict=True):
            period = header.seconds // (3600 * hours) if hours else 0.0
            is_first_of_period = period not in periods
            periods.add(period)
            kept = keep_last or (math.inf if name.isdigit() else _MID_EPOCH_KEPT)
            if age > kept and not is_first_of_period:
                self._store.remove(name)


def _position(state: State) -> tuple[int, bool]:
    return state.step, state.epoch_is_over
