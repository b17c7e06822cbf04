"""The page that compares runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.config import dump_yaml
from ppdet_lite.metrics.bootstrap import RESAMPLES
from ppdet_lite.metrics.report.data import Json
from ppdet_lite.metrics.report.rendering import render

Curves = Mapping[tuple[str, str], Sequence[tuple[float, float]]]
"""One run's points, by the titles of their plot and of its x axis."""

_METRICS = {
    "bbox_ap": "AP",
    "bbox_ap50": "AP50",
    "bbox_ap75": "AP75",
    "voc_map": "VOC mAP",
    "mask_ap": "Mask AP",
    "top1": "Top-1",
    "top5": "Top-5",
    "keypoint_ap": "Keypoint AP",
}
_MAX_POINTS = 200


class _Plot(NamedTuple):
    title: str
    x_title: str
    x_ticks: list[str]
    y_ticks: list[str]
    lines: dict[int, list[str]]  # each run's points, in a 100 x 100 box


def render_comparison(comparison: Json, curves: Sequence[Curves]) -> str:
    runs = comparison["runs"]
    names = dict.fromkeys(name for run in runs for name in run["class_ap"])
    titles = dict.fromkeys(key for run in sorted(curves, key=len, reverse=True) for key in run)
    intervals = [run["difference"]["bbox_ap"] for run in runs if run["difference"]]
    return render(
        "comparison.html",
        comparison=comparison,
        notes=comparison["notes"],
        metrics=shown_metrics(runs),
        resamples=RESAMPLES,
        widest=max([0.01, *(abs(one[key]) for one in intervals for key in ("low", "high"))]),
        plots=[_plot(*key, [run.get(key, ()) for run in curves]) for key in titles],
        class_ap={name: _class_row(name, runs) for name in names},
        keys={key: list(map(value_text, values)) for key, values in comparison["keys"].items()},
    )


def shown_metrics(runs: Sequence[Json]) -> dict[str, str]:
    """The title of each main metric that some run has."""
    return {key: _METRICS[key] for key in _METRICS if any(key in run["metrics"] for run in runs)}


def value_text(value: Any) -> str:
    """A config's value as it is typed after `-o`, or a dash if the config lacks it."""
    return "\N{EN DASH}" if value is None else dump_yaml(value, one_line=True)


def _class_row(name: str, runs: Sequence[Json]) -> list[tuple[float | None, bool]]:
    """Each run's AP, and whether it is the highest of those that can be compared."""
    values = [run["class_ap"].get(name) for run in runs]
    paired = [n for n, run in enumerate(runs) if run["difference"] or run["verdict"] == "baseline"]
    highest = max((values[n] or 0 for n in paired), default=0) if len(paired) > 1 else 0
    return [(ap, n in paired and ap == highest > 0) for n, ap in enumerate(values)]


def _plot(title: str, x_title: str, curves: Sequence[Sequence[tuple[float, float]]]) -> _Plot:
    from matplotlib.ticker import MaxNLocator

    lines = {run: _thinned(np.array(curve)) for run, curve in enumerate(curves) if curve}
    points, locator = np.concatenate(list(lines.values())), MaxNLocator(6, steps=[1, 2, 5, 10])
    low, high = points[:, 1].min(), points[:, 1].max()
    x_ticks = locator.tick_values(0, points[:, 0].max())
    y_ticks = locator.tick_values(low, high if high > low else low + 1)
    start, end = np.array([[x_ticks[0], y_ticks[0]], [x_ticks[-1], y_ticks[-1]]])
    scaled = {run: 100 * (line - start) / (end - start) for run, line in lines.items()}
    return _Plot(
        title,
        x_title,
        [f"{tick:g}" for tick in x_ticks],
        [f"{tick:g}" for tick in y_ticks],
        {run: [f"{x:.2f},{100 - y:.2f}" for x, y in line] for run, line in scaled.items()},
    )


def _thinned(points: NDArray[np.float64]) -> NDArray[np.float64]:
    """Neighbouring points of a long curve are averaged."""
    parts = np.array_split(points, min(len(points), _MAX_POINTS))
    return np.array([part.mean(axis=0) for part in parts])
