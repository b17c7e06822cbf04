"""The loss of YOLOv3: sums over an image, averaged over the batch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import paddle
import paddle.nn.functional as F
from paddle import Tensor

from ppdet_lite.batches import Batch
from ppdet_lite.config import Count, Fraction, NonNegative, register
from ppdet_lite.modeling.anchor_maps import AnchorMap, place_in_cell
from ppdet_lite.modeling.assigners.best_anchor import AnchorTargets
from ppdet_lite.modeling.boxes import area, edges_of, iou

_MOST_SMOOTHING = 1 / 40
_cross_entropy = partial(F.binary_cross_entropy_with_logits, reduction="none")


@register
@dataclass(frozen=True)
class YOLOv3Loss:
    """A box that overlaps an object by more than `ignore_thresh` is not taught to be background.

    `downsample` lists the levels' strides. The two IoU terms are PP-YOLO's, which we lack.
    """

    ignore_thresh: Fraction = 0.7
    label_smooth: bool = False
    downsample: Sequence[Count] = (32, 16, 8)
    scale_x_y: NonNegative = 1.0
    iou_loss: None = None
    iou_aware_loss: None = None
    num_classes: Count | None = None  # the head's counts

    def __call__(self, level: AnchorMap, wanted: AnchorTargets, batch: Batch) -> dict[str, Tensor]:
        count, _, height, width = batch.images.image.shape
        picked = _at_cells(level.logits, wanted.cells)
        place, log_size, objectness, classes = paddle.split(picked, [2, 2, 1, -1], axis=3)
        wanted_place, wanted_log_size = paddle.split(wanted.boxes, 2, axis=3)
        weights = wanted.weights.unsqueeze(3)
        coverage = area(edges_of(batch.targets.boxes)) / (height * width)
        box_weights = weights * (2 - coverage).unsqueeze([1, 3])  # small boxes count more
        found = _cross_entropy(objectness, paddle.ones_like(objectness)) * weights
        sums = {
            "loss_xy": (self._place_errors(place, wanted_place) * box_weights).sum(),
            "loss_wh": ((log_size - wanted_log_size).abs() * box_weights).sum(),
            "loss_obj": found.sum() + self._background_loss(level, wanted, batch.targets.boxes),
            "loss_cls": (_cross_entropy(classes, self._smoothed(wanted.classes)) * weights).sum(),
        }
        return {name: total / count for name, total in sums.items()}

    def _place_errors(self, logits: Tensor, wanted: Tensor) -> Tensor:
        if self.scale_x_y == 1:
            return _cross_entropy(logits, wanted)
        return (place_in_cell(logits, self.scale_x_y) - wanted).abs()

    def _smoothed(self, classes: Tensor) -> Tensor:
        doubt = min(1 / classes.shape[3], _MOST_SMOOTHING) if self.label_smooth else 0.0
        return classes * (1 - 2 * doubt) + doubt

    def _background_loss(self, level: AnchorMap, wanted: AnchorTargets, boxes: Tensor) -> Tensor:
        logits = level.objectness()
        with paddle.no_grad():
            shape = [*boxes.shape[:2], logits.shape[1]]
            predicted = [edge.unsqueeze(1).expand(shape) for edge in level.edges(self.scale_x_y)]
            overlaps = iou(predicted, paddle.split(boxes, 4, axis=2)).max(axis=1)
            is_background = (overlaps <= self.ignore_thresh) & (_taken(level, wanted) == 0)
        losses = _cross_entropy(logits, paddle.zeros_like(logits))
        return (losses * is_background.astype("float32")).sum()


def _at_cells(logits: Tensor, cells: Tensor) -> Tensor:
    """[B, A, N, fields] of `logits` [B, A, fields, H, W], without moving all of those."""
    count, anchors, fields, height, width = logits.shape
    index = cells.unsqueeze(3) + paddle.arange(fields) * (height * width)
    rows = logits.reshape([count * anchors, -1])
    return paddle.index_sample(rows, index.reshape([count * anchors, -1])).reshape(index.shape)


def _taken(level: AnchorMap, wanted: AnchorTargets) -> Tensor:
    """[B, A * H * W]: above 0 for the anchors that have an object."""
    count, anchors, _, height, width = level.logits.shape
    starts = paddle.arange(count * anchors).reshape([count, anchors, 1]) * (height * width)
    nothing = paddle.zeros([count * anchors * height * width])
    places = (wanted.cells + starts).flatten()
    taken = paddle.scatter(nothing, places, wanted.weights.flatten(), overwrite=False)
    return taken.reshape([count, -1])
