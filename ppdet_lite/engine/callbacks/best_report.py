"""The evaluation report of a run's best model."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ppdet_lite.checkpoint import read_weights
from ppdet_lite.checkpoint.store import BEST
from ppdet_lite.engine.callbacks.base import Callback
from ppdet_lite.engine.evaluator import Evaluator
from ppdet_lite.engine.events import Event, Saved
from ppdet_lite.engine.state import State
from ppdet_lite.runtime import Predictor
from ppdet_lite.structures import Detections
from ppdet_lite.tasks.scorer import Evaluation
from ppdet_lite.weights import Weights, load_strictly, model_arrays

logger = logging.getLogger(__package__)


class BestReport(Callback):
    """Writes once the final checkpoint is safe, and never keeps a stopped run waiting."""

    def __init__(self, evaluator: Evaluator, predictor: Callable[[], Predictor]) -> None:
        self._evaluator = evaluator
        self._predictor = predictor
        self._best: Mapping[str, Evaluation] = {}
        self._epoch: int | None = None
        self._is_finished = False

    def on_event(self, event: Event, state: State) -> None:
        if isinstance(event, Saved) and event.name == BEST:
            self._best, self._epoch = state.evaluations, state.epoch

    def on_train_end(self, state: State) -> None:
        self._is_finished = state.outcome == "finished"

    def close(self) -> None:
        if not self._is_finished:
            return
        try:
            detections = self._best[""].detections if self._best else self._detect_again()
            scorer = replace(
                self._evaluator.scorer,
                folder=self.run.folder,
                model_name=f"{self.run.folder.name}/{BEST}",
                epoch=self._epoch,
                in_run_folder=True,
            )
            scorer.report(self._evaluator.dataset, detections)
        except Exception as error:  # the weights are saved, and eval can write it later
            logger.warning("There is no report for %s: %s", BEST, error)

    def _detect_again(self) -> Sequence[Detections]:
        """For a best model from before a resume."""
        model, present = self.run.model, Weights(model_arrays(self.run.model))
        best = read_weights(self.run.folder / BEST)
        self._epoch = best.history.epoch
        load_strictly(model, best)
        try:
            results = self._predictor().predict(self._evaluator.dataset)
            return [result.unclipped for result in results]
        finally:
            load_strictly(model, present)
