"""COCO's twelve metrics for rotated boxes, by their exact IoU."""

from __future__ import annotations

import io
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.columns import quads
from ppdet_lite.metrics.coco import COCOMetric, summarize
from ppdet_lite.metrics.scores import Scores
from ppdet_lite.metrics.tables import DetectionTable, as_records


class RotatedCOCOMetric(COCOMetric):
    """`per_class` is AP50, by which rotated boxes are usually judged.

    hotcoco takes only rectangles, and labels such as DOTA's are not. So pycocotools does the
    matching, with our IoUs.
    """

    def score_table(self, table: DetectionTable) -> Scores:
        from pycocotools.cocoeval import COCOeval

        gt, max_dets = table.ground_truth, self.detection_limit(table.ground_truth)
        objects = _indexed(gt.images, gt.labels, gt.corners, iscrowd=gt.crowd)
        found = _indexed(table.images, table.labels, table.corners, score=table.scores)
        evaluation = COCOeval(objects, found, "bbox")

        def ious(image: int, label: int) -> Any:
            rows, gt_rows = _rows_of(found, image, label), _rows_of(objects, image, label)
            rows = rows[np.argsort(-table.scores[rows], kind="stable")][:max_dets]
            return table.ious(rows, gt_rows) if len(rows) and len(gt_rows) else []

        evaluation.computeIoU = ious
        parameters = evaluation.params
        parameters.imgIds, parameters.catIds = [*range(len(gt.samples))], [*range(len(gt.classes))]
        parameters.maxDets = limits = sorted({1, min(10, max_dets), max_dets})
        with redirect_stdout(io.StringIO()):
            evaluation.evaluate()
            evaluation.accumulate()
        scores = summarize(evaluation.eval, limits, "bbox", gt.classes)
        return replace(
            scores,
            per_class=scores.class_metrics["ap50"],
            per_class_title="AP50",
            summary=f"Rotated boxes:\n{scores.summary}",
            table=table,
        )


def _rows_of(coco: Any, image: int, label: int) -> NDArray[np.intp]:
    records = (one for one in coco.imgToAnns[image] if one["category_id"] == label)
    return np.array([one["id"] - 1 for one in records], np.intp)


def _indexed(images: Any, labels: Any, corners: quads.Quads, **fields: NDArray[Any]) -> Any:
    """A `COCO` whose annotations' ids are their rows plus 1."""
    from pycocotools.coco import COCO

    fields |= {"image_id": images, "category_id": labels, "area": quads.areas(corners)}
    records = as_records(id=np.arange(1, len(images) + 1), **fields)
    coco = COCO()
    coco.dataset = {"annotations": records, "categories": []}
    with redirect_stdout(io.StringIO()):
        coco.createIndex()
    return coco
