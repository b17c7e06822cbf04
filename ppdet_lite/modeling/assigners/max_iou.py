"""Assignment by IoU with the anchors, for RetinaNet and SSD. Every anchor gets a label."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import paddle
from paddle import Tensor

from ppdet_lite.batches import Targets
from ppdet_lite.config import Fraction, register
from ppdet_lite.modeling.assigners.parts import OBJECTS_AT_ONCE, in_parts
from ppdet_lite.modeling.assigners.sampling import Samples, check_order, label_boxes
from ppdet_lite.modeling.boxes import area, iou, split_edges
from ppdet_lite.modeling.tensors import arange


@register
@dataclass(frozen=True)
class MaxIoUAssigner:
    """An anchor between the two overlaps is ignored.

    With `allow_low_quality`, each object's best anchors are positive, however low their IoU.
    """

    positive_overlap: Fraction = 0.5
    negative_overlap: Fraction = 0.4
    allow_low_quality: bool = True

    def __post_init__(self) -> None:
        check_order(self, "negative_overlap", "positive_overlap")

    def __call__(self, anchors: Tensor, targets: Targets) -> Samples:
        overlaps = self.positive_overlap, self.negative_overlap
        return label_boxes(anchors, targets, *overlaps, self.allow_low_quality)


def match_priors(priors: Tensor, targets: Targets, threshold: float) -> Samples:
    """SSD's matching: each object takes its best prior, and the others go by `threshold`.

    If several objects have the same best prior, the last takes it.
    """
    samples = label_boxes(priors, targets, threshold, threshold)
    images, size = samples.positive.shape
    edges, boxes = split_edges(priors), targets.boxes.flatten(0, 1)

    def best_priors(part: Tensor) -> Sequence[Tensor]:
        return [iou(part.split(4, axis=1), edges).argmax(axis=1)]

    [best] = in_parts(best_priors, OBJECTS_AT_ONCE * images, boxes)
    objects = arange(len(boxes))
    slots = best + objects // targets.valid.shape[1] * size
    is_used = (targets.valid & ~targets.crowd).reshape([-1, 1]) & (area(boxes.split(4, axis=1)) > 0)
    numbers = (objects + 1).astype("float32").unsqueeze(1) * is_used.astype("float32")
    matched = paddle.geometric.send_u_recv(numbers, objects, slots, "max", out_size=images * size)
    matched = matched.reshape([images, size]).astype("int64") - 1
    is_best = matched >= 0
    gt_index = paddle.where(is_best, matched, samples.gt_index)
    return samples._replace(gt_index=gt_index, positive=samples.positive | is_best)
