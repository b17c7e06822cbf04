"""From a data set's detections to figures, the log and result files, whatever made them."""

from __future__ import annotations

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ppdet_lite.config.settings import EvalSettings
from ppdet_lite.errors import UserError
from ppdet_lite.files import write_whole
from ppdet_lite.metrics import (
    COCOMetric,
    LabelledImages,
    Metric,
    Scores,
    VOCMetric,
    coco_records,
    mask_records,
)
from ppdet_lite.metrics.diagnosis import diagnose
from ppdet_lite.metrics.outcomes import outcomes_of
from ppdet_lite.structures import Detections

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    """The figures of every metric on one data set. `evaluation["bbox_ap50"]` reads one."""

    values: dict[str, float] = field(default_factory=dict)
    per_class: dict[str, float] = field(default_factory=dict)
    report: Path | None = field(default=None, compare=False)  # the page, if one was written
    detections: Sequence[Detections] = field(default=(), compare=False, repr=False)
    threshold: float | None = None  # the score with the best F1; None if no detection is right

    def __getitem__(self, name: str) -> float:
        return self.values[name]


@dataclass(frozen=True)
class Scorer:
    settings: EvalSettings
    own_metrics: Sequence[Metric] = ()
    folder: Path | None = None  # for bbox.json, mask.json and the report
    model_name: str | None = None  # the report's title; without one there is no report
    writes_detections: bool = True
    split: str | None = None  # for the report: the data's split, such as "val"
    epoch: int | None = None  # for the report: the weights' epoch, as the log counts it

    def check_outputs(self) -> None:
        """Refuse, before the evaluation runs, to replace a file that we did not write."""

    def __call__(self, dataset: LabelledImages, detections: Sequence[Detections]) -> Evaluation:
        if self.folder is not None and self.writes_detections:
            arguments = detections, dataset.classes, dataset.stated_id
            _write(self.folder / "bbox.json", coco_records(*arguments))
            if any(one.masks is not None for one in detections):
                _write(self.folder / "mask.json", mask_records(*arguments))
        if self.settings.save_prediction_only:
            return Evaluation(detections=detections)
        scores = self._logged(self.configured_metric(), dataset, detections)
        notes = self._notes(dataset, detections, scores)
        for note in notes:
            logger.warning("%s", note)
        threshold = outcomes_of(dataset, detections, self.settings).best_threshold()
        evaluation = Evaluation(scores.values, scores.per_class, None, detections, threshold)
        for metric in self.own_metrics:
            own = self._logged(metric, dataset, detections)
            values, per_class = evaluation.values | own.values, evaluation.per_class
            evaluation = replace(evaluation, values=values, per_class=per_class or own.per_class)
        return replace(evaluation, report=self.report(dataset, detections, scores))

    def configured_metric(self) -> COCOMetric | VOCMetric:
        if self.settings.metric == "VOC":
            return VOCMetric(self.settings.map_type, self.settings.overlap_thresh)
        return COCOMetric(self.settings.max_dets)

    def report(
        self,
        dataset: LabelledImages,
        detections: Sequence[Detections],
        scores: Scores | None = None,
    ) -> Path | None:
        """Write the report, if one is wanted. Its failure is a warning, and never ends a run."""
        if self.folder is None or self.model_name is None or not self.settings.eval_report:
            return None
        try:
            from ppdet_lite.metrics.report import write_report

            scores = scores or self.configured_metric().score(dataset, detections)
            notes = self._notes(dataset, detections, scores)
            page, threshold = write_report(
                self.folder, self.model_name, dataset, detections, self.settings, scores, notes
            )
        except OSError as error:
            logger.warning("Cannot write the report to %s: %s.", self.folder, error.strerror)
            return None
        except Exception:
            logger.warning("The report failed; the figures are not affected.", exc_info=True)
            return None
        advice = "" if threshold is None else f" (it suggests the score threshold {threshold:.2f})"
        logger.info("Saved the report: %s%s", page.absolute(), advice)
        return page

    def _logged(
        self, metric: Metric, dataset: LabelledImages, detections: Sequence[Detections]
    ) -> Scores:
        scores = metric.score(dataset, detections)
        logger.info("%s on %s:\n%s", type(metric).__name__, dataset.source, scores.summary)
        if self.settings.classwise and scores.per_class:
            logger.info("AP by class:\n%s", scores.class_table())
        return scores

    def _notes(
        self, dataset: LabelledImages, detections: Sequence[Detections], scores: Scores
    ) -> list[str]:
        max_dets = self.settings.max_dets if self.settings.metric == "COCO" else None
        return diagnose(dataset, detections, scores.values["bbox_ap"], max_dets)


def _write(path: Path, records: list[dict[str, Any]]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_whole(path) as file:
            file.write(json.dumps(records).encode())
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror}. Choose another --output_eval."
        ) from None
    logger.info("Saved %d detections: %s", len(records), path)
