"""The losses of YOLOv3 and PP-YOLO, summed within an image and averaged over the batch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import paddle
from paddle import Tensor

from ppdet_lite.batches import Batch, Targets
from ppdet_lite.config import Count, Fraction, NonNegative, register
from ppdet_lite.modeling.anchor_maps import BOX_FIELDS, AnchorMap, decode_offset
from ppdet_lite.modeling.assigners.best_anchor import AnchorTargets
from ppdet_lite.modeling.assigners.parts import max_over_objects
from ppdet_lite.modeling.boxes import Edges, area, cxcywh_to_xyxy, generalized_iou, iou, split_edges
from ppdet_lite.modeling.losses.class_weights import weigh_positives
from ppdet_lite.modeling.losses.classification import cross_entropy_with_logits
from ppdet_lite.modeling.losses.ignored import ignored_classes, objectness_losses
from ppdet_lite.modeling.losses.regression import DIouLoss
from ppdet_lite.modeling.tensors import arange, constant

_MAX_SMOOTHING = 1 / 40
_MAX_LOG_SIZE = 10.0  # keeps the areas of unassigned boxes finite


@dataclass(frozen=True)
class _OverlapLoss:
    """`giou`, `diou` and `ciou` choose the generalised, distance or complete IoU."""

    loss_weight: NonNegative = 1.0
    giou: bool = False
    diou: bool = False
    ciou: bool = False

    def overlap(self, boxes: Tensor, targets: Tensor) -> Tensor:
        if self.giou or not (self.diou or self.ciou):
            return (generalized_iou if self.giou else iou)(split_edges(boxes), split_edges(targets))
        return 1 - DIouLoss(use_complete_iou_loss=not self.diou)(boxes, targets)


@register
@dataclass(frozen=True)
class IouLoss(_OverlapLoss):
    """1 minus the IoU, or minus its square."""

    loss_weight: NonNegative = 2.5
    loss_square: bool = True

    def __call__(self, boxes: Tensor, targets: Tensor) -> Tensor:
        overlap = self.overlap(boxes, targets)
        return (1 - (overlap * overlap if self.loss_square else overlap)) * self.loss_weight


@register
@dataclass(frozen=True)
class IouAwareLoss(_OverlapLoss):
    """The cross entropy between a box's predicted IoU and its true one."""

    def __call__(self, logits: Tensor, boxes: Tensor, targets: Tensor) -> Tensor:
        return (
            cross_entropy_with_logits(logits, self.overlap(boxes, targets).detach())
            * self.loss_weight
        )


