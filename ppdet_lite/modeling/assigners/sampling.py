"""Choosing the anchors and regions that an R-CNN learns from: a few of each, by their overlap.

Overlaps are found on the device, and the choice is made on the host with NumPy's global generator.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import paddle
from numpy.typing import NDArray
from paddle import Tensor

from ppdet_lite.batches import Targets
from ppdet_lite.config import Count, Fraction, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.boxes import edges_of, iou
from ppdet_lite.modeling.regions import Regions

_MOST_PAIRS = 1 << 22  # of boxes and objects at once, so that crowded images fit in memory


class Samples(NamedTuple):
    """Chosen boxes, image after image. There is at least one, if only one that does not count."""

    rows: NDArray[np.int64]  # among the boxes that the image offered
    images: NDArray[np.int64]
    objects: NDArray[np.int64]  # the image's object that a positive answers for
    positive: NDArray[np.bool_]
    counted: NDArray[np.bool_]

    def select(self, keep: NDArray[Any]) -> Samples:
        return Samples(*(column[keep] for column in self))

    def of_objects(self, table: Tensor) -> Tensor:
        """Each sample's entry in a table [B, N, ...] of the targets."""
        return paddle.gather_nd(table, paddle.to_tensor(np.stack([self.images, self.objects], 1)))

    def regions(self, boxes: Tensor, batch_size: int) -> Regions:
        counts = np.bincount(self.images, minlength=batch_size).astype(np.int32)
        return Regions(boxes, paddle.to_tensor(counts))


class _Overlaps(NamedTuple):
    best: NDArray[np.float32]  # of each box with any object
    objects: NDArray[np.int64]  # which object that is
    closest: NDArray[np.bool_]  # whether some object has no better box


