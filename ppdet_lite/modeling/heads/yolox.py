"""The decoupled head of YOLOX, with its loss."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Annotated, NamedTuple

import numpy as np
import paddle
from paddle import ParamAttr, Tensor, nn
from paddle.nn.initializer import Assign, Constant
from paddle.regularizer import L2Decay

from ppdet_lite.batches import Batch, Candidates, Images, Losses
from ppdet_lite.config import Between, Count, Epochs, NonNegative, component, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.assigners.matching import Assigner, Assignment
from ppdet_lite.modeling.assigners.sim_ota import SimOTAAssigner
from ppdet_lite.modeling.backbones.csp_darknet import SiLU, spatial_conv
from ppdet_lite.modeling.boxes import split_edges, to_original_pixels
from ppdet_lite.modeling.detector import ShapeSpec, from_input_shape
from ppdet_lite.modeling.grid import Grid, gather_scores, join_levels, join_points, make_grid
from ppdet_lite.modeling.layers.conv_norm import conv_block
from ppdet_lite.modeling.layers.init import per_class, prior_bias
from ppdet_lite.modeling.layers.precision import full_precision
from ppdet_lite.modeling.losses.class_weights import weigh_positives
from ppdet_lite.modeling.losses.classification import cross_entropy_with_logits
from ppdet_lite.modeling.losses.ignored import ignored_classes, objectness_losses, unassigned
from ppdet_lite.modeling.losses.yolov3 import IouLoss
from ppdet_lite.modeling.nms import MultiClassNMS
from ppdet_lite.modeling.ops.scores import aligned_scores
from ppdet_lite.modeling.tensors import arange

_PRIOR = prior_bias(0.01)
_FIRST_LOG_SIDE = math.log(5)  # in strides
_MAX_LOG_SIDE = 10.0  # keeps areas finite


class YOLOXOutputs(NamedTuple):
    """All are float32."""

    class_logits: Tensor  # [B, classes, M]
    objectness: Tensor  # [B, M]: logits
    offsets: Tensor  # [B, M, 4], in strides: the center from the cell's corner, and the log size
    grid: Grid

    @property
    def scores(self) -> Tensor:
        return aligned_scores(self.class_logits, self.objectness.unsqueeze(1))

    def boxes(self) -> Tensor:
        return _decode(self.offsets, self.grid.centers, self.grid.signed_strides)

    def boxes_at(self, points: Tensor) -> Tensor:
        return _decode(paddle.gather(self.offsets.flatten(0, 1), points), *self.grid.at(points))


def _decode(offsets: Tensor, centers: Tensor, signed_strides: Tensor) -> Tensor:
    shift, log_size = paddle.split(offsets, 2, axis=-1)
    shift, half = shift - 0.5, log_size.clip(max=_MAX_LOG_SIDE).exp() * 0.5
    return centers + paddle.concat([half - shift, half + shift], axis=-1) * signed_strides


@dataclass(frozen=True)
class LossWeights:
    cls: NonNegative = 1.0
    obj: NonNegative = 1.0
    iou: NonNegative = 5.0
    l1: NonNegative = 1.0


def _branch(width: int, biases: Sequence[float], depthwise: bool) -> nn.Sequential:
    """It starts by predicting `biases` everywhere."""
    bias = ParamAttr(initializer=Assign(np.array(biases, np.float32)), regularizer=L2Decay(0.0))
    return nn.Sequential(
        *(spatial_conv(width, width, depthwise=depthwise) for _ in range(2)),
        ops.Conv2D(width, len(biases), 1, weight_attr=Constant(0.0), bias_attr=bias),
    )


@register
class YOLOXHead(nn.Layer):
    """From `l1_epoch` on, the total includes an L1 loss on the boxes."""

    __shared__ = ("num_classes", "width_mult", "act")
    __inject__ = ("assigner", "nms")
    from_config = from_input_shape(shapes="levels")

    def __init__(
        self,
        levels: Sequence[ShapeSpec],
        num_classes: Count = 80,
        width_mult: Annotated[float, Between(1 / 64)] = 1.0,
        depthwise: bool = False,
        feat_channels: Count = 256,
        fpn_strides: Sequence[Count] = (8, 16, 32),
        l1_epoch: Epochs = 285,
        act: SiLU = "silu",
        assigner: Assigner = SimOTAAssigner(use_vfl=False),  # noqa: B008
        nms: MultiClassNMS = component("MultiClassNMS"),
        loss_weight: LossWeights = LossWeights(),
    ) -> None:
        super().__init__()
        strides = [level.stride for level in levels]
        if len(strides) != len(fpn_strides) or (all(strides) and strides != list(fpn_strides)):
            raise ConfigError(f"the neck's levels have the strides {strides}.", key="fpn_strides")
        self.num_classes, self.fpn_strides, self.nms = num_classes, fpn_strides, nms
        self.assigner, self.l1_epoch, self.loss_weight = assigner, l1_epoch, loss_weight
        width = max(int(feat_channels * width_mult), 1)
        box_biases = [0, 0, _FIRST_LOG_SIDE, _FIRST_LOG_SIDE, _PRIOR]
        self.stem_conv = nn.LayerList(conv_block(level.channels, width) for level in levels)
        self.conv_cls = nn.LayerList(
            _branch(width, [_PRIOR] * num_classes, depthwise) for _ in levels
        )
        self.conv_reg = nn.LayerList(_branch(width, box_biases, depthwise) for _ in levels)
        for branch in self.conv_cls:
            per_class(list(branch.children())[-1])

    def forward(self, features: Sequence[Tensor]) -> YOLOXOutputs:
        stems = [conv(features[level]) for level, conv in enumerate(self.stem_conv)]
        classes = [conv(stems[level]) for level, conv in enumerate(self.conv_cls)]
        boxes = [conv(stems[level]) for level, conv in enumerate(self.conv_reg)]
        with full_precision():
            offsets, objectness = paddle.split(join_points(boxes), [4, 1], axis=2)
            grid = make_grid(features, self.fpn_strides, 0.5, 1.0)
            return YOLOXOutputs(join_levels(classes), objectness.squeeze(2), offsets, grid)

    def candidates(self, outputs: YOLOXOutputs, images: Images) -> Candidates:
        return Candidates(to_original_pixels(outputs.boxes(), images.scale_factor), outputs.scores)

    def loss(self, outputs: YOLOXOutputs, batch: Batch) -> Losses:
        assignment = self.assigner(outputs, batch.targets)
        points = assignment.points
        positive = weigh_positives(assignment.valid, assignment.labels, batch)
        boxes, iou_loss = outputs.boxes_at(points), IouLoss(loss_weight=1.0)
        classes = arange(self.num_classes)
        class_logits = gather_scores(outputs.class_logits, points.unsqueeze(1), classes)
        is_label = (assignment.labels.unsqueeze(1) == classes).astype("float32")
        qualities = iou_loss.overlap(boxes, assignment.boxes).detach().unsqueeze(1) * is_label
        errors = ((boxes - assignment.boxes) / outputs.grid.at(points)[1]).abs()
        class_losses = cross_entropy_with_logits(class_logits, qualities).sum(axis=1)
        sums = {
            "loss_cls": (class_losses * positive).sum(),
            "loss_obj": _objectness_loss(outputs, assignment, batch),
            "loss_iou": (iou_loss(boxes, assignment.boxes) * positive).sum(),
            "loss_l1": (errors.sum(axis=1) * positive).sum(),
        }
        weights = {f"loss_{name}": value for name, value in asdict(self.loss_weight).items()}
        weights["loss_l1"] *= batch.epoch >= self.l1_epoch
        count = positive.sum().clip(min=1.0)
        return Losses({name: total / count for name, total in sums.items()}, weights)


def _objectness_loss(outputs: YOLOXOutputs, assignment: Assignment, batch: Batch) -> Tensor:
    logits = outputs.objectness
    is_background = unassigned(logits.shape, assignment.points, assignment.valid)
    losses = cross_entropy_with_logits(logits, 1 - is_background)
    if batch.targets.ignored is None:
        return losses.sum()
    is_ignored = ignored_classes(batch.targets.ignored, split_edges(outputs.grid.centers))
    is_ignored *= is_background.unsqueeze(2)
    class_logits = outputs.class_logits.transpose([0, 2, 1])
    of_positives = losses.flatten().gather(assignment.points) * assignment.valid
    added = weigh_positives(of_positives, assignment.labels, batch) - of_positives
    return objectness_losses(losses, logits, class_logits, is_ignored).sum() + added.sum()
