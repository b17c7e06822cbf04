"""The results of a finished run: its curves, its best model's report, and the closing lines."""

from __future__ import annotations

import logging
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from datetime import timedelta
from typing import Any

from ppdet_lite.checkpoint import read_weights
from ppdet_lite.checkpoint.artifacts import CURVES_FILE, artifact_writer
from ppdet_lite.checkpoint.metrics_file import CLASS_AP_PREFIX, read_rows
from ppdet_lite.checkpoint.store import BEST
from ppdet_lite.checkpoint.weights_choice import weights_of_run
from ppdet_lite.config import dump_yaml
from ppdet_lite.engine.callbacks import Run
from ppdet_lite.engine.checkpointer import Best
from ppdet_lite.engine.evaluator import Evaluator
from ppdet_lite.engine.events import Row
from ppdet_lite.engine.state import State
from ppdet_lite.outputs import OutputError
from ppdet_lite.runtime import Predictor
from ppdet_lite.tasks.classification import Pretraining
from ppdet_lite.weights import Weights, load_strictly, model_arrays

logger = logging.getLogger(__name__)

Lines = dict[str, list[tuple[int, float]]]
_COLUMNS = 4
_MAX_PANELS = 32
_MINOR_METRIC = re.compile(r"_(ap75|ar1?0?|a[pr]_(small|medium|large))$")  # of COCO's twelve


def plot_results(run: Run) -> None:
    if panels := _panels(read_rows(run.folder), run.best_metric):
        try:
            with artifact_writer().open(run.folder / CURVES_FILE) as file:
                _plot(panels).savefig(file, format="png", dpi=100)
        except OutputError as error:
            logger.warning("%s", error)


def _panels(rows: Iterable[Row], best_metric: str) -> dict[str, Lines]:
    """A panel for each loss and main metric, with a line for training and each validation set."""
    panels: dict[str, Lines] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        for key, value in row.values.items():
            dataset, _, name = key.rpartition("/")
            if row.kind == "train":
                is_shown = name.startswith(("loss", "learning_rate")) and name != "loss_scale"
            else:
                is_shown = CLASS_AP_PREFIX not in key and not _MINOR_METRIC.search(name)
            if is_shown or key == best_metric:
                panels[name][dataset or row.kind].append((row.step, value))
    # A user's metric may return hundreds of values. Those are the first to be left out.
    best = best_metric.rpartition("/")[2]
    names = sorted(panels, key=lambda name: (name != best, "train" not in panels[name]))
    kept = sorted(names[:_MAX_PANELS], key=lambda name: ("train" in panels[name], name))
    return {name: panels[name] for name in kept}


def _plot(panels: dict[str, Lines]) -> Any:
    from matplotlib.figure import Figure

    rows = -(-len(panels) // _COLUMNS)
    figure = Figure(figsize=(3.6 * _COLUMNS, 2.8 * rows), layout="constrained")
    for number, (name, lines) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, _COLUMNS, number, xlabel="step")
        for label, points in lines.items():
            style = "-" if label == "train" and len(points) > 1 else ".-"
            axes.plot(*zip(*points, strict=True), style, label=label.replace("$", r"\$"))
        axes.set_title(name, parse_math=False)
        axes.grid(alpha=0.3)
        if list(lines) not in (["train"], ["eval"]):
            axes.legend()
    return figure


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
    is_backbone = isinstance(run.model.task, Pretraining)
    command, key = ("train -c MODEL", "pretrain_weights") if is_backbone else ("export", "weights")
    option = shlex.quote(f"{key}={dump_yaml(str(weights), one_line=True)}")
    lines += [f"Weights: {weights}", f"Next:    ppdet-lite {command} -o {option}"]
    logger.info("%s", "\n  ".join(lines))