@register
@dataclass(frozen=True)
class YOLOv3Loss:
    """The objectness loss ignores unassigned boxes whose IoU is above `ignore_thresh`.

    `downsample` lists the levels' strides.
    """

    __inject__ = ("iou_loss", "iou_aware_loss")

    ignore_thresh: Fraction = 0.7
    label_smooth: bool = False
    downsample: Sequence[Count] = (32, 16, 8)
    scale_x_y: NonNegative = 1.0
    iou_loss: IouLoss | None = None
    iou_aware_loss: IouAwareLoss | None = None
    num_classes: Count | None = None  # ignored: the head's is used

    def __call__(self, level: AnchorMap, targets: AnchorTargets, batch: Batch) -> dict[str, Tensor]:
        batch_size, _, height, width = batch.images.image.shape
        assigned = _gather_cells(level.logits, targets.cells)
        offset, log_size, objectness, classes = paddle.split(assigned, [2, 2, 1, -1], axis=3)
        target_offset, target_log_size = paddle.split(targets.boxes, 2, axis=3)
        object_weights = weigh_positives(targets.weights, batch.targets.labels.unsqueeze(1), batch)
        weights = object_weights.unsqueeze(3)
        relative_area = area(split_edges(batch.targets.boxes)) / (height * width)
        box_weights = weights * (2 - relative_area).unsqueeze([1, 3])  # favours small boxes
        positive_loss = (
            cross_entropy_with_logits(objectness, paddle.ones_like(objectness)) * weights
        )
        background_loss = self._background_loss(level, targets, batch.targets)
        class_loss = (
            cross_entropy_with_logits(classes, self._smooth_labels(targets.classes)) * weights
        )
        sums = {
            "loss_xy": (self._offset_loss(offset, target_offset) * box_weights).sum(),
            "loss_wh": ((log_size - target_log_size).abs() * box_weights).sum(),
            "loss_obj": positive_loss.sum() + background_loss,
            "loss_cls": class_loss.sum(),
        }
        if self.iou_loss or self.iou_aware_loss:
            boxes = _boxes_in_cell(decode_offset(offset, self.scale_x_y), log_size, level)
            pair = boxes, _boxes_in_cell(target_offset, target_log_size, level)
        if self.iou_loss:
            sums["loss_iou"] = (self.iou_loss(*pair) * box_weights.squeeze(3)).sum()
        if self.iou_aware_loss and level.iou_logits is not None:
            ious = _gather_cells(level.iou_logits, targets.cells).squeeze(3)
            sums["loss_iou_aware"] = (self.iou_aware_loss(ious, *pair) * object_weights).sum()
        return {name: total / batch_size for name, total in sums.items()}

    def _offset_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        if self.scale_x_y == 1:
            return cross_entropy_with_logits(logits, targets)
        return (decode_offset(logits, self.scale_x_y) - targets).abs()

    def _smooth_labels(self, classes: Tensor) -> Tensor:
        smoothing = min(1 / classes.shape[3], _MAX_SMOOTHING) if self.label_smooth else 0.0
        return paddle.scale(classes, 1 - 2 * smoothing, smoothing)

    def _background_loss(self, level: AnchorMap, targets: AnchorTargets, labels: Targets) -> Tensor:
        logits = level.objectness()
        with paddle.no_grad():
            edges = level.edges(self.scale_x_y)
            max_iou = _max_iou(edges, labels.boxes)
            is_background = (max_iou <= self.ignore_thresh) & (_anchor_weights(level, targets) == 0)
        losses = cross_entropy_with_logits(logits, paddle.zeros_like(logits))
        if labels.ignored is not None:
            classes = level.logits[:, :, BOX_FIELDS + 1 :].transpose([0, 1, 3, 4, 2]).flatten(1, 3)
            is_ignored = ignored_classes(labels.ignored, edges)
            losses = objectness_losses(losses, logits, classes, is_ignored)
        return (losses * is_background.astype("float32")).sum()


def _boxes_in_cell(offset: Tensor, log_size: Tensor, level: AnchorMap) -> Tensor:
    """[B, A, N, 4], in pixels from the corner of each box's grid cell."""
    size = log_size.clip(max=_MAX_LOG_SIZE).exp() * constant([[one] for one in level.anchors])
    return cxcywh_to_xyxy(paddle.concat([offset * level.stride, size], axis=3))


def _max_iou(predicted: Edges, boxes: Tensor) -> Tensor:
    """[B, M]: each predicted box's highest IoU with the `boxes` [B, N, 4] of its image."""
    rows = [edge.unsqueeze(1) for edge in predicted]

    def ious(part: Tensor) -> Tensor:
        shape = [*part.shape[:2], predicted[0].shape[1]]
        return iou([row.expand(shape) for row in rows], part.split(4, axis=2))

    return max_over_objects(ious, boxes)


def _gather_cells(logits: Tensor, cells: Tensor) -> Tensor:
    """[B, A, N, fields] from `logits` [B, A, fields, H, W], without transposing all of it."""
    batch_size, anchors, fields, height, width = logits.shape
    planes = arange(batch_size * anchors * fields).reshape([batch_size, anchors, 1, fields])
    index = cells.unsqueeze(3) + planes * (height * width)
    # Not `index_sample`, whose gradient is wrong on a GPU.
    return paddle.gather(logits.flatten(), index.flatten()).reshape(index.shape)


def _anchor_weights(level: AnchorMap, targets: AnchorTargets) -> Tensor:
    """[B, A * H * W]: above 0 for the anchors that are assigned an object."""
    images, anchors, _, height, width = level.logits.shape
    zeros = paddle.zeros([images * anchors * height * width])
    weights = paddle.scatter(zeros, targets.slots, targets.weights.flatten(), overwrite=False)
    return weights.reshape([images, -1])
