"""The report as HTML. The template escapes all that it is given, so users' text stays text."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
from rich.cells import cell_len

from ppdet_lite import __version__
from ppdet_lite.metrics.outcomes import NEAR, Outcomes
from ppdet_lite.metrics.report.figures import Figures
from ppdet_lite.metrics.report.pictures import pictures_of

_MOST_CLASSES_DRAWN = 100
_MOST_MIX_UPS = 8
_MOST_LETTERS = 16  # of a name beside the matrix


class _Matrix(NamedTuple):
    """The confusion matrix of the classes that are drawn, with "nothing" last."""

    names: list[str]
    cells: list[tuple[int, int, int, float]]  # row, column, count, and its share of the row
    left_out: int
    longest_name: int  # in columns, of which a Chinese character takes two


def render(figures: Figures, outcomes: Outcomes) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": _figure, "count": "{:,}".format, "points": _points}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    names = [one["name"] for one in figures["classes"]]
    threshold, confusion = figures["suggested"]["threshold"], np.array(figures["confusion"])
    labelled = [one for one in figures["classes"] if one["objects"]]
    commonest = sorted(labelled, key=lambda one: -one["objects"])[:_MOST_CLASSES_DRAWN]
    worst = figures["worst_images"]
    pictures = pictures_of(outcomes, [image["image_id"] for image in worst], threshold, names)
    return environment.get_template("page.html").render(
        report=figures,
        title="/".join(PurePath(figures["model"]).parts[-2:]).removeprefix(".../"),
        version=__version__,
        near=NEAR,
        most_letters=_MOST_LETTERS,
        drawn=commonest,
        matrix=_matrix(confusion, names),
        misnamed=int(confusion[:-1, :-1].sum() - np.trace(confusion)),
        unpaired=int(confusion[-1].sum()),
        mix_ups=_mix_ups(confusion, names),
        pictures=list(zip(worst, pictures, strict=True)),
    )


def _figure(value: float | None, decimals: int = 3) -> str:
    return "\N{EN DASH}" if value is None else f"{value:.{decimals}f}"


def _points(curve: Sequence[float | None]) -> str:
    """A curve of 101 steps, for a polyline in a square of 100."""
    return " ".join(f"{x},{100 - 100 * y:.3g}" for x, y in enumerate(curve) if y is not None)


def _matrix(confusion: np.ndarray, names: Sequence[str]) -> _Matrix:
    uses = (confusion.sum(axis=0) + confusion.sum(axis=1))[:-1]
    used = np.argsort(-uses, kind="stable")[: np.count_nonzero(uses)]
    shown = [*sorted(used[:_MOST_CLASSES_DRAWN].tolist()), len(names)]
    counts, totals = confusion[np.ix_(shown, shown)], confusion.sum(axis=1)[shown]
    cells = [
        (row, column, int(counts[row, column]), float(counts[row, column] / totals[row]))
        for row, column in np.argwhere(counts).tolist()
    ]
    drawn = [names[label] for label in shown[:-1]]
    longest = max((cell_len(name[:_MOST_LETTERS]) for name in drawn), default=0)
    return _Matrix(drawn, cells, len(used) - len(drawn), longest)


def _mix_ups(confusion: np.ndarray, names: Sequence[str]) -> list[tuple[str, str, int]]:
    between = confusion[:-1, :-1]
    pairs = [(names[a], names[b], int(between[a, b])) for a, b in np.argwhere(between) if a != b]
    return sorted(pairs, key=lambda pair: -pair[2])[:_MOST_MIX_UPS]
