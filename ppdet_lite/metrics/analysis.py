"""The error analysis of an evaluation: warnings, the best score threshold, and the report."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.config.settings import EvalSettings
from ppdet_lite.metrics.bootstrap import ImageMatches
from ppdet_lite.metrics.coco import COCOMetric
from ppdet_lite.metrics.diagnosis import explain_detection_limits, explain_zero_ap
from ppdet_lite.metrics.matching import Matches
from ppdet_lite.metrics.report import REPORT_FORMAT, REPORT_JSON, REPORT_PAGE
from ppdet_lite.metrics.report.data import Json, report_data
from ppdet_lite.metrics.report.page import render_page
from ppdet_lite.metrics.scores import LabelledImages, Scores
from ppdet_lite.metrics.tables import DetectionTable
from ppdet_lite.metrics.voc import INTEGRAL_NOTE
from ppdet_lite.structures import Detections, Sample

_ZERO_AP = 0.0005  # the log shows a lower AP as 0.000

SampleHasher = Callable[[Sequence[Sample]], NDArray[np.uint64]]


class Analysis(ABC):
    """What `Task.analysis` gives. A subclass supplies the report's content and its page."""

    threshold: float | None = None
    """The score threshold to suggest. Weights and exports store it."""
    warnings: Sequence[str] = ()
    """For the log, and the top of the report."""

    @abstractmethod
    def content(self, hash_samples: SampleHasher) -> Json:
        """The report's JSON, below its header. It holds at least `metrics`, by name."""

    @abstractmethod
    def page(self, data: Json) -> str:
        """The HTML of the header and the content."""

    def report(self, header: Json, hash_samples: SampleHasher) -> dict[str, str]:
        """The text of each report file, by file name."""
        data = {"format": REPORT_FORMAT, **header, "notes": list(self.warnings)}
        data |= self.content(hash_samples)
        return {REPORT_JSON: json.dumps(data, allow_nan=False), REPORT_PAGE: self.page(data)}


class BoxAnalysis(Analysis):
    """`scores` come from the config's `metric`. The report always includes COCO's metrics too."""

    def __init__(
        self,
        settings: EvalSettings,
        coco_metric: type[COCOMetric],
        dataset: LabelledImages,
        detections: Sequence[Detections],
        scores: Scores,
    ) -> None:
        self.settings, self.coco_metric, self.scores = settings, coco_metric, scores
        # A user's metric may have scored a subset of the detections, so its table is not reused.
        table = scores.table if settings.metric in ("COCO", "VOC") else None
        table = table or DetectionTable(dataset, detections)
        self.matches = self.match(table)
        self.threshold = self.matches.best_threshold()
        max_dets = settings.max_dets if settings.metric == "COCO" else None
        self.warnings = list(explain_detection_limits(table, max_dets))
        if scores.values.get("bbox_ap", 1) < _ZERO_AP:
            self.warnings.append(f"AP is zero. {explain_zero_ap(table)}")

    def match(self, table: DetectionTable) -> Matches:
        """Which detections are correct. The threshold, the curves and the errors follow from it."""
        if self.settings.metric == "VOC":
            return Matches(table, self.settings.overlap_thresh, ignore_difficult=True)
        return Matches(table)

    def content(self, hash_samples: SampleHasher) -> Json:
        scores, table = self.scores, self.matches.table
        is_coco = scores.class_metrics and scores.table is table
        metric, gt = self.coco_metric(self.settings.max_dets), table.ground_truth
        coco = scores if is_coco else metric.score_table(table)
        voc = scores if self.settings.metric == "VOC" else None
        notes = [INTEGRAL_NOTE] if voc and self.settings.map_type == "integral" else []
        by_image = ImageMatches.of(table, hash_samples(gt.samples), metric.detection_limit(gt))
        data = report_data(self.matches, coco, voc)
        return data | {"notes": [*self.warnings, *notes], "matches": by_image.encode()}

    def page(self, data: Json) -> str:
        return render_page(data, self.matches)
