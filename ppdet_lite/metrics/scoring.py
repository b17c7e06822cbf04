"""From a data set's detections to figures, the log and result files, whatever made them."""

from __future__ import annotations

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ppdet_lite.config.settings import EvalSettings
from ppdet_lite.errors import UserError
from ppdet_lite.files import write_whole
from ppdet_lite.metrics import COCOMetric, Metric, VOCMetric, coco_records, mask_records
from ppdet_lite.structures import Detections

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    """The figures of every metric on one data set. `evaluation["bbox_ap50"]` reads one."""

    values: dict[str, float] = field(default_factory=dict)
    per_class: dict[str, float] = field(default_factory=dict)

    def __getitem__(self, name: str) -> float:
        return self.values[name]


@dataclass(frozen=True)
class Scorer:
    settings: EvalSettings
    own_metrics: Sequence[Metric] = ()
    folder: Path | None = None  # for bbox.json and mask.json

    def __call__(self, dataset: Any, detections: Sequence[Detections]) -> Evaluation:
        if self.folder is not None:
            _write(self.folder / "bbox.json", coco_records(detections, dataset.classes))
            if any(one.masks is not None for one in detections):
                _write(self.folder / "mask.json", mask_records(detections, dataset.classes))
        evaluation = Evaluation()
        if self.settings.save_prediction_only:
            return evaluation
        for metric in (self.configured_metric(), *self.own_metrics):
            scores = metric.score(dataset, detections)
            logger.info("%s on %s:\n%s", type(metric).__name__, dataset.source, scores.summary)
            if self.settings.classwise and scores.per_class:
                logger.info("AP by class:\n%s", scores.class_table())
            evaluation = Evaluation(
                evaluation.values | scores.values, evaluation.per_class or scores.per_class
            )
        return evaluation

    def configured_metric(self) -> COCOMetric | VOCMetric:
        if self.settings.metric == "VOC":
            return VOCMetric(self.settings.map_type, self.settings.overlap_thresh)
        return COCOMetric(self.settings.max_dets)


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