def _overlaps(boxes: Tensor, objects: Tensor, rows: NDArray[np.int64]) -> _Overlaps:
    """Of boxes [M, 4] with these rows of `objects`."""
    count = boxes.shape[0]
    found = _Overlaps(np.zeros(count, np.float32), np.zeros(count, np.int64), np.zeros(count, bool))
    edges, step = edges_of(boxes), max(_MOST_PAIRS // count, 1)
    for start in range(0, len(rows), step):
        some = rows[start : start + step]
        chosen = paddle.gather(objects, paddle.to_tensor(some)).unsqueeze(1)
        table = iou(edges_of(chosen), edges)
        best = table.max(axis=0).numpy()
        np.copyto(found.objects, some[table.argmax(axis=0).numpy()], where=best > found.best)
        np.fmax(found.best, best, out=found.best)
        peaks = table.max(axis=1, keepdim=True).clip(min=1e-12)
        found.closest[(table >= peaks).any(axis=0).numpy()] = True
    return found


def _ordinary_and_crowds(targets: Targets) -> list[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """The rows of each kind of object, for each image."""
    flags = [row[:count] for row, count in zip(targets.crowd.numpy(), targets.counts, strict=True)]
    return [(np.flatnonzero(~crowd), np.flatnonzero(crowd)) for crowd in flags]


@dataclass(frozen=True)
class _Rule:
    positive_from: float
    negative_below: float
    crowd_above: float  # a box that overlaps a crowd by more is ignored; up to 0: never
    closest_is_positive: bool
    size: int | None  # None keeps every box
    positive_share: float
    at_random: bool

    def __call__(self, offered: Sequence[Tensor], targets: Targets) -> Samples:
        """`offered` holds the boxes of each image, and at least one for each."""
        parts = []
        for image, (ordinary, crowds) in enumerate(_ordinary_and_crowds(targets)):
            boxes, objects = offered[image], targets.boxes[image]
            found = _overlaps(boxes, objects, ordinary)
            positive = (found.best >= self.positive_from) & (found.best > 0)
            positive |= found.closest & self.closest_is_positive
            counted = positive | (found.best < self.negative_below)
            if self.crowd_above > 0:
                counted &= _overlaps(boxes, objects, crowds).best <= self.crowd_above
            positive &= counted
            rows = self._choose(positive, counted)
            images = np.full(len(rows), image)
            parts.append((rows, images, found.objects[rows], positive[rows], counted[rows]))
        return Samples(*map(np.concatenate, zip(*parts, strict=True)))

    def _choose(self, positive: NDArray[np.bool_], counted: NDArray[np.bool_]) -> NDArray[np.int64]:
        if self.size is None:
            return np.arange(len(positive))
        positives = self._some(positive, int(self.size * self.positive_share))
        negatives = self._some(counted & ~positive, self.size - len(positives))
        rows = np.concatenate([positives, negatives])
        return rows if len(rows) else np.zeros(1, np.int64)

    def _some(self, among: NDArray[np.bool_], most: int) -> NDArray[np.int64]:
        rows = np.flatnonzero(among)
        if not self.at_random or len(rows) <= most:
            return rows[:most]
        # The global generator's own choice() would shuffle all of some 200,000 anchors.
        return np.random.default_rng(np.random.randint(1 << 31)).choice(rows, most, replace=False)


def _refuse_crossed(settings: object, lower: str, upper: str) -> None:
    if getattr(settings, lower) > getattr(settings, upper):
        raise ConfigError(f"{lower} must not be above {upper}. Change one of the two.", key=lower)


@dataclass(frozen=True)
class RPNTargetAssign:
    """Chooses anchors. Each object's closest anchors are positive, however far they are."""

    batch_size_per_im: Count = 256
    fg_fraction: Fraction = 0.5
    positive_overlap: Fraction = 0.7
    negative_overlap: Fraction = 0.3
    ignore_thresh: float = -1.0
    use_random: bool = True

    def __post_init__(self) -> None:
        _refuse_crossed(self, "negative_overlap", "positive_overlap")

    def __call__(self, anchors: Tensor, targets: Targets) -> Samples:
        rule = _Rule(
            self.positive_overlap,
            self.negative_overlap,
            self.ignore_thresh,
            closest_is_positive=True,
            size=self.batch_size_per_im,
            positive_share=self.fg_fraction,
            at_random=self.use_random,
        )
        return rule([anchors] * len(targets.counts), targets)


@register
@dataclass(frozen=True)
class BBoxAssigner:
    """Chooses among proposals. A cascade's later stages keep all, and judge by `cascade_iou`."""

    batch_size_per_im: Count = 512
    fg_fraction: Fraction = 0.25
    fg_thresh: Fraction = 0.5
    bg_thresh: Fraction = 0.5
    ignore_thresh: float = -1.0
    use_random: bool = True
    cascade_iou: Sequence[Fraction] = (0.5, 0.6, 0.7)

    def __post_init__(self) -> None:
        _refuse_crossed(self, "bg_thresh", "fg_thresh")

    def __call__(
        self, proposals: Regions, targets: Targets, stage: int = 0, *, add_objects: bool = True
    ) -> tuple[Regions, Samples]:
        """With `add_objects`, the labelled boxes are on offer too."""
        rule = _Rule(
            self.fg_thresh,
            self.bg_thresh,
            self.ignore_thresh,
            closest_is_positive=False,
            size=self.batch_size_per_im,
            positive_share=self.fg_fraction,
            at_random=self.use_random,
        )
        if stage:
            overlap = self.cascade_iou[stage]
            rule = replace(rule, positive_from=overlap, negative_below=overlap, size=None)
        offered = _on_offer(proposals, targets, add_objects)
        samples = rule([paddle.to_tensor(boxes) for boxes in offered], targets)
        starts = np.cumsum([0, *map(len, offered)])
        boxes = np.concatenate(offered)[starts[samples.images] + samples.rows]
        return samples.regions(paddle.to_tensor(boxes), len(offered)), samples


def _on_offer(proposals: Regions, targets: Targets, add_objects: bool) -> list[NDArray[Any]]:
    """Each image's boxes that have an area, or else a speck that matches nothing."""
    images = np.split(proposals.boxes.numpy(), np.cumsum(proposals.counts.numpy())[:-1])
    kinds = _ordinary_and_crowds(targets)
    offered = []
    for own, objects, (ordinary, _) in zip(images, targets.boxes.numpy(), kinds, strict=True):
        boxes = np.concatenate([own, objects[ordinary]]) if add_objects else own
        boxes = boxes[(boxes[:, 2:] > boxes[:, :2]).all(axis=1)]
        offered.append(boxes if len(boxes) else np.zeros((1, 4), np.float32))
    return offered
