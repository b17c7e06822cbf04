"""Labelling and sampling the anchors and proposals that an R-CNN trains on.

IoUs are computed on the device. Sampling runs on the host, with NumPy's global generator.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import paddle
from numpy.typing import NDArray
from paddle import Tensor

from ppdet_lite.batches import Targets
from ppdet_lite.config import Count, Fraction, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.boxes import iou, split_edges
from ppdet_lite.modeling.rois import RoIs

_MAX_PAIRS = 1 << 22  # IoUs computed at once, so that crowded images fit in memory


class Samples(NamedTuple):
    """Sampled boxes, concatenated over images. Each image has at least one, possibly invalid."""

    indices: NDArray[np.int64]  # into the image's candidate boxes
    images: NDArray[np.int64]
    gt_index: NDArray[np.int64]  # a positive's matched object, within its image
    positive: NDArray[np.bool_]
    valid: NDArray[np.bool_]  # false for a sample that the loss ignores

    def select(self, keep: NDArray[Any]) -> Samples:
        return Samples(*(column[keep] for column in self))

    def gather_gt(self, column: Tensor) -> Tensor:
        """Each sample's entry in a column [B, N, ...] of the targets."""
        return paddle.gather_nd(column, paddle.to_tensor(np.stack([self.images, self.gt_index], 1)))

    def to_rois(self, boxes: Tensor, batch_size: int) -> RoIs:
        counts = np.bincount(self.images, minlength=batch_size).astype(np.int32)
        return RoIs(boxes, paddle.to_tensor(counts))


