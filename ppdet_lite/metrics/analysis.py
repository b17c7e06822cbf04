"""What is derived from box detections besides their AP: a diagnosis, a threshold and a report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ppdet_lite.config.settings import EvalSettings
from ppdet_lite.metrics.coco import COCOMetric
from ppdet_lite.metrics.diagnosis import diagnose
from ppdet_lite.metrics.outcomes import Outcomes, outcomes_of
from ppdet_lite.metrics.report import report_texts
from ppdet_lite.metrics.scores import LabelledImages, Scores
from ppdet_lite.metrics.voc import INTEGRAL_NOTE
from ppdet_lite.structures import Detections


@dataclass(frozen=True)
class BoxAnalysis:
    """`scores` are those of the config's `metric`. The report always has COCO's as well."""

    settings: EvalSettings
    coco_metric: COCOMetric
    dataset: LabelledImages
    detections: Sequence[Detections]
    scores: Scores

    @cached_property
    def threshold(self) -> float | None:
        """The score threshold with the best F1. None if no detection is correct."""
        return self._outcomes.best_threshold()

    @cached_property
    def warnings(self) -> list[str]:
        """Why AP is zero, or lower than the model deserves."""
        max_dets = self.settings.max_dets if self.settings.metric == "COCO" else None
        return diagnose(self.dataset, self._outcomes, self.scores.values.get("bbox_ap"), max_dets)

    def report(self, model: str, epoch: int | None, split: str | None) -> dict[str, str]:
        """The text of each of the report's files, by name."""
        is_coco, is_voc = (self.settings.metric == name for name in ("COCO", "VOC"))
        coco = self.scores if is_coco else self.coco_metric.score(self.dataset, self.detections)
        is_integral = is_voc and self.settings.map_type == "integral"
        return report_texts(
            *(self.dataset, self._outcomes, coco, self.scores if is_voc else None),
            model=model,
            epoch=epoch,
            split=split,
            notes=[*self.warnings, *[INTEGRAL_NOTE] * is_integral],
        )

    @cached_property
    def _outcomes(self) -> Outcomes:
        return outcomes_of(self.dataset, self.detections, self.settings)
