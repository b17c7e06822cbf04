"""Rank the labels that a model's detections suggest are wrong.

Every measure is relative to its class, since a small model may be unsure of a whole class, and the
labellers may have skipped many objects of another.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.metrics.calibration import Calibration
from ppdet_lite.metrics.matching import BACKGROUND_IOU, distinct
from ppdet_lite.metrics.tables import box_ious
from ppdet_lite.structures import Detections, Objects

Kind = Literal["overlooked", "swapped", "spurious", "badly_placed"]

_SAME_OBJECT = 0.5  # the IoU from which two boxes show one object
_MIN_EVIDENCE = 0.25
_MIN_CAP = 50  # the most detections in any image are the model's cap, if they are this many
_MIN_SPREAD = 0.05  # of a class's IoUs
_BAD_PLACE = 2.5  # the spreads under its class's median IoU at which a box gets half the evidence
_HALVING_RANK = 60  # where a score is halved among those of its kind and class, if they are rare
_COMMON_RATE = 0.05  # such faults per image that halve that rank
_MIN_IMAGES = 50  # fewer do not show that a fault is common


class Suspect(NamedTuple):
    image: int  # its position
    kind: Kind
    score: float
    box: NDArray[np.floating]  # the label's or, for an overlooked object, the detection's
    label: int  # likewise
    row: int | None = None  # among the image's objects
    suggested_label: int | None = None  # None to remove the object
    suggested_box: NDArray[np.floating] | None = None  # None to keep its box


class _Image(NamedTuple):
    objects: Objects
    found: Detections  # one for each object that the model sees
    support: NDArray[np.float64]  # for each object, the best score of its class in its place
    best_ious: NDArray[np.float64]  # for each detection, with an object of its class
    cut_off: float  # the lowest score, if the model's cap has dropped lower ones; else 0


def find_suspects(
    objects: Sequence[Objects],
    detections: Sequence[Detections],
    is_checked: NDArray[np.bool_],
    is_seen: NDArray[np.bool_],
) -> list[Suspect]:
    """The suspects of all images, worst first, with scores from 0 to 1.

    `is_checked` marks the classes that the model knows. `is_seen` marks its training images, of
    which it is surer, so they are calibrated apart.
    """
    cap, suspects = max(map(len, detections), default=0), list[Suspect]()
    for part in (np.flatnonzero(is_seen), np.flatnonzero(~is_seen)):
        images = {n: _compare(objects[n], detections[n], cap) for n in part.tolist()}
        if images:
            usual = _ClassStatistics(list(images.values()), len(is_checked))
            for index, image in images.items():
                suspects += _suspects(index, image, usual)
    suspects = [one for one in suspects if one.score >= _MIN_EVIDENCE and is_checked[one.label]]
    return sorted(_interleaved(suspects, len(objects)), key=lambda one: -one.score)


def _compare(objects: Objects, found: Detections, cap: int) -> _Image:
    """Keep what the labels can judge: nothing in a crowd or an ignore region."""
    is_box = (found.boxes[:, 2:] - found.boxes[:, :2] >= 1).all(axis=1)
    cut_off = float(found.scores.min()) if len(found) == cap >= _MIN_CAP else 0.0
    found = found.select(is_box & np.isfinite(found.scores))
    ious = box_ious(found.boxes, objects.boxes) * (found.labels[:, None] == objects.labels)
    support = (found.scores[:, None] * (ious >= _SAME_OBJECT)).max(axis=0, initial=0)
    regions = [objects.boxes[objects.crowd], *([objects.ignored.boxes] if objects.ignored else [])]
    in_region = box_ious(found.boxes, np.concatenate(regions), inside=True)
    rows = distinct(found.boxes, found.scores)
    best = ious[rows][:, ~objects.crowd].max(axis=1, initial=0)
    keep = (in_region[rows].max(axis=1, initial=0) < _SAME_OBJECT) | (best >= _SAME_OBJECT)
    return _Image(objects, found.select(rows[keep]), support, best[keep], cut_off)


class _ClassStatistics:
    """How the model and the labels usually agree, class by class."""

    def __init__(self, images: Sequence[_Image], classes: int) -> None:
        scores = np.concatenate([one.found.scores for one in images])
        labels = np.concatenate([one.found.labels for one in images])
        ious = np.concatenate([one.best_ious for one in images])
        is_labelled = ious >= _SAME_OBJECT
        self.confidence = Calibration(scores, labels, is_labelled, classes)
        supports = np.concatenate([one.support[~one.objects.crowd] for one in images])
        object_labels = np.concatenate([one.objects.labels[~one.objects.crowd] for one in images])
        self._supports = [np.sort(supports[object_labels == label]) for label in range(classes)]
        self._ious = [
            np.percentile(np.append(ious[is_labelled & (labels == label)], [0.7, 0.9]), [16, 50])
            for label in range(classes)
        ]

    def misplacement(self, iou: float, label: int) -> float:
        """From 0 to 1, as the IoU falls below those that are usual for the class."""
        low, median = self._ious[label]
        excess = (max(median - iou, 0) / max(median - low, _MIN_SPREAD) / _BAD_PLACE) ** 4
        return float(excess / (1 + excess) * min(1, (1 - iou) / (1 - _SAME_OBJECT)))

    def lack_of_support(self, support: float, cut_off: float, label: int) -> float:
        """From 0 to 1. It stays low in a class of which the model misses many objects."""
        supports = self._supports[label]
        if max(support, cut_off) >= (typical := supports[len(supports) * 3 // 4]):
            return 0.0
        better = 1 - np.searchsorted(supports, support, side="right") / len(supports)
        return float(better**3 * (1 - support / typical) ** 2 * (1 - (cut_off / typical) ** 2))


def _suspects(index: int, image: _Image, usual: _ClassStatistics) -> Iterator[Suspect]:
    """At most one for each object and each detection. Its `score` is the evidence."""
    objects, found = image.objects, image.found
    confidence = usual.confidence(found.scores, found.labels)
    own_confidence = usual.confidence(image.support, objects.labels)
    ious = box_ious(found.boxes, objects.boxes) * ~objects.crowd
    same_class = found.labels[:, None] == objects.labels
    can_pair = ious >= np.where(same_class, BACKGROUND_IOU, _SAME_OBJECT)
    partners = _pair(ious**1.5 * confidence[:, None] * can_pair)

    for row in np.flatnonzero(~objects.crowd).tolist():
        label, lack = int(objects.labels[row]), 0.0
        if not objects.difficult[row]:
            lack = usual.lack_of_support(image.support[row], image.cut_off, label)
        suspect = Suspect(index, "spurious", lack, objects.boxes[row], label, row)
        if (partner := partners.get(row)) is not None:
            other = int(found.labels[partner])
            if other == label:
                evidence = confidence[partner] * usual.misplacement(ious[partner, row], label)
                fix = suspect._replace(kind="badly_placed", suggested_box=found.boxes[partner])
            else:
                evidence = confidence[partner] * (1 - own_confidence[row])
                fix = suspect._replace(kind="swapped")
            if evidence >= _MIN_EVIDENCE:
                suspect = fix._replace(suggested_label=other)
            suspect = suspect._replace(score=1 - (1 - evidence) * (1 - lack))
        yield suspect

    inside = box_ious(found.boxes, objects.boxes, inside=True) * same_class
    covered = np.maximum(ious, inside**2).max(axis=1, initial=0)
    for row in sorted(set(range(len(found))) - set(partners.values())):
        if ious[row].max(initial=0) < _SAME_OBJECT:
            box, label = found.boxes[row], int(found.labels[row])
            evidence = confidence[row] * (1 - covered[row] ** 2)
            yield Suspect(index, "overlooked", evidence, box, label, None, label, box)


def _pair(fits: NDArray[np.float64]) -> dict[int, int]:
    """The detection of each object, best fit first. `fits` is [detections, objects]."""
    pairs, partners, taken = np.argwhere(fits), dict[int, int](), set[int]()
    for detection, row in pairs[np.argsort(-fits[fits != 0], kind="stable")].tolist():
        if row not in partners and detection not in taken:
            partners[row] = detection
            taken.add(detection)
    return partners


def _interleaved(suspects: Sequence[Suspect], images: int) -> Iterator[Suspect]:
    """Lower the later scores of each kind and class, and the faster the commoner it is.

    A fault that most images have is a habit of the labellers, and must not hide the rare ones.
    """
    groups = defaultdict(list)
    for one in sorted(suspects, key=lambda one: -one.score):
        groups[one.kind, one.label].append(one)
    for group in groups.values():
        rate = sum(one.score for one in group) / max(images, _MIN_IMAGES)
        halving_rank = _HALVING_RANK / (1 + rate / _COMMON_RATE)
        for rank, one in enumerate(group):
            yield one._replace(score=float(one.score / (1 + rank / halving_rank)))
