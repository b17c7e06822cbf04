"""Draw the losses and metrics of a run's folder."""

from __future__ import annotations

import logging
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ppdet_lite.checkpoint.artifacts import CURVES_FILE, artifact_writer
from ppdet_lite.checkpoint.metrics_file import CLASS_AP_PREFIX, Row, read_rows
from ppdet_lite.outputs import OutputError

logger = logging.getLogger(__name__)


Lines = dict[str, list[tuple[int, float]]]
_COLUMNS = 4
_MAX_PANELS = 32
_MINOR_METRIC = re.compile(r"_(ap75|ar1?0?|a[pr]_(small|medium|large))$")  # of COCO's twelve


def plot_curves(folder: Path, best_metric: str) -> None:
    if panels := _panels(read_rows(folder), best_metric):
        try:
            with artifact_writer().open(folder / CURVES_FILE) as file:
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
