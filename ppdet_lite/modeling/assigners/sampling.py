"""Labelling and sampling the anchors and proposals that an R-CNN trains on.

It runs on the device, with Paddle's random generator. No shape depends on a tensor's values, so
the host never waits.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import paddle
from paddle import Tensor

from ppdet_lite.batches import Targets
from ppdet_lite.config import Count, Fraction, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.boxes import iou, split_edges
from ppdet_lite.modeling.layers.precision import full_precision
from ppdet_lite.modeling.rois import has_area, replace_empty
from ppdet_lite.modeling.tensors import topk

_MAX_PAIRS = 1 << 22  # IoUs computed at once, so that crowded images fit in memory


class Samples(NamedTuple):
    """Labelled boxes, padded to the same number in each image. Padding has an empty box."""

    boxes: Tensor  # [B, M, 4]
    indices: Tensor  # [B, M]: into the candidate boxes, flattened over the images
    gt_index: Tensor  # [B, M]: a positive's object in the targets, flattened over the images
    positive: Tensor  # [B, M]
    valid: Tensor  # [B, M]: false for padding, and for a box that the loss ignores

    def select(self, rows: Tensor) -> Samples:
        """Those at `rows`, which count through all images. The result has the shape of `rows`."""
        return Samples(*(gather_rows(column, rows) for column in self))

    def gather_gt(self, column: Tensor) -> Tensor:
        """Each sample's entry in a column [B, N, ...] of the targets."""
        return gather_rows(column, self.gt_index)


def gather_rows(values: Tensor, rows: Tensor) -> Tensor:
    """The entries of `values` [B, M, ...] at `rows`, which are indices into B * M."""
    return paddle.gather_nd(values.flatten(0, 1), rows.unsqueeze(-1))


class _Matches(NamedTuple):
    """Each is [B, M], with an entry for each box."""

    max_iou: Tensor
    gt_index: Tensor  # the object with that IoU, within its image
    is_best_for_gt: Tensor


