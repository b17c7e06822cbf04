"""The ground truth and the detections of a whole data set, as flat arrays with a row per box."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from ppdet_lite.columns import quads
from ppdet_lite.errors import DataError
from ppdet_lite.structures import Detections, Objects, Sample
from ppdet_lite.structures.columns import box_corners

if TYPE_CHECKING:
    from ppdet_lite.metrics.scores import LabelledImages

logger = logging.getLogger(__name__)

_HALF = 0.5


class GroundTruth:
    """All labelled objects. `images` holds each object's index into `samples`."""

    def __init__(self, dataset: LabelledImages) -> None:
        self.classes, self.source = dataset.classes, dataset.source
        # COCO breaks ties between equal scores by image id.
        self.samples = sorted((dataset[i] for i in range(len(dataset))), key=lambda s: s.image_id)
        parts = [sample.objects for sample in self.samples]
        self.images = _concat((np.full(len(part), i) for i, part in enumerate(parts)), np.int64)
        self.boxes = _concat((part.boxes for part in parts), np.float64, 4)
        self.labels = _concat((part.labels for part in parts), np.int64)
        self.areas = _concat((part.areas for part in parts), np.float64)
        self.crowd = _concat((part.crowd for part in parts), bool)
        self.difficult = _concat((part.difficult for part in parts), bool)

    @cached_property
    def corners(self) -> quads.Quads:
        return _corners(sample.objects for sample in self.samples)


class DetectionTable:
    """The finite detections that the labels can judge.

    `images` holds each one's index into `ground_truth.samples`.
    """

    def __init__(self, dataset: LabelledImages, detections: Sequence[Detections]) -> None:
        self.ground_truth = GroundTruth(dataset)
        index = {sample.image_id: i for i, sample in enumerate(self.ground_truth.samples)}
        if unknown_ids := [part.image_id for part in detections if part.image_id not in index]:
            raise DataError(
                f"There are detections for the image id {unknown_ids[0]}, which {dataset.source} "
                "lacks. Evaluate on the data set that they were made for."
            )
        parts = [_drop_non_finite(part) for part in detections]
        if sum(map(len, parts)) < sum(map(len, detections)):
            logger.warning("Detections with NaN or infinity are left out. Has training diverged?")
        samples = self.ground_truth.samples
        self.parts = parts = [_drop_unlabelled(one, samples[index[one.image_id]]) for one in parts]
        self.images = _concat(
            (np.full(len(part), index[part.image_id]) for part in parts), np.int64
        )
        self.boxes = _concat((part.boxes for part in parts), np.float64, 4)
        self.scores = _concat((part.scores for part in parts), np.float64)
        self.labels = _concat((part.labels for part in parts), np.int64)
        num_classes = len(dataset.classes)
        if len(unknown := self.labels[(self.labels < 0) | (self.labels >= num_classes)]):
            raise DataError(
                f"A detection has the label {unknown[0]}, but {dataset.source} has {num_classes} "
                "classes. Check num_classes and the weights."
            )
        self.is_rotated = any(box_corners(part) is not None for part in parts)

    @cached_property
    def corners(self) -> quads.Quads:
        return _corners(self.parts)

    def by_image(self, order: NDArray[np.intp]) -> Iterator[tuple[NDArray[np.intp], slice]]:
        """Each image's rows among `order`, which is sorted by image, and its objects.

        An image without both is left out.
        """
        images = np.arange(len(self.ground_truth.samples) + 1)
        gt_starts = np.searchsorted(self.ground_truth.images, images)
        starts = np.searchsorted(self.images[order], images)
        for image in np.flatnonzero((np.diff(gt_starts) > 0) & (np.diff(starts) > 0)):
            yield order[starts[image] : starts[image + 1]], slice(*gt_starts[image : image + 2])

    def ious(self, rows: NDArray[np.intp], objects: NDArray[np.intp] | slice) -> NDArray[Any]:
        """[rows, objects]. For a crowd, it is the fraction of the detection that lies in it."""
        gt = self.ground_truth
        if self.is_rotated:
            return quads.ious(self.corners[rows], gt.corners[objects], gt.crowd[objects])
        boxes, crowd = to_xywh(gt.boxes[objects]), gt.crowd[objects].astype(np.uint8)
        return coco_mask.iou(to_xywh(self.boxes[rows]), boxes, crowd)


def _corners(parts: Iterable[Objects | Detections]) -> quads.Quads:
    """Those of the rotated boxes, or else of the upright ones."""
    pairs = ((box_corners(part), part.boxes) for part in parts)
    found = (quads.of_boxes(boxes) if corners is None else corners for corners, boxes in pairs)
    return _concat(found, np.float64, 4, 2)


def _drop_unlabelled(found: Detections, sample: Sample) -> Detections:
    """Without the classes that the image never labelled, and what lies in its ignore regions."""
    if sample.labelled_classes is not None:
        found = found.select(~np.isin(found.labels, np.flatnonzero(~sample.labelled_classes)))
    objects = sample.objects
    if objects.ignored is None or not len(found):
        return found
    is_ignored = box_ious(found.boxes, objects.ignored.boxes, inside=True).max(axis=1) > _HALF
    # A labelled object in a region can still be found.
    is_near = box_ious(found.boxes, objects.boxes) >= _HALF
    is_ignored &= ~(is_near & (found.labels[:, None] == objects.labels)).any(axis=1)
    return found.select(~is_ignored)


def box_ious(
    boxes: NDArray[np.floating], others: NDArray[np.floating], *, inside: bool = False
) -> NDArray[np.float64]:
    """[boxes, others]. With `inside`, the fraction of each box that lies in the other."""
    ious = coco_mask.iou(to_xywh(boxes), to_xywh(others), np.full(len(others), inside, np.uint8))
    return np.reshape(ious, (len(boxes), len(others)))


def as_records(**columns: NDArray[Any]) -> list[dict[str, Any]]:
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def to_xywh(boxes: NDArray[np.floating]) -> NDArray[np.float64]:
    converted = np.array(boxes, np.float64)
    converted[:, 2:] -= converted[:, :2]
    return converted


def _concat(parts: Iterable[NDArray[Any]], dtype: type, *row_shape: int) -> NDArray[Any]:
    arrays = [np.zeros((0, *row_shape), dtype), *(part for part in parts if len(part))]
    return np.concatenate(arrays, dtype=dtype, casting="unsafe")


def _drop_non_finite(detections: Detections) -> Detections:
    is_finite = np.isfinite(detections.boxes).all(axis=1) & np.isfinite(detections.scores)
    return detections if is_finite.all() else detections.select(is_finite)