def _match(boxes: Tensor, gt_boxes: Tensor, rows: NDArray[np.int64]) -> tuple[NDArray[Any], ...]:
    """Match `boxes` [M, 4] to the given `rows` of `gt_boxes`.

    Returns each box's highest IoU, the object with that IoU, and whether it is an object's best.
    """
    count = boxes.shape[0]
    max_iou, gt_index = np.zeros(count, np.float32), np.zeros(count, np.int64)
    is_best_for_gt = np.zeros(count, bool)
    edges, step = split_edges(boxes), max(_MAX_PAIRS // count, 1)
    for start in range(0, len(rows), step):
        chunk = rows[start : start + step]
        chunk_boxes = paddle.gather(gt_boxes, paddle.to_tensor(chunk)).unsqueeze(1)
        ious = iou(split_edges(chunk_boxes), edges)
        chunk_max = ious.max(axis=0).numpy()
        np.copyto(gt_index, chunk[ious.argmax(axis=0).numpy()], where=chunk_max > max_iou)
        np.fmax(max_iou, chunk_max, out=max_iou)
        gt_max = ious.max(axis=1, keepdim=True).clip(min=1e-12)
        is_best_for_gt[(ious >= gt_max).any(axis=0).numpy()] = True
    return max_iou, gt_index, is_best_for_gt


def _split_crowds(targets: Targets) -> list[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """For each image, the indices of its regular objects and of its crowds."""
    flags = [row[:count] for row, count in zip(targets.crowd.numpy(), targets.counts, strict=True)]
    return [(np.flatnonzero(~crowd), np.flatnonzero(crowd)) for crowd in flags]


@dataclass(frozen=True)
class _Sampler:
    """A box whose IoU with a crowd is above a positive `ignore_thresh` is ignored."""

    batch_size_per_im: Count
    fg_fraction: Fraction
    ignore_thresh: float = -1.0
    use_random: bool = True

    def sample(
        self,
        candidates: Sequence[Tensor],
        targets: Targets,
        positive_iou: float,
        negative_iou: float,
        *,
        allow_low_quality_matches: bool = False,
        keep_all: bool = False,
    ) -> Samples:
        """`candidates` holds each image's boxes, at least one per image."""
        parts = []
        for image, (regular, crowds) in enumerate(_split_crowds(targets)):
            boxes, gt_boxes = candidates[image], targets.boxes[image]
            max_iou, gt_index, is_best_for_gt = _match(boxes, gt_boxes, regular)
            positive = (max_iou >= positive_iou) & (max_iou > 0)
            positive |= is_best_for_gt & allow_low_quality_matches
            valid = positive | (max_iou < negative_iou)
            if self.ignore_thresh > 0:
                valid &= _match(boxes, gt_boxes, crowds)[0] <= self.ignore_thresh
            positive &= valid
            indices = np.arange(len(valid)) if keep_all else self._select(positive, valid)
            images = np.full(len(indices), image)
            parts.append((indices, images, gt_index[indices], positive[indices], valid[indices]))
        return Samples(*map(np.concatenate, zip(*parts, strict=True)))

    def _select(self, positive: NDArray[np.bool_], valid: NDArray[np.bool_]) -> NDArray[np.int64]:
        positives = self._subsample(positive, int(self.batch_size_per_im * self.fg_fraction))
        negatives = self._subsample(valid & ~positive, self.batch_size_per_im - len(positives))
        indices = np.concatenate([positives, negatives])
        return indices if len(indices) else np.zeros(1, np.int64)

    def _subsample(self, mask: NDArray[np.bool_], limit: int) -> NDArray[np.int64]:
        indices = np.flatnonzero(mask)
        if not self.use_random or len(indices) <= limit:
            return indices[:limit]
        # np.random.choice would shuffle all the anchors, about 200,000.
        rng = np.random.default_rng(np.random.randint(1 << 31))
        return rng.choice(indices, limit, replace=False)


def _check_order(settings: object, lower: str, upper: str) -> None:
    if getattr(settings, lower) > getattr(settings, upper):
        raise ConfigError(f"{lower} must not be above {upper}. Change one of the two.", key=lower)


@dataclass(frozen=True)
class RPNTargetAssign(_Sampler):
    """Samples anchors. Each object's best anchors are positive, however low their IoU."""

    batch_size_per_im: Count = 256
    fg_fraction: Fraction = 0.5
    positive_overlap: Fraction = 0.7
    negative_overlap: Fraction = 0.3

    def __post_init__(self) -> None:
        _check_order(self, "negative_overlap", "positive_overlap")

    def __call__(self, anchors: Tensor, targets: Targets) -> Samples:
        candidates = [anchors] * len(targets.counts)
        positive, negative = self.positive_overlap, self.negative_overlap
        return self.sample(candidates, targets, positive, negative, allow_low_quality_matches=True)


@register
@dataclass(frozen=True)
class BBoxAssigner(_Sampler):
    """Samples proposals. Later cascade stages keep all, and label them by `cascade_iou`."""

    batch_size_per_im: Count = 512
    fg_fraction: Fraction = 0.25
    fg_thresh: Fraction = 0.5
    bg_thresh: Fraction = 0.5
    cascade_iou: Sequence[Fraction] = (0.5, 0.6, 0.7)

    def __post_init__(self) -> None:
        _check_order(self, "bg_thresh", "fg_thresh")

    def __call__(
        self, proposals: RoIs, targets: Targets, stage: int = 0, *, add_gt: bool = True
    ) -> tuple[RoIs, Samples]:
        """With `add_gt`, the ground-truth boxes are candidates too."""
        positive = self.cascade_iou[stage] if stage else self.fg_thresh
        negative = self.cascade_iou[stage] if stage else self.bg_thresh
        candidates = _candidate_boxes(proposals, targets, add_gt)
        on_device = [paddle.to_tensor(boxes) for boxes in candidates]
        samples = self.sample(on_device, targets, positive, negative, keep_all=stage > 0)
        starts = np.cumsum([0, *map(len, candidates)])
        boxes = np.concatenate(candidates)[starts[samples.images] + samples.indices]
        return samples.to_rois(paddle.to_tensor(boxes), len(candidates)), samples


def _candidate_boxes(proposals: RoIs, targets: Targets, add_gt: bool) -> list[NDArray[Any]]:
    """Each image's non-empty boxes. An image with none gets a dummy box that matches nothing."""
    per_image = np.split(proposals.boxes.numpy(), np.cumsum(proposals.counts.numpy())[:-1])
    gt_boxes, candidates = targets.boxes.numpy(), []
    for image, (regular, _) in enumerate(_split_crowds(targets)):
        boxes = per_image[image]
        boxes = np.concatenate([boxes, gt_boxes[image, regular]]) if add_gt else boxes
        boxes = boxes[(boxes[:, 2:] > boxes[:, :2]).all(axis=1)]
        candidates.append(boxes if len(boxes) else np.zeros((1, 4), np.float32))
    return candidates
