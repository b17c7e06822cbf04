"""Pose estimation: keypoints for each box."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.columns import KEYPOINTS, Keypoints, Skeleton
from ppdet_lite.columns.skeleton import COCO_SKELETON
from ppdet_lite.config import register
from ppdet_lite.config.settings import EvalSettings
from ppdet_lite.datasets.object_crops import ObjectCrops
from ppdet_lite.metrics import Metric, Scores
from ppdet_lite.metrics.analysis import Analysis
from ppdet_lite.metrics.keypoint_analysis import KeypointAnalysis
from ppdet_lite.metrics.keypoints import COCOKeypointMetric, point_similarities
from ppdet_lite.metrics.records import BOXES_FILE, KEYPOINTS_FILE
from ppdet_lite.metrics.scores import LabelledImages
from ppdet_lite.structures import ColumnTypes, Detections
from ppdet_lite.structures.geometry import scaling
from ppdet_lite.tasks.heatmaps import find_peaks
from ppdet_lite.tasks.task import Task

_MIN_POINT_SCORE = 0.2  # for a point to count in its object's score
_DUPLICATE_OKS = 0.9


@register
@dataclass(frozen=True)
class PoseEstimation(Task):
    """The model predicts `keypoints` as [N, K, 3]: x, y and a score."""

    skeleton: Skeleton = COCO_SKELETON

    best_metric = "keypoint_ap"
    coco_metric = COCOKeypointMetric
    is_top_down: ClassVar[bool] = False

    @property
    def columns(self) -> ColumnTypes:  # type: ignore[override]
        return {KEYPOINTS: Keypoints.for_skeleton(self.skeleton, one_per_sample=self.is_top_down)}

    def metrics(self, settings: EvalSettings) -> list[Metric]:
        """Keypoints are scored as in COCO, whatever scores the boxes."""
        own, coco = super().metrics(settings), self.coco_metric(settings.max_dets)
        return own if coco in own else [coco, *own]

    def analysis(
        self,
        settings: EvalSettings,
        dataset: LabelledImages,
        detections: Sequence[Detections],
        scores: Scores,
    ) -> Analysis:
        as_coco = replace(settings, metric="COCO")
        return KeypointAnalysis(as_coco, self.coco_metric, dataset, detections, scores)

    def record_keys(self) -> Mapping[str, Sequence[str]]:
        return {BOXES_FILE: ["bbox"], KEYPOINTS_FILE: [KEYPOINTS]}


@register
@dataclass(frozen=True)
class TopDownPoseEstimation(PoseEstimation):
    """The model takes the crop of one object, and predicts `keypoints` as heatmaps [N, K, H, W]."""

    use_dark: bool = True

    is_top_down = True

    def decode(
        self,
        outputs: Sequence[NDArray[Any]],
        image_ids: Sequence[int],
        original_sizes: NDArray[Any],
    ) -> list[Detections]:
        """The heatmaps span each crop's width. As in PaddleDetection, its centre is rounded."""
        rows, counts, heatmaps = outputs
        sides = np.asarray(original_sizes, np.float64)[:, ::-1].round(3)
        centres, (height, width) = np.rint(sides / 2), heatmaps.shape[2:]
        points = find_peaks(heatmaps, use_dark=self.use_dark)
        offsets = (points[..., :2] - (width / 2, height / 2)) * sides[:, None, :1] / width
        points[..., :2] = centres[:, None] + offsets
        rows = np.hstack([rows[:, :2], centres - sides / 2, centres + sides / 2])
        decoded = [rows.astype(np.float32), counts, points.astype(np.float32)]
        return super().decode(decoded, image_ids, original_sizes)

    def for_scoring(
        self, dataset: LabelledImages, detections: Sequence[Detections]
    ) -> tuple[LabelledImages, Sequence[Detections]]:
        """Join the crops of each image. The keypoints weight each box's score, as is usual."""
        if isinstance(dataset, ObjectCrops):
            by_image = defaultdict(list)
            for found in detections:
                image_id = dataset.whole_image(found.image_id).image_id
                given = dataset[found.image_id].objects
                box = Detections(image_id, given.boxes, np.ones(1), given.labels)
                by_image[image_id].append(placed_in(box, found))
            detections = [Detections.concat(parts, (0, 0)) for parts in by_image.values()]
            dataset = dataset.whole
        return dataset, [self._without_duplicates(_rescored(one)) for one in detections]

    def _without_duplicates(self, found: Detections) -> Detections:
        points, areas = found.extra[KEYPOINTS].values, np.prod(_sides(found.boxes), axis=1)
        rest, kept = np.argsort(-found.scores, kind="stable"), []
        while len(rest):
            best, rest = rest[0], rest[1:]
            mean_areas = (areas[best] + areas[rest]) / 2
            terms = point_similarities(points[rest], points[best], mean_areas, self.skeleton)
            is_other_class = found.labels[rest] != found.labels[best]
            rest = rest[(terms.mean(axis=1) <= _DUPLICATE_OKS) | is_other_class]
            kept.append(best)
        return found.select(np.array(kept, np.intp))


def placed_in(box: Detections, crop: Detections) -> Detections:
    """The one `box`, with the keypoints that a top-down model found in the crop around it."""
    x, y = (box.boxes - crop.boxes).reshape(2, 2).mean(axis=0)
    moved = crop.extra[KEYPOINTS].warp(scaling(shift=(x, y)), (0, 0))
    return replace(box, extra={KEYPOINTS: moved})


def _sides(boxes: NDArray[Any]) -> NDArray[Any]:
    return boxes[:, 2:] - boxes[:, :2]


def _rescored(found: Detections) -> Detections:
    scores = found.extra[KEYPOINTS].values[..., 2]
    counts = scores > _MIN_POINT_SCORE
    means = (scores * counts).sum(axis=1) / counts.sum(axis=1).clip(min=1)
    return replace(found, scores=found.scores * means)
