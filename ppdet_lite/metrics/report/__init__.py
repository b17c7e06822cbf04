"""The evaluation report: one page that needs nothing else, and its figures as JSON."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

from ppdet_lite.config.settings import EvalSettings
from ppdet_lite.files import write_whole
from ppdet_lite.metrics.coco import COCOMetric
from ppdet_lite.metrics.columns import Found, Truth
from ppdet_lite.metrics.outcomes import Outcomes
from ppdet_lite.metrics.report.figures import figures_of
from ppdet_lite.metrics.report.page import render
from ppdet_lite.metrics.scores import LabelledImages, Scores
from ppdet_lite.structures import Detections

REPORT_FILES = ("eval_report.html", "eval_report.json")
FORMAT_VERSION = 1


def write_report(
    folder: Path,
    model: str,
    dataset: LabelledImages,
    detections: Sequence[Detections],
    settings: EvalSettings,
    scores: Scores,
    notes: Sequence[str],
) -> tuple[Path, float | None]:
    """Returns the page and the suggested threshold. `scores` are the configured metric's."""
    truth = Truth.of(dataset)
    found = Found.of(detections, truth, dataset, quiet=True)
    counted, overlap, coco = ~truth.objects.crowd, 0.5, scores
    if settings.metric == "VOC":
        counted, overlap = counted & ~truth.objects.difficult, settings.overlap_thresh
        coco = COCOMetric(settings.max_dets).score(dataset, detections)
    outcomes = Outcomes.of(truth, found, overlap, counted)
    figures = {
        "format": FORMAT_VERSION,
        "model": model,
        "data": str(dataset.source),
        "notes": list(notes),
        "iou": overlap,
        **figures_of(outcomes, dataset.classes, coco, None if coco is scores else scores),
    }
    page, data = (folder / name for name in REPORT_FILES)
    texts = {data: json.dumps(figures, allow_nan=False), page: render(figures, outcomes)}
    folder.mkdir(parents=True, exist_ok=True)
    for path, text in texts.items():
        with write_whole(path) as file:
            file.write(text.encode(errors="replace"))  # a file's name may be in no encoding
    return page, figures["suggested"]["threshold"] if figures["suggested"]["correct"] else None
