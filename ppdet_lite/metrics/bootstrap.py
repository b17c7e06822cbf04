"""COCO's box AP on resampled images, for the interval of a difference between two models."""

from __future__ import annotations

import base64
import io
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.metrics.tables import DetectionTable, GroundTruth, to_xywh

RESAMPLES = 1000
_IOUS = np.linspace(0.5, 0.95, 10)
_BITS = 1 << np.arange(len(_IOUS))
_RECALLS = np.linspace(0, 1, 101)
_CHUNK_SIZE = 1 << 21  # resamples times detections or images, at once
_MAX_BYTES = 1 << 30  # of a report's arrays, which is over 80 million detections


@dataclass(frozen=True)
class ImageMatches:
    """What AP is computed from, image by image. Images are in the order of their hashes.

    Detections are sorted by class and then by descending score. `correct` and `ignored` have a bit
    for each of COCO's ten IoU thresholds.
    """

    image_hashes: NDArray[np.uint64]
    object_images: NDArray[np.integer]
    object_labels: NDArray[np.integer]
    object_boxes: NDArray[np.integer]  # in whole pixels, to tell whether the labels have changed
    images: NDArray[np.integer]
    labels: NDArray[np.integer]
    correct: NDArray[np.integer]
    ignored: NDArray[np.integer]

    @classmethod
    def of(cls, table: DetectionTable, hashes: NDArray[np.uint64], max_dets: int) -> ImageMatches:
        """`hashes` are those of the table's samples."""
        gt = table.ground_truth
        correct, ignored = _match(table, max_dets)
        positions = np.argsort(np.argsort(hashes, kind="stable")).astype(np.int32)
        order = np.lexsort((table.images, -table.scores, table.labels))
        # Detections after the last correct one of their class cannot change its AP.
        hits, last = np.flatnonzero(correct[order]), np.full(len(gt.classes), -1)
        np.maximum.at(last, table.labels[order[hits]], hits)
        order = order[np.arange(len(order)) <= last[table.labels[order]]]
        return cls(
            np.sort(hashes),
            positions[gt.images[~gt.crowd]],
            gt.labels[~gt.crowd].astype(np.int32),
            gt.boxes[~gt.crowd].round().astype(np.int32),
            positions[table.images[order]],
            table.labels[order].astype(np.int32),
            correct[order],
            ignored[order],
        )

    def encode(self) -> str:
        """A NumPy `.npz` file, in base64."""
        np.savez_compressed(file := io.BytesIO(), **vars(self))
        return base64.b64encode(file.getvalue()).decode()

    @classmethod
    def decode(cls, text: str, classes: int) -> ImageMatches:
        """Raises ValueError unless `text` is the encoded matches of that many classes."""
        try:
            with np.load(io.BytesIO(base64.b64decode(text))) as arrays:
                if sum(one.file_size for one in arrays.zip.infolist()) > _MAX_BYTES:
                    raise ValueError("too large")
                matches = cls(*(np.asarray(arrays[field.name]) for field in fields(cls)))
        except Exception as cause:  # zipfile, zlib and NumPy's header parser raise many kinds
            raise ValueError("not an archive of arrays") from cause
        if not matches._is_consistent(classes):
            raise ValueError("the arrays do not fit one another")
        return matches

    def _is_consistent(self, classes: int) -> bool:
        images, objects, found = self.image_hashes.size, self.object_images.size, self.images.size
        shapes = [(images,), (objects,), (objects,), (objects, 4), *[(found,)] * 4]
        indices = (self.object_images, self.images), (self.object_labels, self.labels)
        return (
            [one.shape for one in vars(self).values()] == shapes
            and all(one.dtype.kind == "i" for one in list(vars(self).values())[1:])
            and images > 0
            and all(
                ((one >= 0) & (one < count)).all()
                for pair, count in zip(indices, (images, classes), strict=True)
                for one in pair
            )
        )

    def resampled_ap(self) -> NDArray[np.float64]:
        """[RESAMPLES, (AP, AP50)]. Equally many images are always resampled in the same way."""
        count, rng = len(self.image_hashes), np.random.default_rng(0)
        step, parts = max(1, _CHUNK_SIZE // count), []
        for start in range(0, RESAMPLES, step):
            draws = rng.multinomial(count, np.full(count, 1 / count), min(step, RESAMPLES - start))
            parts.append(self.ap(draws))
        return np.concatenate(parts)

    def ap(self, draws: NDArray[np.integer]) -> NDArray[np.float64]:
        """AP and AP50 for each row of `draws`, which says how often each image counts."""
        sums, classes = np.zeros((len(draws), len(_IOUS))), np.zeros(len(draws))
        for label in np.unique(self.object_labels):
            objects = draws[:, self.object_images[self.object_labels == label]].sum(axis=1)
            classes += objects > 0
            rows = slice(*np.searchsorted(self.labels, [label, label + 1]))
            step = max(1, _CHUNK_SIZE // max(1, rows.stop - rows.start))
            for part in (slice(start, start + step) for start in range(0, len(draws), step)):
                weights = draws[part][:, self.images[rows]]
                sums[part] += _ap(weights, self.correct[rows], self.ignored[rows], objects[part])
        means = sums / np.maximum(classes, 1)[:, None]
        return np.column_stack([means.mean(axis=1), means[:, 0]])


def _ap(
    weights: NDArray[np.integer],
    correct: NDArray[np.integer],
    ignored: NDArray[np.integer],
    objects: NDArray[np.integer],
) -> NDArray[np.float64]:
    """One class's AP as [resample, IoU threshold], from `weights` as [resample, detection]."""
    ranks, result = weights.cumsum(axis=1), np.zeros((len(weights), len(_IOUS)))
    for column, bit in enumerate(_BITS):
        hits, skipped = np.flatnonzero(correct & bit), np.flatnonzero(ignored & bit)
        found = weights[:, hits].cumsum(axis=1)
        uncounted = np.pad(weights[:, skipped].cumsum(axis=1), ((0, 0), (1, 0)))
        counted = ranks[:, hits] - uncounted[:, np.searchsorted(skipped, hits)]
        precision = np.maximum.accumulate((found / np.maximum(counted, 1))[:, ::-1], axis=1)
        reached = np.searchsorted(_RECALLS, found / np.maximum(objects, 1)[:, None], side="right")
        result[:, column] = (precision[:, ::-1] * np.diff(reached, prepend=0)).sum(axis=1)
    return result / len(_RECALLS)


def _match(table: DetectionTable, max_dets: int) -> tuple[NDArray[np.int16], NDArray[np.int16]]:
    """The thresholds at which COCO counts each detection as correct, and ignores it, as bits."""
    gt = table.ground_truth
    correct, ignored = np.zeros((2, len(table.scores)), np.int16)
    order = np.lexsort((-table.scores, table.labels, table.images))
    groups = (table.images * len(gt.classes) + table.labels)[order]
    is_kept = np.arange(len(order)) - np.searchsorted(groups, groups) < max_dets
    dropped, order = order[~is_kept], order[is_kept]
    for rows, gt_rows in table.by_image(order):
        # In reverse, since COCO gives a detection the last of the objects that fit equally well.
        objects = np.arange(gt_rows.start, gt_rows.stop)[::-1]
        correct[rows], ignored[rows] = _match_image(table, rows, gt, objects)
    ignored[dropped] = ignored[to_xywh(table.boxes)[:, 2:].prod(axis=1) < 0] = _BITS.sum()
    return correct, ignored


def _match_image(
    table: DetectionTable, rows: NDArray[np.intp], gt: GroundTruth, objects: NDArray[np.intp]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    crowd = gt.crowd[objects]
    ious = table.ious(rows, objects)
    ious *= table.labels[rows, None] == gt.labels[objects]
    on_crowd = (ious * crowd).max(axis=1, keepdims=True) >= _IOUS
    ious *= ~crowd
    correct, is_free = np.zeros_like(on_crowd), np.ones((len(_IOUS), len(objects)), bool)
    for row in np.flatnonzero(ious.max(axis=1) >= _IOUS[0]).tolist():
        available = ious[row] * is_free
        correct[row] = is_hit = available.max(axis=1) >= _IOUS
        is_free[is_hit, available.argmax(axis=1)[is_hit]] = False
    return correct @ _BITS, (on_crowd & ~correct) @ _BITS
