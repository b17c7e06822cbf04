"""Render the evaluation report as HTML."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
from rich.cells import cell_len

from ppdet_lite.metrics.matching import BACKGROUND_IOU, Matches
from ppdet_lite.metrics.report.data import Json
from ppdet_lite.metrics.report.gallery import thumbnails
from ppdet_lite.metrics.report.rendering import render

_MAX_CLASSES_DRAWN = 100
_MAX_CONFUSED_PAIRS = 8
_MAX_NAME_LENGTH = 16  # in the confusion matrix


class _Matrix(NamedTuple):
    """The part of the confusion matrix that is drawn. Background is the last row and column."""

    names: list[str]
    cells: list[tuple[int, int, int, float]]  # row, column, count, and its fraction of the row
    left_out: int
    name_width: int  # of the longest name; a Chinese character counts twice


def render_page(data: Json, matches: Matches) -> str:
    names = [one["name"] for one in data["classes"]]
    threshold, confusion = data["suggested"]["threshold"], np.array(data["confusion"])
    labelled = [one for one in data["classes"] if one["objects"]]
    most_frequent = sorted(labelled, key=lambda one: -one["objects"])[:_MAX_CLASSES_DRAWN]
    worst = data["worst_images"]
    gallery = thumbnails(matches, [image["image_id"] for image in worst], threshold)
    return render(
        "page.html",
        report=data,
        title=title_of(data),
        notes=data["notes"],
        background_iou=BACKGROUND_IOU,
        drawn=most_frequent,
        misclassified=int(confusion[:-1, :-1].sum() - np.trace(confusion)),
        unpaired=int(confusion[-1].sum()),
        gallery=list(zip(worst, gallery, strict=True)),
        **confusion_values(confusion, names),
    )


def title_of(data: Json) -> str:
    return "/".join(PurePath(data["model"]).parts[-2:]).removeprefix(".../")


def confusion_values(confusion: np.ndarray, names: Sequence[str]) -> Json:
    """What a page shows of a confusion matrix, whose last row and column are the background."""
    return {
        "matrix": _matrix(confusion, names),
        "max_name_length": _MAX_NAME_LENGTH,
        "confused_pairs": _confused_pairs(confusion, names),
    }


def _matrix(confusion: np.ndarray, names: Sequence[str]) -> _Matrix:
    frequency = (confusion.sum(axis=0) + confusion.sum(axis=1))[:-1]
    used = np.argsort(-frequency, kind="stable")[: np.count_nonzero(frequency)]
    shown = [*sorted(used[:_MAX_CLASSES_DRAWN].tolist()), len(names)]
    counts, totals = confusion[np.ix_(shown, shown)], confusion.sum(axis=1)[shown]
    cells = [
        (row, column, int(counts[row, column]), float(counts[row, column] / totals[row]))
        for row, column in np.argwhere(counts).tolist()
    ]
    drawn = [names[label] for label in shown[:-1]]
    longest = max((cell_len(name[:_MAX_NAME_LENGTH]) for name in drawn), default=0)
    return _Matrix(drawn, cells, len(used) - len(drawn), longest)


def _confused_pairs(confusion: np.ndarray, names: Sequence[str]) -> list[tuple[str, str, int]]:
    between = confusion[:-1, :-1]
    pairs = [(names[a], names[b], int(between[a, b])) for a, b in np.argwhere(between) if a != b]
    return sorted(pairs, key=lambda pair: -pair[2])[:_MAX_CONFUSED_PAIRS]
