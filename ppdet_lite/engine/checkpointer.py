"""Decide when to save a checkpoint, and which model is the best."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Callable, Mapping, Set
from functools import wraps
from typing import NamedTuple

from ppdet_lite.checkpoint.format import Checkpoint
from ppdet_lite.checkpoint.paddledetection import read_best_score
from ppdet_lite.checkpoint.retention import remove_old
from ppdet_lite.checkpoint.run_folder import RunFolder
from ppdet_lite.checkpoint.store import BEST, FINAL
from ppdet_lite.engine.callbacks import Every, Run
from ppdet_lite.engine.events import Saved
from ppdet_lite.engine.state import State
from ppdet_lite.errors import ConfigError, did_you_mean
from ppdet_lite.logs import NOT_ON_TERMINAL, is_terminal
from ppdet_lite.tasks.scorer import Evaluation

logger = logging.getLogger(__package__)


_Hook = Callable[["Checkpointer", State], None]


def signed_metric(scores: Mapping[str, float], metric: str, lower_is_better: Set[str]) -> float:
    """A metric's value, negated for a loss or an error, so that higher is always better."""
    if metric not in scores:
        raise ConfigError(f"The evaluation has no metric '{metric}'.{did_you_mean(metric, scores)}")
    words = re.findall("[a-z]+", metric.rpartition("/")[2].lower())
    is_lower = metric in lower_is_better or bool({"loss", "error"} & {*words})
    value = -scores[metric] if is_lower else scores[metric]
    return -math.inf if math.isnan(value) else value


class Best(NamedTuple):
    scores: Mapping[str, float]
    epoch: int | None  # from 0
    evaluation: Evaluation | None = None  # of EvalDataset; None if it was made before a resume


def _main_rank_only(hook: _Hook) -> _Hook:
    @wraps(hook)
    def wrapper(self: Checkpointer, state: State) -> None:
        if self._run.strategy.is_main:
            hook(self, state)

    return wrapper


class Checkpointer:
    """The loop calls its methods on every rank, and only the main rank writes."""

    def __init__(self, run: Run, folder: RunFolder, capture: Callable[[State], Checkpoint]) -> None:
        self._run = run
        self._folder = folder
        self._store = folder.store
        self._capture = capture
        self._settings = settings = run.settings.snapshots
        self._due = Every(
            settings.snapshot_steps, settings.snapshot_epoch, settings.snapshot_minutes
        )
        self.best: Best | None = None
        self._is_best_unsaved = False
        self._is_folder_confirmed = False
        self._saved_at: tuple[int, bool] | None = None

    @_main_rank_only
    def at_start(self, state: State) -> None:
        # The score to beat is read from best_model, which may be newer than the resumed checkpoint.
        best = self._store.read_if_valid(BEST)
        self._store.set_damaged_aside()
        if best and self._run.best_metric in best.header.scores:
            self.best = Best(best.header.scores, best.state["position"]["epoch"])
        elif not best and self._store.files(BEST):
            self.best = self._read_paddledetection_best()
        self._saved_at = _position(state)

    @_main_rank_only
    def check_folder(self, state: State) -> None:
        """Create the run's folder again if it was moved, before the callbacks write to it."""
        self._folder.restore()
        if state.result and not self._is_folder_confirmed:
            self._is_folder_confirmed = True
            self._folder.confirm()

    @_main_rank_only
    def after_step(self, state: State) -> None:
        is_due = self._due.after_step(state) or self._folder.lacks_checkpoint
        if is_due and not _is_diverging(state):
            self._save(f"step_{state.step}", state)

    @_main_rank_only
    def after_eval(self, state: State) -> None:
        """A new best model is saved once its epoch has ended, so that it resumes from there."""
        if self._run.settings.evaluation.save_prediction_only:
            return
        metric, lower = self._run.best_metric, state.lower_is_better
        score = signed_metric(state.scores, metric, lower)
        self._folder.restore()
        best = self.best if self._store.files(BEST) else None
        if best is None or score > signed_metric(best.scores, metric, lower):
            best = self.best = Best(state.scores, state.epoch, state.evaluations[""])
            self._is_best_unsaved = True
        name, value = metric.replace("_", " "), best.scores[metric]
        logger.info("Best test %s is %.3f.", name, value, extra=NOT_ON_TERMINAL)
        if is_terminal():
            shown = [key for key in (metric, f"{metric}50") if key in state.scores]
            scores = ", ".join(f"{key} {state.scores[key]:.3f}" for key in shown)
            verdict = "best so far" if self._is_best_unsaved else f"best {value:.3f}"
            logger.info("Epoch %d/%d: val %s (%s)", state.epoch + 1, state.epochs, scores, verdict)

    @_main_rank_only
    def after_epoch(self, state: State) -> None:
        self._save_best(state)
        is_last = state.epoch + 1 == state.epochs
        if self._due.after_epoch(state) and not (is_last or _is_diverging(state)):
            self._save(str(state.epoch), state)

    @_main_rank_only
    def at_exit(self, state: State) -> None:
        if state.outcome == "failed in mid-update":
            return
        try:
            self._folder.restore()
        finally:  # if that fails, the store has moved to another folder
            self._save_best(state)
            self._save_last(state)

    def _save_last(self, state: State) -> None:
        is_unsaved = self._saved_at != _position(state) or self._folder.lacks_checkpoint
        has_diverged = state.outcome == "failed" and state.nonfinite_in_a_row > 0
        if state.outcome == "finished":
            final = self._store.headers().get(FINAL)
            if final and final.step == state.step and state.result is None:
                logger.info("This run had already finished. Raise epoch, or pass --overwrite.")
            else:
                self._save(FINAL, state)
        elif is_unsaved and not has_diverged:
            self._save(f"step_{state.step}", state)

    def _save_best(self, state: State) -> None:
        if self._is_best_unsaved:
            self._folder.restore()  # if this fails, `at_exit` saves the best model elsewhere
            self._is_best_unsaved = False
            self._save(BEST, state)

    def _save(self, name: str, state: State) -> None:
        self._folder.restore()
        # Set before saving, so that `at_exit` does not repeat a save that failed.
        self._saved_at, self._folder.lacks_checkpoint = _position(state), False
        self._store.save(name, self._capture(state))
        logger.info("Save checkpoint: %s", self._store.folder / name, extra=NOT_ON_TERMINAL)
        self._run.emit(Saved(name, tuple(self._store.files(name))))
        if state.outcome != "failed":
            remove_old(self._store, self._settings.keep_last, self._settings.keep_every_hours)

    def _read_paddledetection_best(self) -> Best | None:
        """The score of a best model that PaddleDetection saved. Without one it is moved aside."""
        file = self._store.folder / f"{BEST}.pdstates"
        if file.is_file() and self._run.best_metric == "bbox_ap":
            return Best({"bbox_ap": read_best_score(file)}, None)
        aside = self._store.set_aside([BEST], "superseded")
        logger.warning("Moved %s, whose score is not known, to %s.", BEST, aside)
        return None


def _is_diverging(state: State) -> bool:
    """Periodic checkpoints are skipped meanwhile, so that they do not push out good ones."""
    return state.nonfinite_in_a_row > 1


def _position(state: State) -> tuple[int, bool]:
    return state.step, state.epoch_is_over
