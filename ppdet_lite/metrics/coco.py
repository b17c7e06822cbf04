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
from ppdet_lite.structures import MASKS, Detections
from ppdet_lite.structures.columns import columns_by_name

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
        truth = Truth.of(dataset)
        found = Found.of(detections, truth, dataset)
        fullest = np.bincount(truth.images[~truth.objects.crowd]).max(initial=0)
        return self._score(
            dataset, truth, found, self.max_dets or max(_USUAL_MAX_DETS, int(fullest))
        )

    def _score(self, dataset: LabelledImages, truth: Truth, found: Found, max_dets: int) -> Scores:
        rows = np.column_stack([found.images, xywh(found.boxes), found.scores, found.labels])
        return _Curves.of(_labelled(truth, dataset), rows, "bbox", max_dets).scores("bbox", dataset)


class COCOMaskMetric(COCOMetric):
    """COCO's metrics of the boxes, and those of the masks if the labels have masks."""

    def figure_names(self) -> list[str]:
        return [f"{kind}_{figure[0]}" for kind in ("bbox", "mask") for figure in _FIGURES]

    def _score(self, dataset: LabelledImages, truth: Truth, found: Found, max_dets: int) -> Scores:
        boxes = super()._score(dataset, truth, found, max_dets)
        labelled = columns_by_name([sample.objects for sample in truth.samples]).get(MASKS)
        if labelled is None:
            return replace(boxes, summary=f"{boxes.summary}\nMasks: the labels have none.")
        records = []  # they have no box, so the mask's area decides whether one is small or large
        for row, mask in enumerate(found.extra.get(MASKS, ())):
            image, label = int(found.images[row]), int(found.labels[row])
            sample, score = truth.samples[image], float(found.scores[row])
            if tuple(mask["size"]) != (size := tuple(sample.size or (0, 0))):
                raise DataError(
                    f"A mask found in {sample.path} is {list(mask['size'])}, but {dataset.source} "
                    f"gives that image the height and width {list(size)}. Correct them there."
                )
            records.append(
                {"image_id": image, "category_id": label, "score": score, "segmentation": mask}
            )
        coco = _labelled(truth, dataset, [one for part in labelled for one in part.to_json()])
        masks = _Curves.of(coco, records, "segm", max_dets).scores("mask", dataset)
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


def _labelled(truth: Truth, dataset: LabelledImages, masks: list[Any] | None = None) -> Any:
    """The labels for hotcoco, with positions for ids, so that the data set's own cannot matter."""
    from hotcoco import COCO

    sizes = [sample.size or (0, 0) for sample in truth.samples]
    return COCO.from_arrays(
        [{"id": i, "height": int(h), "width": int(w)} for i, (h, w) in enumerate(sizes)],
        [{"id": label, "name": str(label)} for label in range(len(dataset.classes))],
        truth.images,
        truth.objects.labels,
        xywh(truth.objects.boxes),
        area=truth.objects.areas,
        iscrowd=truth.objects.crowd,
        segmentation=masks,
    )
