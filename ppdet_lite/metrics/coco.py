"""COCO's twelve figures for boxes and masks, computed by hotcoco."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.errors import ConfigError, DataError
from ppdet_lite.metrics.columns import Found, Truth, xywh
from ppdet_lite.metrics.scores import LabelledImages, Scores, by_class_name
from ppdet_lite.structures import Detections, Segment

_USUAL_MAX_DETS = 100
_AREAS = ("all", "small", "medium", "large")
_OVERLAPS = {"0.50:0.95": slice(None), "0.50": slice(0, 1), "0.75": slice(5, 6)}
_UNDEFINED = -1.0  # COCO's mark for a figure with no objects behind it

# The key, the overlaps, the area, and the cap on detections where it is under `max_dets`.
_FIGURES = (
    ("ap", "0.50:0.95", "all", None),
    ("ap50", "0.50", "all", None),
    ("ap75", "0.75", "all", None),
    *((f"ap_{area}", "0.50:0.95", area, None) for area in _AREAS[1:]),
    ("ar1", "0.50:0.95", "all", 1),
    ("ar10", "0.50:0.95", "all", 10),
    ("ar", "0.50:0.95", "all", None),
    *((f"ar_{area}", "0.50:0.95", area, None) for area in _AREAS[1:]),
)
CLASS_FIGURES = tuple(key for key, *_ in _FIGURES if key.startswith("ap"))


@dataclass(frozen=True)
class COCOMetric:
    """`max_dets` caps the detections of a class in an image: by default at 100, or at the
    number of objects in the fullest image if that is more."""

    max_dets: int | None = None

    def __post_init__(self) -> None:
        if self.max_dets is not None and self.max_dets < 1:
            raise ConfigError(f"max_dets must be at least 1, not {self.max_dets}.", key="max_dets")

    def figure_names(self) -> list[str]:
        return [f"bbox_{figure[0]}" for figure in _FIGURES]

    def score(self, dataset: LabelledImages, detections: Sequence[Detections]) -> Scores:
        with_masks = any(found.masks is not None for found in detections)
        truth = Truth.of(dataset.with_segments() if with_masks else dataset)
        found = Found.of(detections, truth, dataset)
        fullest = np.bincount(truth.images[~truth.objects.crowd]).max(initial=0)
        max_dets = self.max_dets or max(_USUAL_MAX_DETS, int(fullest))

        has_boxes_alone = all(sample.objects.segments is None for sample in truth.samples)
        labelled = _labelled(
            truth, replace(found, masks=None) if has_boxes_alone else found, dataset
        )
        rows = np.column_stack([found.images, xywh(found.boxes), found.scores, found.labels])
        boxes = _Curves.of(labelled, rows, "bbox", max_dets).scores("bbox", dataset)
        if found.masks is None:
            return boxes
        if has_boxes_alone:
            return replace(boxes, summary=f"{boxes.summary}\nMasks: the labels have no outlines.")
        # With no box in a record, its mask's area decides whether it is small or large.
        records = [
            {
                "image_id": int(row[0]),
                "score": row[5],
                "category_id": int(row[6]),
                "segmentation": m,
            }
            for row, m in zip(rows.tolist(), found.masks, strict=True)
        ]
        masks = _Curves.of(labelled, records, "segm", max_dets).scores("mask", dataset)
        summary = f"Boxes:\n{boxes.summary}\nMasks:\n{masks.summary}"
        values = boxes.values | masks.values
        return replace(boxes, values=values, summary=summary, mask_per_class=masks.per_class)


@dataclass(frozen=True)
class _Curves:
    precision: NDArray[np.float64]  # [overlap, recall, class, area, cap]
    recall: NDArray[np.float64]  # [overlap, class, area, cap]
    caps: list[int]

    @classmethod
    def of(cls, labelled: Any, results: Any, kind: str, max_dets: int) -> _Curves:
        from hotcoco import COCOeval

        caps = sorted({1, min(10, max_dets), max_dets})
        evaluation = COCOeval(labelled, labelled.load_res(results), kind)
        evaluation.params.max_dets = caps
        evaluation.evaluate()
        evaluation.accumulate()
        curves: Any = evaluation.eval
        return cls(np.asarray(curves["precision"]), np.asarray(curves["recall"]), caps)

    def scores(self, prefix: str, dataset: LabelledImages) -> Scores:
        values, by_class, lines = {}, {}, []
        for key, overlaps, area, low_cap in _FIGURES:
            cap = min(low_cap or self.caps[-1], self.caps[-1])
            is_precision = key.startswith("ap")
            curves = self.precision if is_precision else self.recall
            part = curves[_OVERLAPS[overlaps], ..., _AREAS.index(area), self.caps.index(cap)]
            values[f"{prefix}_{key}"] = value = _mean(part)
            if is_precision:
                means = enumerate(map(_mean, np.moveaxis(part, -1, 0)))
                defined = {label: mean for label, mean in means if mean != _UNDEFINED}
                by_class[key] = by_class_name(defined, dataset.classes)
            title = "Precision  (AP)" if is_precision else "Recall     (AR)"
            lines.append(
                f" Average {title} @[ IoU={overlaps:<9} | area={area:>6} | maxDets={cap:>3} ]"
                f" = {value:.3f}"
            )
        return Scores(values, by_class["ap"], "\n".join(lines), class_figures=by_class)


def _mean(values: NDArray[np.float64]) -> float:
    defined = values[values > _UNDEFINED]
    return float(defined.mean()) if defined.size else _UNDEFINED


def _labelled(truth: Truth, found: Found, dataset: LabelledImages) -> Any:
    """The labels for hotcoco, with positions for ids, so that the data set's own cannot matter."""
    from hotcoco import COCO

    sizes = [sample.size or (0, 0) for sample in truth.samples]
    outlines = None
    if found.masks is not None:
        for image, mask in zip(found.images.tolist(), found.masks, strict=True):
            if tuple(mask["size"]) != tuple(sizes[image]):
                raise DataError(
                    f"A mask found in {truth.samples[image].path} is {list(mask['size'])}, but "
                    f"{dataset.source} gives that image the height and width "
                    f"{list(sizes[image])}. Correct them there."
                )
        outlines = [_outline(s) for sample in truth.samples for s in sample.objects.segments or ()]
        if len(outlines) != len(truth.objects):
            raise DataError(
                f"{dataset.source} has objects with no outline, so masks cannot be scored. "
                "Give each a `segmentation`."
            )
    return COCO.from_arrays(
        [{"id": i, "height": int(h), "width": int(w)} for i, (h, w) in enumerate(sizes)],
        [{"id": label, "name": str(label)} for label in range(len(dataset.classes))],
        truth.images,
        truth.objects.labels,
        xywh(truth.objects.boxes),
        area=truth.objects.areas,
        iscrowd=truth.objects.crowd,
        segmentation=outlines,
    )


def _outline(segment: Segment) -> Any:
    if isinstance(segment, dict):
        return segment
    return [polygon.ravel().tolist() for polygon in segment if len(polygon) >= 3]
