"""The evaluation report: one page that needs nothing else, and its figures as JSON."""

from __future__ import annotations

import json
from collections.abc import Sequence

from ppdet_lite.metrics.outcomes import Outcomes
from ppdet_lite.metrics.report.figures import figures_of
from ppdet_lite.metrics.report.page import render
from ppdet_lite.metrics.scores import LabelledImages, Scores
from ppdet_lite.redaction import shareable

REPORT_FILES = (PAGE := "eval_report.html", FIGURES := "eval_report.json")
FORMAT_VERSION = 1


def report_texts(
    dataset: LabelledImages,
    outcomes: Outcomes,
    coco: Scores,
    voc: Scores | None,
    *,
    model: str,
    epoch: int | None,
    split: str | None,
    notes: Sequence[str],
) -> dict[str, str]:
    """The content of each file, by its name."""
    figures = {
        "format": FORMAT_VERSION,
        "model": shareable(model),
        "epoch": epoch,
        "data": shareable(dataset.source),
        "split": split,
        "notes": list(notes),
        "iou": outcomes.overlap,
        **figures_of(outcomes, dataset, coco, voc),
    }
    return {FIGURES: json.dumps(figures, allow_nan=False), PAGE: render(figures, outcomes)}
