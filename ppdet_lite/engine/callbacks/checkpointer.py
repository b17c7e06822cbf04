"""Which checkpoints are written, and which are kept."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Mapping

from ppdet_lite.checkpoint import read_pickle
from ppdet_lite.checkpoint.format import Checkpoint
from ppdet_lite.checkpoint.store import BEST, FINAL, CheckpointStore, is_periodic
from ppdet_lite.config.settings import SnapshotSettings
from ppdet_lite.engine.callbacks.base import Callback
from ppdet_lite.engine.callbacks.every import Every
from ppdet_lite.engine.events import Saved
from ppdet_lite.engine.state import State
from ppdet_lite.errors import ConfigError, did_you_mean

logger = logging.getLogger(__package__)

_MID_EPOCH_KEPT = 2


def merit(scores: Mapping[str, float], metric: str) -> float:
    """A figure as a number for which more is better: a loss counts as its negative."""
    if metric not in scores:
        raise ConfigError(f"The evaluation has no figure '{metric}'.{did_you_mean(metric, scores)}")
    value = -scores[metric] if "loss" in metric.rpartition("/")[2] else scores[metric]
    return -math.inf if math.isnan(value) else value


class Checkpointer(Callback):
    """Runs last, so that a checkpoint holds what every other callback has made of its step."""

    def __init__(
        self,
        settings: SnapshotSettings,
        store: CheckpointStore,
        capture: Callable[[State], Checkpoint],
    ) -> None:
        self._settings = settings
        self._store = store
        self._capture = capture
        self._due = Every(
            settings.snapshot_steps, settings.snapshot_epoch, settings.snapshot_minutes
        )
        self._best: Mapping[str, float] | None = None
        self._is_best_unsaved = False
        self._saved_at: tuple[int, bool] | None = None
        self._faults_in_a_row = 0

    def on_train_begin(self, state: State) -> None:
        # The score to beat is read from best_model itself, which may be newer than the resume.
        best = self._store.read_if_whole(BEST)
        self._store.set_damaged_aside()
        if best and self._settings.best_metric in best.header.scores:
            self._best = best.header.scores
        elif not best and self._store.files(BEST):
            self._best = self._paddledetections_best()
        self._saved_at = _position(state)

    def on_step_end(self, state: State) -> None:
        self._faults_in_a_row = (
            self._faults_in_a_row + 1 if state.result and state.result.is_faulty else 0
        )
        if self._due.after_step(state) and not self._is_diverging:
            self._save(f"step_{state.step}", state)

    def on_eval_end(self, state: State) -> None:
        metric = self._settings.best_metric
        if self.run.settings.evaluation.save_prediction_only:
            return
        score = merit(state.scores, metric)
        if self._best is None or score > merit(self._best, metric):
            self._best, self._is_best_unsaved = state.scores, True
        logger.info("Best test %s is %.3f.", metric.replace("_", " "), self._best[metric])

    def on_epoch_end(self, state: State) -> None:
        self._save_best(state)
        is_last = state.epoch + 1 == state.epochs
        if self._due.after_epoch(state) and not (is_last or self._is_diverging):
            self._save(str(state.epoch), state)

    def on_train_end(self, state: State) -> None:
        if state.outcome == "failed in mid-update" or self._saved_at is None:
            return
        self._save_best(state)
        is_suspect = state.outcome == "failed" and self._faults_in_a_row > 0
        if state.outcome == "finished":
            final = self._store.headers().get(FINAL)
            if final and final.step == state.step and state.result is None:
                logger.info("This run had already finished. Raise epoch, or pass --overwrite.")
            else:
                self._save(FINAL, state)
        elif self._saved_at != _position(state) and not is_suspect:
            self._save(f"step_{state.step}", state)

    @property
    def _is_diverging(self) -> bool:
        """Then the weights may be finite and still past saving, and must not displace good ones."""
        return self._faults_in_a_row > 1

    def _paddledetections_best(self) -> Mapping[str, float] | None:
        """The score of a best model that is not ours. One with no score is set aside."""
        stated = self._store.folder / f"{BEST}.pdstates"
        if stated.is_file() and self._settings.best_metric == "bbox_ap":
            return {"bbox_ap": float(read_pickle(stated)["metric"])}
        logger.warning(
            "Moved %s, whose score is not known, to %s.",
            BEST,
            self._store.set_aside([BEST], "superseded"),
        )
        return None

    def _save_best(self, state: State) -> None:
        if self._is_best_unsaved:
            self._is_best_unsaved = False
            self._save(BEST, state)

    def _save(self, name: str, state: State) -> None:
        self._saved_at = _position(state)  # first, so that a failed save is not tried again
        self._store.save(name, self._capture(state))
        logger.info("Save checkpoint: %s", self._store.folder / name)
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
