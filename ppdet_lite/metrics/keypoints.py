"""COCO's keypoint metrics, which match by object keypoint similarity (OKS)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.columns import KEYPOINTS, Keypoints, Skeleton
from ppdet_lite.metrics.coco import COCOMetric, Summary, summarize
from ppdet_lite.metrics.scores import Scores
from ppdet_lite.metrics.tables import DetectionTable, as_records, to_xywh
from ppdet_lite.structures import Detections, Objects

_MAX_DETS = 20
_SUMMARY: Summary = {
    f"{kind}{suffix}": (thresholds, area, None)
    for kind in ("ap", "ar")
    for suffix, thresholds, area in (
        ("", "0.50:0.95", "all"),
        ("50", "0.50", "all"),
        ("75", "0.75", "all"),
        ("_medium", "0.50:0.95", "medium"),
        ("_large", "0.50:0.95", "large"),
    )
}


class COCOKeypointMetric(COCOMetric):
    """COCO's box metrics, and its keypoint metrics if the ground truth has keypoints.

    For keypoints, `max_dets` defaults to 20, or the most objects with keypoints in one image.
    """

    def metric_names(self) -> list[str]:
        return [*super().metric_names(), *(f"keypoint_{name}" for name in _SUMMARY)]

    def score_table(self, table: DetectionTable) -> Scores:
        boxes = super().score_table(table)
        if (skeleton := labelled_skeleton(table)) is None:
            return replace(boxes, summary=f"{boxes.summary}\nKeypoints: the labels have none.")
        points = self._score_keypoints(table, skeleton)
        return replace(
            boxes,
            values=boxes.values | points.values,
            summary=f"Boxes:\n{boxes.summary}\nKeypoints:\n{points.summary}",
            per_class=points.per_class,
            per_class_title="keypoint AP",
            class_metrics=boxes.class_metrics | {"keypoint_ap": points.per_class},
        )

    def _score_keypoints(self, table: DetectionTable, skeleton: Skeleton) -> Scores:
        from hotcoco import COCO, COCOeval

        gt = table.ground_truth
        labelled = all_keypoints([sample.objects for sample in gt.samples], skeleton)
        counts = (labelled[..., 2] > 0).sum(axis=1)
        annotations = as_records(
            id=np.arange(1, len(counts) + 1),
            image_id=gt.images,
            category_id=gt.labels,
            bbox=to_xywh(gt.boxes),
            area=gt.areas,
            iscrowd=gt.crowd.astype(int),
            num_keypoints=counts,
            keypoints=labelled.reshape(-1, 3 * len(skeleton)),
        )
        results = as_records(  # without a bbox, so that COCO takes the area that the points span
            image_id=table.images,
            category_id=table.labels,
            score=table.scores,
            keypoints=all_keypoints(table.parts, skeleton).reshape(-1, 3 * len(skeleton)),
        )
        coco = COCO(
            {
                "images": [{"id": n, "height": 0, "width": 0} for n in range(len(gt.samples))],
                "categories": [{"id": n, "name": str(n)} for n in range(len(gt.classes))],
                "annotations": annotations,
            }
        )
        most = int(np.bincount(gt.images[counts > 0]).max(initial=0))
        evaluation = COCOeval(coco, coco.load_res(results), "keypoints")
        evaluation.params.max_dets = limits = [self.max_dets or max(_MAX_DETS, most)]
        evaluation.params.kpt_oks_sigmas = list(skeleton.oks_sigmas)
        evaluation.evaluate()
        evaluation.accumulate()
        return summarize(evaluation.eval, limits, "keypoint", gt.classes, _SUMMARY)


def labelled_skeleton(table: DetectionTable) -> Skeleton | None:
    columns = (sample.objects.extra.get(KEYPOINTS) for sample in table.ground_truth.samples)
    return next((one.skeleton for one in columns if isinstance(one, Keypoints) and len(one)), None)


def all_keypoints(parts: Sequence[Objects | Detections], skeleton: Skeleton) -> NDArray[Any]:
    """[N, K, 3]. Objects of a source without keypoints have none labelled."""
    shape = len(skeleton), 3
    arrays = (
        one.extra[KEYPOINTS].values if KEYPOINTS in one.extra else np.zeros((len(one), *shape))
        for one in parts
    )
    return np.nan_to_num(np.concatenate([np.zeros((0, *shape)), *arrays]))


def point_similarities(
    points: NDArray[Any], others: NDArray[Any], areas: NDArray[Any], skeleton: Skeleton
) -> NDArray[np.float64]:
    """The terms [N, K] whose mean is the OKS of two sets of keypoints, row by row."""
    squares = ((points[..., :2] - others[..., :2]) ** 2).sum(axis=-1)
    variances = (2 * np.array(skeleton.oks_sigmas)) ** 2 * (areas[:, None] + np.spacing(1))
    return np.exp(-squares / variances / 2)
