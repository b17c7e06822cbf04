"""The head of YOLOv3 (Redmon and Farhadi, 2018) and PP-YOLO, and its box decoder."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import ParamAttr, Tensor, nn
from paddle.nn.initializer import Assign, Normal
from paddle.regularizer import L2Decay

from ppdet_lite.batches import Batch, Candidates, Images, Losses
from ppdet_lite.config import (
    Count,
    Fraction,
    NonNegative,
    NonNegativeInt,
    Positive,
    component,
    register,
)
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.anchor_maps import BOX_FIELDS, AnchorMap
from ppdet_lite.modeling.assigners.best_anchor import assign_level, match_shapes
from ppdet_lite.modeling.boxes import hw_to_xyxy, to_original_pixels
from ppdet_lite.modeling.detector import from_input_shape
from ppdet_lite.modeling.grid import height_and_width
from ppdet_lite.modeling.heads.grid_head import check_level_count
from ppdet_lite.modeling.heads.target_settings import TargetSettings
from ppdet_lite.modeling.layers.init import per_class, prior_bias
from ppdet_lite.modeling.layers.precision import to_float32
from ppdet_lite.modeling.losses.yolov3 import YOLOv3Loss

_COCO_ANCHORS = (
    (10, 13), (16, 30), (33, 23), (30, 61), (62, 45), (59, 119), (116, 90), (156, 198), (373, 326),
)  # fmt: skip


def _output_conv(in_channels: int, anchors: int, classes: int, iou_aware: bool) -> nn.Layer:
    """Initialised to predict the anchor boxes themselves, with an objectness of 0.01."""
    biases = [*[0.0] * BOX_FIELDS, prior_bias(0.01), *[prior_bias(1 / (classes + 1))] * classes]
    ious = anchors if iou_aware else 0
    values = np.array([0.0] * ious + biases * anchors, np.float32)
    bias = ParamAttr(initializer=Assign(values), regularizer=L2Decay(0.0))
    conv = ops.Conv2D(in_channels, len(values), 1, weight_attr=Normal(std=0.01), bias_attr=bias)
    return per_class(conv, groups=anchors, before=BOX_FIELDS + 1, leading=ious)


@register
class YOLOv3Head(nn.Layer):
    """Each list in `anchor_masks` indexes the `anchors` of one level, from coarse to fine.

    An object is assigned to its best anchor, and to those with an IoU above `iou_thresh`.
    With `iou_aware` each box also predicts its IoU, which has the weight `iou_aware_factor` in its
    confidence.
    """

    __shared__ = ("num_classes", "TrainReader")
    __inject__ = ("loss",)
    from_config = from_input_shape(channels="in_channels")

    def __init__(
        self,
        in_channels: Sequence[Count] = (1024, 512, 256),
        anchors: Sequence[tuple[Positive, Positive]] = _COCO_ANCHORS,
        anchor_masks: Sequence[Sequence[NonNegativeInt]] = ((6, 7, 8), (3, 4, 5), (0, 1, 2)),
        num_classes: Count = 80,
        loss: YOLOv3Loss = component("YOLOv3Loss"),
        iou_thresh: Fraction | None = None,
        iou_aware: bool = False,
        TrainReader: Mapping[str, Any] | None = None,
        iou_aware_factor: Fraction = 0.4,
    ) -> None:
        super().__init__()
        check_level_count(anchor_masks, in_channels, "anchor_masks")
        check_level_count(loss.downsample, in_channels, "YOLOv3Loss.downsample")
        if not all(mask and max(mask) < len(anchors) for mask in anchor_masks):
            raise ConfigError(
                f"each of anchor_masks must list anchors from 0 to {len(anchors) - 1}.",
                key="anchor_masks",
            )
        if iou_aware != (loss.iou_aware_loss is not None):
            raise ConfigError(
                "'iou_aware: true' and YOLOv3Loss's 'iou_aware_loss: IouAwareLoss' go together. "
                "Set both, or neither.",
                key="iou_aware",
            )
        self.iou_aware, self.iou_aware_factor = iou_aware, iou_aware_factor
        self.num_classes, self.criterion = num_classes, loss
        self.anchors, self.anchor_masks, self.strides = anchors, anchor_masks, loss.downsample
        self._reader_args = TargetSettings(TrainReader, "Gt2YoloTarget")
        default_thresh = self._reader_args.get("iou_thresh", 1.0)
        self.iou_thresh = default_thresh if iou_thresh is None else iou_thresh
        self.yolo_output = nn.LayerList(
            _output_conv(channels, len(mask), num_classes, iou_aware)
            for channels, mask in zip(in_channels, anchor_masks, strict=True)
        )

    def forward(self, features: Sequence[Tensor]) -> list[AnchorMap]:
        levels = []
        for index, mask in enumerate(self.anchor_masks):
            maps = to_float32(self.yolo_output[index](features[index]))
            size, ious = height_and_width(maps), None
            if self.iou_aware:
                ious, maps = maps[:, : len(mask)].unsqueeze(2), maps[:, len(mask) :]
            logits = maps.reshape([-1, len(mask), self.num_classes + 5, *size])
            anchors = tuple(self.anchors[anchor] for anchor in mask)
            levels.append(
                AnchorMap(logits, anchors, self.strides[index], ious, self.iou_aware_factor)
            )
        return levels

    def loss(self, levels: Sequence[AnchorMap], batch: Batch) -> Losses:
        self._reader_args.check(
            anchors=self.anchors, anchor_masks=self.anchor_masks, downsample_ratios=self.strides
        )
        shapes, terms = match_shapes(batch.targets, self.anchors), []
        for level, mask in zip(levels, self.anchor_masks, strict=True):
            _check_stride(level, batch.images)
            targets = assign_level(shapes, level, mask, self.iou_thresh)
            terms.append(self.criterion(level, targets, batch))
        return Losses({name: paddle.add_n([level[name] for level in terms]) for name in terms[0]})


@paddle.jit.not_to_static
def _check_stride(level: AnchorMap, images: Images) -> None:
    side, cells = images.image.shape[3], level.logits.shape[4]
    if min(side, cells) > 0 and cells != -(-side // level.stride):
        raise ConfigError(
            f"A level of the neck has a stride of {round(side / cells)}, not {level.stride}. "
            "Make YOLOv3Loss.downsample agree with the stages that the backbone returns."
        )


@register
@dataclass(frozen=True)
class YOLOBox:
    """Decodes boxes. A box whose objectness is below `conf_thresh` scores 0 for every class."""

    conf_thresh: Fraction = 0.005
    downsample_ratio: Count = 32
    clip_bbox: bool = True
    scale_x_y: NonNegative = 1.0
    num_classes: Count | None = None  # ignored: the head's is used

    def check_strides(self, strides: Sequence[int]) -> None:
        if list(strides) != [self.downsample_ratio >> level for level in range(len(strides))]:
            raise ConfigError(
                f"YOLOv3Loss.downsample is {list(strides)}, but must start at YOLOBox's "
                f"downsample_ratio, {self.downsample_ratio}, and halve at each level."
            )

    def __call__(self, levels: Sequence[AnchorMap], images: Images) -> Candidates:
        boxes, scores = [], []
        for level in levels:
            _check_stride(level, images)
            boxes.append(paddle.stack(level.edges(self.scale_x_y), axis=2))
            objectness = level.confidence().unsqueeze(1)
            objectness = objectness * (objectness >= self.conf_thresh).astype("float32")
            classes = level.logits[:, :, BOX_FIELDS + 1 :].flatten(3).transpose([0, 2, 1, 3])
            scores.append(F.sigmoid(classes.flatten(2)) * objectness)
        scaled = to_original_pixels(paddle.concat(boxes, axis=1), images.scale_factor)
        if self.clip_bbox:
            last_pixel = hw_to_xyxy(images.im_shape / images.scale_factor - 1).unsqueeze(1)
            scaled = paddle.minimum(F.relu(scaled), last_pixel)
        return Candidates(scaled, paddle.concat(scores, axis=2))
