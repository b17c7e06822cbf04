"""From a data set's detections to figures, the log and result files, whatever made them."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ppdet_lite.config.settings import EvalSettings
from ppdet_lite.logs import NOT_ON_TERMINAL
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
from ppdet_lite.metrics.outcomes import Outcomes, outcomes_of
from ppdet_lite.metrics.report import PAGE, REPORT_FILES, report_texts
from ppdet_lite.metrics.voc import INTEGRAL_NOTE
from ppdet_lite.outputs import OutputFiles
from ppdet_lite.structures import Detections

logger = logging.getLogger(__name__)

BOXES_FILE, MASKS_FILE = "bbox.json", "mask.json"


@dataclass(frozen=True)
class Evaluation:
    """The figures of every metric on one data set. `evaluation["bbox_ap50"]` reads one."""

    values: dict[str, float] = field(default_factory=dict)
    per_class: dict[str, float] = field(default_factory=dict)
    report: Path | None = field(default=None, compare=False)  # the page, if one was written
    detections: Sequence[Detections] = field(default=(), compare=False, repr=False)
    threshold: float | None = None  # the score with the best F1; None if no detection is right
    lower_is_better: frozenset[str] = frozenset()  # of the names in `values`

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
    in_run_folder: bool = False  # where the report is the run's own, and is always replaced

    def check_outputs(self, *, masks: bool = False) -> None:
        """Refuse, before the evaluation runs, to replace a file that we did not write."""
        if self.folder is None or self._reads_read_only_results:
            return
        names = [*REPORT_FILES] if self._writes_report else []
        if self.writes_detections:
            names += [BOXES_FILE, *[MASKS_FILE] * masks]
        self._files.check(self.folder / name for name in names)

    def __call__(self, dataset: LabelledImages, detections: Sequence[Detections]) -> Evaluation:
        has_masks = any(one.masks is not None for one in detections)
        self.check_outputs(masks=has_masks)
        if self.folder is not None and self.writes_detections:
            self._write_detections(self.folder, dataset, detections, has_masks)
        if self.settings.save_prediction_only:
            return Evaluation(detections=detections)
        scores = self._logged(self.configured_metric(), dataset, detections)
        notes = self._notes(dataset, detections, scores)
        for note in notes:
            logger.warning("%s", note)
        every = [scores, *(self._logged(own, dataset, detections) for own in self.own_metrics)]
        outcomes = outcomes_of(dataset, detections, self.settings)
        return Evaluation(
            values={name: value for one in every for name, value in one.values.items()},
            per_class=next((one.per_class for one in every if one.per_class), {}),
            report=self._write_report(dataset, detections, scores, outcomes, notes),
            detections=detections,
            threshold=outcomes.best_threshold(),
            lower_is_better=frozenset(name for one in every for name in one.lower_is_better),
        )

    def configured_metric(self) -> COCOMetric | VOCMetric:
        if self.settings.metric == "VOC":
            return VOCMetric(self.settings.map_type, self.settings.overlap_thresh)
        return COCOMetric(self.settings.max_dets)

    def report(self, dataset: LabelledImages, detections: Sequence[Detections]) -> Path | None:
        """Write only the report, if one is wanted, for detections that were scored earlier."""
        if not self._writes_report:
            return None
        scores = self.configured_metric().score(dataset, detections)
        outcomes = outcomes_of(dataset, detections, self.settings)
        notes = self._notes(dataset, detections, scores)
        return self._write_report(dataset, detections, scores, outcomes, notes)

    @property
    def _files(self) -> OutputFiles:
        return OutputFiles("--output_eval", overwrite=self.in_run_folder)

    @property
    def _writes_report(self) -> bool:
        is_wanted = self.settings.eval_report and not self.settings.save_prediction_only
        return is_wanted and self.model_name is not None

    @property
    def _reads_read_only_results(self) -> bool:
        """`--json_eval` has no other folder for its report, and is worth running without one."""
        folder = self.folder
        if folder is None or self.writes_detections:
            return False
        return folder.is_dir() and not os.access(folder, os.W_OK)

    def _write_detections(
        self, folder: Path, dataset: LabelledImages, found: Sequence[Detections], has_masks: bool
    ) -> None:
        """The files of an earlier evaluation go first, so that none stays beside the new ones."""
        files = self._files
        for name in (MASKS_FILE, *REPORT_FILES):
            files.remove(folder / name)
        makers = {BOXES_FILE: coco_records} | ({MASKS_FILE: mask_records} if has_masks else {})
        for name, make in makers.items():
            records = make(found, dataset.classes, dataset.stated_id)
            files.write(folder / name, json.dumps(records).encode())
            _log("Saved %d detections: %s", len(records), folder / name)

    def _write_report(
        self,
        dataset: LabelledImages,
        detections: Sequence[Detections],
        scores: Scores,
        outcomes: Outcomes,
        notes: list[str],
    ) -> Path | None:
        if self.folder is None or self.model_name is None or not self._writes_report:
            return None
        if self._reads_read_only_results:
            logger.warning("There is no report, since %s is read-only.", self.folder)
            return None
        files, coco, voc = self._files, scores, None
        for name in REPORT_FILES:
            files.remove(self.folder / name)
        try:
            if self.settings.metric == "VOC":
                coco, voc = COCOMetric(self.settings.max_dets).score(dataset, detections), scores
            texts = report_texts(
                *(dataset, outcomes, coco, voc),
                model=self.model_name,
                epoch=self.epoch,
                split=self.split,
                notes=[*notes, *[INTEGRAL_NOTE] * self._is_integral],
            )
        except Exception:
            logger.warning("The report failed; the figures are not affected.", exc_info=True)
            return None
        for name, text in texts.items():
            files.write(self.folder / name, text.encode(errors="replace"))  # for odd file names
        threshold = outcomes.best_threshold()
        advice = "" if threshold is None else f" (it suggests the score threshold {threshold:.2f})"
        logger.info("Saved the report: %s%s", (self.folder / PAGE).absolute(), advice)
        return self.folder / PAGE

    @property
    def _is_integral(self) -> bool:
        return self.settings.metric == "VOC" and self.settings.map_type == "integral"

    def _logged(
        self, metric: Metric, dataset: LabelledImages, detections: Sequence[Detections]
    ) -> Scores:
        scores = metric.score(dataset, detections)
        _log("%s on %s:\n%s", type(metric).__name__, dataset.source, scores.summary)
        if isinstance(metric, VOCMetric) and metric.map_type == "integral":
            _log(INTEGRAL_NOTE)
        if self.settings.classwise and scores.per_class:
            _log("AP by class:\n%s", scores.class_table())
        return scores

    def _notes(
        self, dataset: LabelledImages, detections: Sequence[Detections], scores: Scores
    ) -> list[str]:
        max_dets = self.settings.max_dets if self.settings.metric == "COCO" else None
        return diagnose(dataset, detections, scores.values["bbox_ap"], max_dets)


def _log(message: str, *arguments: object) -> None:
    logger.info(message, *arguments, extra=NOT_ON_TERMINAL)
