"""COCO's twelve metrics for boxes and for masks, computed by hotcoco."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.columns.masks import MASKS, masks_of
from ppdet_lite.errors import DataError
from ppdet_lite.metrics.matching import Matches, MatchType
from ppdet_lite.metrics.scores import LabelledImages, Scores, by_class_name
from ppdet_lite.metrics.tables import DetectionTable, GroundTruth, to_xywh
from ppdet_lite.structures import Classes, Detections
from ppdet_lite.structures.columns import columns_by_name

_DEFAULT_MAX_DETS = 100
_AREAS = ("all", "small", "medium", "large")
_IOU_RANGES = {"0.50:0.95": slice(None), "0.50": slice(0, 1), "0.75": slice(5, 6)}
_UNDEFINED = -1.0  # COCO's value for a metric that has no ground truth

Summary = Mapping[str, tuple[str, str, int | None]]
"""Each metric's IoU range, area range, and detection limit (None for `max_dets`)."""
_METRICS: Summary = {
    "ap": ("0.50:0.95", "all", None),
    "ap50": ("0.50", "all", None),
    "ap75": ("0.75", "all", None),
    **{f"ap_{area}": ("0.50:0.95", area, None) for area in _AREAS[1:]},
    "ar1": ("0.50:0.95", "all", 1),
    "ar10": ("0.50:0.95", "all", 10),
    "ar": ("0.50:0.95", "all", None),
    **{f"ar_{area}": ("0.50:0.95", area, None) for area in _AREAS[1:]},
}


@dataclass(frozen=True)
class COCOMetric:
    """COCO's box metrics. `max_dets` limits the detections per image and class.

    Its default is 100, or the largest number of objects in one image if that is more.
    """

    max_dets: int | None = None

    def metric_names(self) -> list[str]:
        return [f"bbox_{name}" for name in _METRICS]

    def score(self, dataset: LabelledImages, detections: Sequence[Detections]) -> Scores:
        return self.score_table(DetectionTable(dataset, detections))

    def score_table(self, table: DetectionTable) -> Scores:
        rows = np.column_stack([table.images, to_xywh(table.boxes), table.scores, table.labels])
        return replace(self._evaluate(table.ground_truth, rows, "bbox", "bbox"), table=table)

    def detection_limit(self, gt: GroundTruth) -> int:
        most_objects = int(np.bincount(gt.images[~gt.crowd]).max(initial=0))
        return self.max_dets or max(_DEFAULT_MAX_DETS, most_objects)

    def _evaluate(
        self, gt: GroundTruth, results: Any, iou_type: str, prefix: str, **columns: Any
    ) -> Scores:
        from hotcoco import COCO, COCOeval

        # Indices serve as ids, so the data set's own ids cannot affect the result.
        sizes = [sample.size or (0, 0) for sample in gt.samples]
        images = [{"id": i, "height": int(h), "width": int(w)} for i, (h, w) in enumerate(sizes)]
        categories = [{"id": label, "name": str(label)} for label in range(len(gt.classes))]
        columns = {"area": gt.areas, "iscrowd": gt.crowd} | columns
        coco = COCO.from_arrays(
            images, categories, gt.images, gt.labels, to_xywh(gt.boxes), **columns
        )

        max_dets = self.detection_limit(gt)
        evaluation = COCOeval(coco, coco.load_res(results), iou_type)
        evaluation.params.max_dets = limits = sorted({1, min(10, max_dets), max_dets})
        evaluation.evaluate()
        evaluation.accumulate()
        return summarize(evaluation.eval, limits, prefix, gt.classes)


class COCOMaskMetric(COCOMetric):
    """COCO's box metrics, and its mask metrics if the ground truth has masks.

    The mask metrics leave out each object that has only a box, and the detection that matches it.
    """

    def metric_names(self) -> list[str]:
        return [f"{prefix}_{name}" for prefix in ("bbox", "mask") for name in _METRICS]

    def score_table(self, table: DetectionTable) -> Scores:
        boxes, gt = super().score_table(table), table.ground_truth
        outlines = [one for sample in gt.samples for one in masks_of(sample.objects).to_json()]
        has_column = any(MASKS in sample.objects.extra for sample in gt.samples)
        if not (any(outlines) if outlines else has_column):
            return replace(boxes, summary=f"{boxes.summary}\nMasks: the labels have none.")
        is_box = np.array([not one for one in outlines], bool)
        for row in np.flatnonzero(is_box & gt.crowd).tolist():  # its box is a region to ignore
            outlines[row], is_box[row] = [gt.boxes[row, [0, 1, 2, 1, 2, 3, 0, 3]].tolist()], False
        records = []  # without a bbox, so that COCO takes each detection's area from its mask
        parts = columns_by_name(table.parts).get(MASKS, ())
        for row, mask in enumerate(mask for part in parts for mask in part.values):
            image, label = int(table.images[row]), int(table.labels[row])
            sample, score = gt.samples[image], float(table.scores[row])
            if tuple(mask["size"]) != (size := tuple(sample.size or (0, 0))):
                raise DataError(
                    f"A mask found in {sample.path} is {list(mask['size'])}, but {gt.source} "
                    f"gives that image the height and width {list(size)}. Correct them there."
                )
            records.append(
                {"image_id": image, "category_id": label, "score": score, "segmentation": mask}
            )
        if is_box.any():
            matches = Matches(table)
            is_kept = (matches.types != MatchType.CORRECT) | ~is_box[matches.gt_indices]
            records = list(itertools.compress(records, is_kept))
        areas = np.where(is_box, -1.0, gt.areas)  # COCO ignores an object in no range of areas
        masks = self._evaluate(gt, records, "segm", "mask", segmentation=outlines, area=areas)
        summary = f"Boxes:\n{boxes.summary}\nMasks:\n{masks.summary}"
        values = boxes.values | masks.values
        return replace(boxes, values=values, summary=summary, mask_per_class=masks.per_class)


def summarize(
    accumulated: Any, limits: list[int], prefix: str, classes: Classes, metrics: Summary = _METRICS
) -> Scores:
    """Like `COCOeval.summarize`, but for any `max_dets`, with AP by class, and without printing."""
    precision = np.asarray(accumulated["precision"])  # [IoU, recall, class, area, limit]
    recall = np.asarray(accumulated["recall"])  # [IoU, class, area, limit]
    values, by_class, lines = {}, {}, []
    areas = [area for area in _AREAS if any(area in one for one in metrics.values())]
    for name, (ious, area, own_limit) in metrics.items():
        limit, is_ap = min(own_limit or limits[-1], limits[-1]), name.startswith("ap")
        array = precision if is_ap else recall
        selected = array[_IOU_RANGES[ious], ..., areas.index(area), limits.index(limit)]
        values[f"{prefix}_{name}"] = value = _mean(selected)
        if is_ap:
            means = enumerate(map(_mean, np.moveaxis(selected, -1, 0)))
            defined = {label: mean for label, mean in means if mean != _UNDEFINED}
            by_class[name] = by_class_name(defined, classes)
        title = "Precision  (AP)" if is_ap else "Recall     (AR)"
        lines.append(
            f" Average {title} @[ IoU={ious:<9} | area={area:>6} | maxDets={limit:>3} ]"
            f" = {value:.3f}"
        )
    return Scores(values, by_class["ap"], "\n".join(lines), class_metrics=by_class)


def _mean(values: NDArray[np.float64]) -> float:
    defined = values[values > _UNDEFINED]
    return float(defined.mean()) if defined.size else _UNDEFINED