def _match(boxes: Tensor, targets: Targets, is_used: Tensor) -> _Matches:
    """Match `boxes` [B, M, 4], or [M, 4] for all images, to the objects that `is_used` marks."""
    gt_boxes = targets.boxes * is_used.astype("float32").unsqueeze(2)
    # Crowded images go one at a time, so that the others are not padded to as many objects.
    step = max(_MAX_PAIRS // (boxes.shape[-2] * gt_boxes.shape[1]), 1)
    parts = []
    for start in range(0, len(targets.counts), step):
        images = slice(start, start + step)
        own_boxes = boxes if boxes.ndim == 2 else boxes[images]
        parts.append(_match_images(own_boxes, gt_boxes[images, : max(*targets.counts[images], 1)]))
    return _Matches(*map(paddle.concat, zip(*parts, strict=True))) if len(parts) > 1 else parts[0]


def _match_images(boxes: Tensor, gt_boxes: Tensor) -> _Matches:
    batch_size, count = gt_boxes.shape[0], boxes.shape[-2]
    step = max(_MAX_PAIRS // (batch_size * count), 1)
    # A CPU broadcasts faster in two dimensions than in three.
    edges = split_edges(boxes if boxes.ndim == 2 else boxes.unsqueeze(1))
    gt_shape = [-1, 1, 4] if boxes.ndim == 2 else [batch_size, -1, 1, 4]

    def match_chunk(start: int) -> _Matches:
        gt_edges = split_edges(gt_boxes[:, start : start + step].reshape(gt_shape))
        ious = iou(gt_edges, edges).reshape([batch_size, -1, count])
        gt_max = ious.max(axis=2, keepdim=True).clip(min=1e-12)
        return _Matches(ious.max(axis=1), ious.argmax(axis=1), (ious >= gt_max).any(axis=1))

    best = match_chunk(0)
    for start in range(step, gt_boxes.shape[1], step):
        chunk = match_chunk(start)
        best = _Matches(
            paddle.maximum(best.max_iou, chunk.max_iou),
            paddle.where(chunk.max_iou > best.max_iou, chunk.gt_index + start, best.gt_index),
            best.is_best_for_gt | chunk.is_best_for_gt,
        )
    return best


def _flat_indices(indices: Tensor, per_image: int) -> Tensor:
    """Turn `indices` [B, M] within each image into indices that count through all images."""
    return indices + paddle.arange(0, indices.shape[0] * per_image, per_image).unsqueeze(1)


def _choose(priorities: Tensor, is_allowed: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each image's `count` allowed boxes of highest priority, and false where it has too few."""
    priorities = paddle.where(is_allowed, priorities, paddle.full_like(priorities, -1))
    values, indices = topk(priorities, min(count, priorities.shape[1]))
    return indices, values >= 0


def label_boxes(
    boxes: Tensor,
    targets: Targets,
    positive_iou: float,
    negative_iou: float,
    allow_low_quality_matches: bool = False,
    ignore_thresh: float = -1.0,
) -> Samples:
    """Label each of `boxes` [B, M, 4], or [M, 4] for all images.

    A box whose IoU with a crowd is above a positive `ignore_thresh` is ignored.
    """
    max_iou, gt_index, is_best_for_gt = _match(boxes, targets, targets.valid & ~targets.crowd)
    positive = (max_iou >= positive_iou) & (max_iou > 0)
    if allow_low_quality_matches:
        positive |= is_best_for_gt
    valid = positive | (max_iou < negative_iou)
    if ignore_thresh > 0:
        valid &= _match(boxes, targets, targets.crowd).max_iou <= ignore_thresh
        positive &= valid
    indices = paddle.arange(valid.shape[0] * valid.shape[1]).reshape(valid.shape)
    gt_index = _flat_indices(gt_index, targets.boxes.shape[1])
    return Samples(boxes.expand([*valid.shape, 4]), indices, gt_index, positive, valid)


@dataclass(frozen=True)
class _Sampler:
    batch_size_per_im: Count
    fg_fraction: Fraction
    ignore_thresh: float = -1.0
    use_random: bool = True

    def _subsample(self, labelled: Samples) -> Samples:
        """Positives up to `fg_fraction`, then negatives up to `batch_size_per_im` in all."""
        batch_size, count = labelled.valid.shape
        if self.use_random:
            priorities = paddle.rand([batch_size, count], "float32")
        else:
            priorities = paddle.arange(count, 0, -1, "float32").expand([batch_size, count])
        is_negative = labelled.valid & ~labelled.positive
        indices, is_chosen = _choose(priorities, is_negative, self.batch_size_per_im)
        if most_positives := int(self.batch_size_per_im * self.fg_fraction):
            positives, is_positive = _choose(priorities, labelled.positive, most_positives)
            room = self.batch_size_per_im - is_positive.sum(axis=1, keepdim=True)
            is_chosen &= paddle.arange(indices.shape[1]) < room
            indices = paddle.concat([positives, indices], axis=1)
            is_chosen = paddle.concat([is_positive, is_chosen], axis=1)
        samples = labelled.select(_flat_indices(indices, count))
        return samples._replace(
            boxes=samples.boxes * is_chosen.astype("float32").unsqueeze(2),
            positive=samples.positive & is_chosen,
            valid=is_chosen,
        )


def check_order(settings: object, lower: str, upper: str) -> None:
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
        check_order(self, "negative_overlap", "positive_overlap")

    def __call__(self, anchors: Tensor, targets: Targets) -> Samples:
        positive, negative = self.positive_overlap, self.negative_overlap
        with full_precision():
            return self._subsample(
                label_boxes(anchors, targets, positive, negative, True, self.ignore_thresh)
            )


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
        check_order(self, "bg_thresh", "fg_thresh")

    def __call__(
        self, proposals: Tensor, targets: Targets, stage: int = 0, *, add_gt: bool = True
    ) -> Samples:
        """Empty `proposals` [B, M, 4] are padding. With `add_gt`, objects are candidates too."""
        positive = self.cascade_iou[stage] if stage else self.fg_thresh
        negative = self.cascade_iou[stage] if stage else self.bg_thresh
        with full_precision():
            boxes = replace_empty(proposals, (0, 0, 0, 0))
            if add_gt:
                is_regular = (targets.valid & ~targets.crowd).astype("float32").unsqueeze(2)
                boxes = paddle.concat([boxes, targets.boxes * is_regular], axis=1)
            labelled = label_boxes(boxes, targets, positive, negative, False, self.ignore_thresh)
            is_real = has_area(boxes).squeeze(2)
            labelled = labelled._replace(
                positive=labelled.positive & is_real, valid=labelled.valid & is_real
            )
            return labelled if stage else self._subsample(labelled)
