"""The results of a finished run: the best model's evaluation report, and the closing log lines."""

from __future__ import annotations

import logging
import shlex
from dataclasses import replace
from datetime import timedelta

from ppdet_lite.checkpoint import read_weights
from ppdet_lite.checkpoint.store import BEST
from ppdet_lite.checkpoint.weights_choice import weights_of_run
from ppdet_lite.config import dump_yaml
from ppdet_lite.engine.callbacks import Run
from ppdet_lite.engine.checkpointer import Best
from ppdet_lite.engine.evaluator import Evaluator
from ppdet_lite.engine.state import State
from ppdet_lite.runtime import Predictor
from ppdet_lite.weights import Weights, load_strictly, model_arrays

logger = logging.getLogger(__name__)


def write_best_report(
    run: Run, best: Best | None, evaluator: Evaluator, predictor: Predictor
) -> None:
    """A failure only warns: the weights are saved, and `eval` can write the report later."""
    try:
        if best and best.evaluation:
            epoch, detections = best.epoch, best.evaluation.detections
        else:  # the best model is from before a resume
            weights, current = read_weights(run.folder / BEST), Weights(model_arrays(run.model))
            epoch = weights.history.epoch
            load_strictly(run.model, weights)
            try:
                detections = [one.unclipped for one in predictor.predict(evaluator.dataset)]
            finally:
                load_strictly(run.model, current)
        title = f"{run.folder.name}/{BEST}"
        scorer = replace(
            evaluator.scorer, folder=run.folder, model_name=title, epoch=epoch, in_run_folder=True
        )
        scorer.report(evaluator.dataset, detections)
    except Exception as error:
        logger.warning("There is no report for %s: %s", BEST, error)


def log_summary(run: Run, best: Best | None, state: State) -> None:
    if not (weights := weights_of_run(run.folder)):
        return
    time = timedelta(seconds=round(state.seconds))
    lines = [f"Finished at epoch {state.epoch + 1}/{state.epochs}, in {time}."]
    if best and weights.stem == BEST:
        epoch = "" if best.epoch is None else f", at epoch {best.epoch + 1}/{state.epochs}"
        lines.append(f"Best:    {run.best_metric} {best.scores[run.best_metric]:.3f}{epoch}")
    option = shlex.quote(f"weights={dump_yaml(str(weights), one_line=True)}")
    lines += [f"Weights: {weights}", f"Next:    ppdet-lite export -o {option}"]
    logger.info("%s", "\n  ".join(lines))
