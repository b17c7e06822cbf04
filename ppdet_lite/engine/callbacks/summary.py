"""The last lines of a finished run: its result, its weights, and what to do with them."""

from __future__ import annotations

import logging
import shlex
from datetime import timedelta

from ppdet_lite.checkpoint.choice import weights_of_run
from ppdet_lite.checkpoint.store import BEST, FINAL, CheckpointStore
from ppdet_lite.config import dump_yaml
from ppdet_lite.engine.callbacks.base import Callback
from ppdet_lite.engine.checkpointer import Checkpointer
from ppdet_lite.engine.state import State

logger = logging.getLogger(__package__)


class Summary(Callback):
    def __init__(self, checkpointer: Checkpointer) -> None:
        self._checkpointer = checkpointer
        self._finished: State | None = None

    def on_train_end(self, state: State) -> None:
        self._finished = state if state.outcome == "finished" else None

    def close(self) -> None:
        state, best = self._finished, self._checkpointer.best
        is_saved = FINAL in CheckpointStore(self.run.folder).headers()
        if not (state and is_saved and (weights := weights_of_run(self.run.folder))):
            return
        time = timedelta(seconds=round(state.seconds))
        lines = [f"Finished at epoch {state.epoch + 1}/{state.epochs}, in {time}."]
        if best and weights.stem == BEST:
            metric = self.run.settings.snapshots.best_metric
            epoch = "" if best.epoch is None else f", at epoch {best.epoch + 1}/{state.epochs}"
            lines.append(f"Best:    {metric} {best.scores[metric]:.3f}{epoch}")
        option = shlex.quote(f"weights={dump_yaml(str(weights), one_line=True)}")
        lines += [f"Weights: {weights}", f"Next:    ppdet-lite export -o {option}"]
        logger.info("%s", "\n  ".join(lines))
