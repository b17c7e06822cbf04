"""The head of PP-YOLOE-R (Wang et al., 2022), which predicts rotated boxes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any, NamedTuple

import paddle
import paddle.nn.functional as F
from paddle import ParamAttr, Tensor, nn

from ppdet_lite.batches import Batch, Images, Losses
from ppdet_lite.columns import CORNERS
from ppdet_lite.config import Count, component, register
from ppdet_lite.modeling import ops, rotated_boxes
from ppdet_lite.modeling.assigners.matching import gather_matched
from ppdet_lite.modeling.assigners.rotated import RotatedTaskAlignedAssigner
from ppdet_lite.modeling.boxes import split_edges
from ppdet_lite.modeling.grid import Grid, gather_scores, join_levels, join_points, make_grid
from ppdet_lite.modeling.heads.ppyoloe import EfficientHead, LossWeights
from ppdet_lite.modeling.layers.init import per_class, predictor, prior_bias
from ppdet_lite.modeling.layers.precision import full_precision, to_float32
from ppdet_lite.modeling.losses.class_weights import weigh_positives
from ppdet_lite.modeling.losses.regression import DistributionFocalLoss
from ppdet_lite.modeling.nms import padded_indices
from ppdet_lite.modeling.rotated_boxes import Rotated
from ppdet_lite.tasks.rotated import RotatedDetection

_LOSS_WEIGHTS: LossWeights = MappingProxyType({"class": 1.0, "iou": 2.5, "dfl": 0.05})
_FIRST_BIN_BIAS = 10.0  # the others have 1, so that boxes start upright
# In strides. Boxes of one stride, as PaddleDetection starts with, match an object best on a level
# that has only one or two anchor points in it, so that few points learn.
_FIRST_SIDE = 4.0


class RotatedOutputs(NamedTuple):
    """In float32. Each angle is a distribution over bins that span a quarter turn."""

    scores: Tensor  # [B, classes, M]: probabilities
    rotated_boxes: Tensor  # [B, M, 5]
    angle_logits: Tensor  # [B, M, bins]
    grid: Grid

    def boxes(self) -> Tensor:
        return rotated_boxes.enclosing_boxes(split_edges(self.rotated_boxes))

    def boxes_at(self, points: Tensor) -> Tensor:
        return rotated_boxes.enclosing_boxes(self.rotated_boxes_at(points))

    def rotated_boxes_at(self, points: Tensor) -> Rotated:
        return split_edges(paddle.gather(self.rotated_boxes.flatten(0, 1), points))


@register
class PPYOLOERHead(EfficientHead):
    """Predicts a class, a box and an angle at each anchor point.

    Only Paddle's runtime has an NMS for rotated boxes. So the graph applies just the score
    threshold and `nms_top_k`, and the task does the suppression.
    """

    default_weights = _LOSS_WEIGHTS

    def __init__(
        self,
        num_classes: Count = 15,
        angle_max: Count = 90,
        assigner: RotatedTaskAlignedAssigner = component("RotatedTaskAlignedAssigner"),
        loss_weight: LossWeights = _LOSS_WEIGHTS,
        **inherited: Any,
    ) -> None:
        super().__init__(
            num_classes=num_classes, assigner=assigner, loss_weight=loss_weight, **inherited
        )
        nms, self.angle_max = self.nms, angle_max
        self.nms = replace(nms, nms_threshold=1.0, keep_top_k=-1, normalized=True, nms_eta=1.0)
        self.task = RotatedDetection(nms.nms_threshold, nms.keep_top_k, nms.nms_eta)
        self.stem_cls, self.stem_reg, self.stem_angle = (self.make_stems() for _ in range(3))
        self.pred_cls = nn.LayerList(
            per_class(predictor(width, num_classes, 3, bias=prior_bias(0.01)))
            for width in self.widths
        )
        self.pred_reg = nn.LayerList(predictor(width, 4, 3) for width in self.widths)
        self.pred_angle = nn.LayerList(
            predictor(width, angle_max + 1, 3, std=0) for width in self.widths
        )
        for box, angle in zip(self.pred_reg, self.pred_angle, strict=True):
            box.bias.set_value(paddle.to_tensor([0.0, 0.0, _FIRST_SIDE - 1, _FIRST_SIDE - 1]))
            angle.bias.set_value(paddle.to_tensor([_FIRST_BIN_BIAS] + [1.0] * angle_max))
        self.angle_proj_conv = nn.Layer()  # weights files hold the bins' angles as a 1x1 kernel
        angles = paddle.linspace(0, math.pi / 2, angle_max + 1).reshape([1, -1, 1, 1])
        self.angle_proj_conv.weight = self.create_parameter(
            angles.shape, ParamAttr(trainable=False)
        )
        self.angle_proj_conv.weight.set_value(angles)

    def forward(self, features: Sequence[Tensor]) -> RotatedOutputs:
        class_maps, box_maps, angle_maps = [], [], []
        for level, x in enumerate(features):
            means = ops.channel_means(x)
            class_maps.append(self.pred_cls[level](self.stem_cls[level](x, means) + x))
            box_maps.append(self.pred_reg[level](self.stem_reg[level](x, means)))
            angle_maps.append(self.pred_angle[level](self.stem_angle[level](x, means)))
        with full_precision():
            grid = make_grid(features, self.strides, self.point_offset, 1.0)
            offsets, sides = paddle.split(join_points(box_maps), 2, axis=2)
            strides, angle_logits = grid.signed_strides[:, 2:], join_points(angle_maps)
            bin_angles = to_float32(self.angle_proj_conv.weight.reshape([-1, 1]))
            boxes = [
                offsets * strides + grid.centers[:, :2],
                (F.relu(sides) + paddle.exp(sides - F.relu(sides))) * strides,  # ELU + 1
                paddle.matmul(F.softmax(angle_logits), bin_angles),
            ]
            scores = F.sigmoid(join_levels(class_maps))
            return RotatedOutputs(scores, paddle.concat(boxes, axis=2), angle_logits, grid)

    def loss(self, outputs: RotatedOutputs, batch: Batch) -> Losses:
        assignment = self.assign(outputs, batch)
        points, labels = assignment.points, assignment.labels
        box_weights = weigh_positives(assignment.quality, labels, batch)
        angle_weights = weigh_positives(assignment.valid, labels, batch)
        assigned = gather_scores(outputs.scores, points, labels)
        class_loss = self.class_loss(outputs, assigned, assignment, batch)
        targets = split_edges(gather_matched(batch.targets.extra[CORNERS], assignment))
        box_loss = rotated_boxes.prob_iou_loss(outputs.rotated_boxes_at(points), targets)
        bins = (targets[4] * (self.angle_max * 2 / math.pi)).clip(0, self.angle_max - 0.01)
        logits = paddle.gather(outputs.angle_logits.flatten(0, 1), points)
        angle_loss = DistributionFocalLoss()(logits.unsqueeze(1), bins.unsqueeze(1))
        normalizer = self.loss_normalizer(assignment, batch)
        terms = {
            "loss_cls": class_loss / normalizer,
            "loss_iou": (box_loss * box_weights).sum() / normalizer,
            "loss_dfl": (angle_loss * angle_weights).sum() / angle_weights.sum().clip(min=1.0),
        }
        return Losses(terms, self.loss_weights)

    def columns(
        self, outputs: RotatedOutputs, rows: Tensor, indices: Tensor, images: Images
    ) -> dict[str, Tensor]:
        points, size = padded_indices(indices), paddle.shape(outputs.scores)[2].astype("int64")
        corners = paddle.stack(rotated_boxes.corners(outputs.rotated_boxes_at(points)), axis=2)
        y, x = paddle.split(paddle.gather(images.scale_factor, points // size), 2, axis=1)
        return {CORNERS: (corners / paddle.stack([x, y], axis=2))[:-1]}
