"""What a user gets from a run: its first and last lines, its curves and its best model's report."""

from __future__ import annotations

import logging
import shlex
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING

from ppdet_lite.checkpoint import read_weights
from ppdet_lite.checkpoint.conditions import Conditions
from ppdet_lite.checkpoint.curves import plot_curves
from ppdet_lite.checkpoint.store import BEST, FINAL, CheckpointStore
from ppdet_lite.checkpoint.weights_choice import weights_of_run
from ppdet_lite.engine.callbacks.base import Callback, Run
from ppdet_lite.engine.state import State
from ppdet_lite.errors import counted
from ppdet_lite.hardware.device import Hardware
from ppdet_lite.runtime import Predictor
from ppdet_lite.structures import Detections
from ppdet_lite.tasks.classification import Pretraining
from ppdet_lite.weights import Weights, load_strictly, model_arrays

if TYPE_CHECKING:
    from ppdet_lite.engine.checkpointer import Best
    from ppdet_lite.engine.evaluator import Evaluator

logger = logging.getLogger(__name__)


class Results(Callback):
    """Writes after the last checkpoint, and before the mirror's last copy."""

    def __init__(
        self,
        best: Callable[[], Best | None],
        evaluator: Evaluator | None,
        predictor: Callable[[], Predictor | None],
    ) -> None:
        self._best, self._evaluator, self._predictor = best, evaluator, predictor
        self._last_step: int | None = None  # of a run that has finished

    def on_train_end(self, state: State) -> None:
        self._last_step = state.step if state.outcome == "finished" else None

    def close(self) -> None:
        run = self.run
        if self._last_step is None:
            return
        final = CheckpointStore(run.folder).headers().get(FINAL)
        if not final or final.step != self._last_step:  # saving it has failed
            return
        if run.settings.log.plot_results:
            plot_curves(run.folder, run.best_metric)
        if self._evaluator and run.validates and run.settings.evaluation.eval_report:
            try:
                self._write_report(self._evaluator)
            except Exception as error:  # the weights are saved, and `eval` can write it later
                logger.warning("There is no report for %s: %s", BEST, error)

    def _write_report(self, evaluator: Evaluator) -> None:
        folder, best = self.run.folder, self._best()
        if best and best.evaluation:
            epoch, detections = best.epoch, best.evaluation.detections
        else:  # the best model is from before a resume
            weights = read_weights(folder / BEST)
            epoch, detections = weights.history.epoch, self._detect(weights, evaluator)
        title = f"{folder.name}/{BEST}"
        scorer = replace(
            evaluator.scorer, folder=folder, model_name=title, epoch=epoch, in_run_folder=True
        )
        scorer.report(evaluator.dataset, detections)

    def _detect(self, weights: Weights, evaluator: Evaluator) -> list[Detections]:
        model, predictor = self.run.model, self._predictor()
        assert predictor, "an evaluation has a reader"
        current = Weights(model_arrays(model))
        load_strictly(model, weights)
        try:
            return [one.unclipped for one in predictor.predict(evaluator.dataset)]
        finally:
            load_strictly(model, current)


def log_start(run: Run, hardware: Hardware, conditions: Conditions, state: State) -> None:
    images = counted(conditions.dataset_size, "image")
    threads = counted(conditions.compute_threads, "thread")
    device = "the GPU" if hardware.on_gpu else f"the CPU with {threads}"
    logger.info(
        f"Training {run.settings.model.architecture} on {images} "
        f"of {counted(len(run.classes), 'class')}: {counted(state.epochs, 'epoch')} of "
        f"{counted(state.steps_per_epoch, 'step')}, {counted(conditions.images_per_step, 'image')} "
        f"a step, {counted(conditions.world_size, 'rank')} on {device}, in {run.precision}. "
        f"Results go to {run.folder}."
    )


def log_summary(run: Run, best: Best | None, state: State) -> None:
    if not (weights := weights_of_run(run.folder)):
        return
    time = timedelta(seconds=round(state.seconds))
    lines = [f"Finished at epoch {state.epoch + 1}/{state.epochs}, in {time}."]
    if best and weights.stem == BEST:
        epoch = "" if best.epoch is None else f", at epoch {best.epoch + 1}/{state.epochs}"
        lines.append(f"Best:    {run.best_metric} {best.scores[run.best_metric]:.3f}{epoch}")
    command = "train -c MODEL" if isinstance(run.model.task, Pretraining) else "export"
    lines.append(f"Weights: {weights}")
    lines.append(f"Next:    ppdet-lite {command} --weights {shlex.quote(str(weights))}")
    logger.info("%s", "\n  ".join(lines))
