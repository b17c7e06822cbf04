"""The objects and the detections of all images as flat arrays, a row each."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.errors import DataError
from ppdet_lite.metrics.scores import LabelledImages
from ppdet_lite.structures import Detections, Objects, Sample
from ppdet_lite.structures.columns import columns_by_name

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Truth:
    samples: list[Sample]  # by rising id, the order in which COCO breaks ties between scores
    images: NDArray[np.int64]  # each object's position in `samples`
    objects: Objects

    @classmethod
    def of(cls, dataset: LabelledImages) -> Truth:
        samples = sorted((dataset[i] for i in range(len(dataset))), key=lambda s: s.image_id)
        parts = [sample.objects for sample in samples]
        objects = Objects.of(
            _joined((part.boxes for part in parts), np.float64, 4),
            _joined((part.labels for part in parts), np.int64),
            crowd=_joined((part.crowd for part in parts), bool),
            difficult=_joined((part.difficult for part in parts), bool),
            areas=_joined((part.areas for part in parts), np.float64),
        )
        return cls(samples, _repeated(range(len(parts)), parts), objects)


@dataclass(frozen=True)
class Found:
    images: NDArray[np.int64]  # each detection's position in `Truth.samples`
    boxes: NDArray[np.float64]
    scores: NDArray[np.float64]
    labels: NDArray[np.int64]
    extra: Mapping[str, list[Any]]  # the values of each column

    @classmethod
    def of(
        cls,
        detections: Sequence[Detections],
        truth: Truth,
        dataset: LabelledImages,
        quiet: bool = False,
    ) -> Found:
        position = {sample.image_id: i for i, sample in enumerate(truth.samples)}
        if strangers := [part.image_id for part in detections if part.image_id not in position]:
            raise DataError(
                f"There are detections for the image id {strangers[0]}, which {dataset.source} "
                "lacks. Evaluate on the data set that they were made for."
            )
        boxes = _joined((part.boxes for part in detections), np.float64, 4)
        scores = _joined((part.scores for part in detections), np.float64)
        if not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
            if not quiet:
                logger.warning(
                    "Detections with NaN or infinity are left out. Has training diverged?"
                )
            return cls.of([_finite(part) for part in detections], truth, dataset)
        labels = _joined((part.labels for part in detections), np.int64)
        count = len(dataset.classes)
        if len(unknown := labels[(labels < 0) | (labels >= count)]):
            raise DataError(
                f"A detection has the label {unknown[0]}, but {dataset.source} has {count} "
                "classes. Check num_classes and the weights."
            )
        extra = {
            name: [value for part in parts for value in part.values]
            for name, parts in columns_by_name(detections).items()
        }
        images = _repeated((position[part.image_id] for part in detections), detections)
        return cls(images, boxes, scores, labels, extra)


def xywh(corners: NDArray[np.floating]) -> NDArray[np.float64]:
    boxes = np.array(corners, np.float64)
    boxes[:, 2:] -= boxes[:, :2]
    return boxes


def _joined(parts: Iterable[NDArray[Any]], dtype: type, *row_shape: int) -> NDArray[Any]:
    arrays = [np.zeros((0, *row_shape), dtype), *(part for part in parts if len(part))]
    return np.concatenate(arrays, dtype=dtype, casting="unsafe")


def _repeated(positions: Iterable[int], parts: Iterable[Objects | Detections]) -> NDArray[np.int64]:
    return np.repeat(np.fromiter(positions, np.int64), np.fromiter(map(len, parts), np.int64))


def _finite(found: Detections) -> Detections:
    return found.select(np.isfinite(found.boxes).all(axis=1) & np.isfinite(found.scores))
