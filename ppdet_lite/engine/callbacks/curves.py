"""Plot a run's losses and metrics to `results.png`."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ppdet_lite.checkpoint.records import CURVES_FILE, run_files
from ppdet_lite.engine.callbacks.base import Callback
from ppdet_lite.engine.callbacks.writers import read_rows
from ppdet_lite.engine.events import Row
from ppdet_lite.engine.state import State
from ppdet_lite.outputs import OutputError

logger = logging.getLogger(__package__)

Lines = dict[str, list[tuple[int, float]]]
_COLUMNS = 4


class Curves(Callback):
    """Plots after the final checkpoint is saved. An interrupted run exits without a plot."""

    _is_finished = False

    def on_train_end(self, state: State) -> None:
        self._is_finished = state.outcome == "finished"

    def close(self) -> None:
        if not self._is_finished:
            return
        panels = _panels(read_rows(self.run.folder), self.run.settings.snapshots.best_metric)
        path = self.run.folder / CURVES_FILE
        try:
            if panels:
                with run_files().open(path) as file:
                    _plot(panels).savefig(file, format="png", dpi=100)
        except OutputError as error:
            logger.warning("%s", error)


def _panels(rows: Iterable[Row], best_metric: str) -> dict[str, Lines]:
    """One panel for each metric, with a line for training and one for each validation set."""
    panels: dict[str, Lines] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        for key, value in row.values.items():
            dataset, _, name = key.rpartition("/")
            is_ap = name.endswith(("_ap", "_ap50")) or key == best_metric
            is_loss = name.startswith("loss") and name != "loss_scale"
            if "class_ap" not in dataset and (is_ap or is_loss or name == "learning_rate"):
                panels[name][dataset or row.kind].append((row.step, value))
    return dict(sorted(panels.items(), key=lambda item: ("train" in item[1], item[0])))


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
        if len(lines) > 1:
            axes.legend()
    return figure
