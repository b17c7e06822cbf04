"""The head and the loss of FCOS (Tian et al., 2019)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal, NamedTuple

import paddle
import paddle.nn.functional as F
from paddle import Tensor

from ppdet_lite.batches import Batch, Candidates, Images, Losses
from ppdet_lite.config import Count, Fraction, NonNegative, component, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.assigners.fcos import FCOSAssigner
from ppdet_lite.modeling.boxes import generalized_iou, intersection_and_union, iou, split_edges
from ppdet_lite.modeling.detector import from_input_shape
from ppdet_lite.modeling.grid import Grid, gather_scores, join_levels, join_points, make_grid
from ppdet_lite.modeling.heads.grid_head import GridHead, check_level_count
from ppdet_lite.modeling.heads.target_settings import TargetSettings
from ppdet_lite.modeling.heads.towers import FCOSFeat, add_scales
from ppdet_lite.modeling.layers.init import per_class, predictor, prior_bias
from ppdet_lite.modeling.layers.precision import full_precision
from ppdet_lite.modeling.losses.class_weights import weigh_positives, weigh_scores
from ppdet_lite.modeling.losses.classification import FocalLoss, cross_entropy_with_logits
from ppdet_lite.modeling.nms import MultiClassNMS


class FCOSOutputs(NamedTuple):
    """The head's float32 outputs."""

    scores: Tensor  # [B, classes, M]: probabilities, without the quality
    distances: Tensor  # [B, M, 4]: to the left, top, right and bottom, in strides
    quality_logits: Tensor  # [B, 1, M]: of the centerness or the IoU
    grid: Grid

    def boxes(self) -> Tensor:
        return self.grid.centers + self.distances * self.grid.signed_strides

    def boxes_at(self, points: Tensor) -> Tensor:
        return paddle.gather(self.boxes().flatten(0, 1), points)


@register
@dataclass(frozen=True)
class FCOSLoss:
    """The focal loss, an IoU loss, and the cross entropy of each box's predicted `quality`."""

    loss_alpha: Fraction = 0.25
    loss_gamma: NonNegative = 2.0
    iou_loss_type: Literal["giou", "iou", "linear_iou"] = "giou"
    reg_weights: NonNegative = 1.0
    quality: Literal["centerness", "iou"] = "centerness"

    def of_boxes(self, distances: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For distances [P, 4]: each box's loss, that loss's weight, and the box's quality."""
        boxes, target_boxes = _around_origin(distances), _around_origin(targets)
        intersection, union = intersection_and_union(boxes, target_boxes)
        overlap = (intersection + 1) / (union + 1)
        losses = -overlap.log() if self.iou_loss_type == "iou" else 1 - overlap
        if self.iou_loss_type == "giou":
            losses += iou(boxes, target_boxes) - generalized_iou(boxes, target_boxes)
        if self.quality == "iou":
            return losses * self.reg_weights, paddle.ones_like(losses), overlap.detach()
        start, end = targets.split(2, axis=1)
        centerness = (paddle.minimum(start, end) / paddle.maximum(start, end)).prod(axis=1).sqrt()
        return losses * self.reg_weights, centerness, centerness


def _around_origin(distances: Tensor) -> list[Tensor]:
    left, top, right, bottom = split_edges(distances)
    return [-left, -top, right, bottom]


@register
class FCOSHead(GridHead):
    """Without an `assigner`, TrainReader's Gt2FCOSTarget configures one.

    `norm_reg_targets` predicts distances in strides, and not as the logarithms of pixels.
    """

    __shared__ = ("num_classes", "TrainReader")
    __inject__ = ("fcos_feat", "fcos_loss", "assigner", "nms")
    from_config = from_input_shape(channels="in_channels")

    def __init__(
        self,
        in_channels: Sequence[Count],
        num_classes: Count = 80,
        fcos_feat: FCOSFeat = component("FCOSFeat"),
        fpn_stride: Sequence[Count] = (8, 16, 32, 64, 128),
        prior_prob: Fraction = 0.01,
        multiply_strides_reg_targets: bool = False,
        norm_reg_targets: bool = True,
        centerness_on_reg: bool = True,
        num_shift: Fraction = 0.5,
        sqrt_score: bool = False,
        fcos_loss: FCOSLoss = component("FCOSLoss"),
        assigner: FCOSAssigner | None = None,
        nms: MultiClassNMS = component("MultiClassNMS"),
        TrainReader: Mapping[str, Any] | None = None,
    ) -> None:
        reader = TargetSettings(TrainReader, "Gt2FCOSTarget")
        stated = {key.name: reader.get(key.name, key.default) for key in fields(FCOSAssigner)}
        assigner = assigner or FCOSAssigner(**stated)
        super().__init__(num_classes, assigner, assigner, 0, nms)
        check_level_count(fpn_stride, in_channels, "fpn_stride")
        fcos_feat.check_neck(in_channels, "fcos_feat")
        self.reader, self.criterion, self.sqrt_score = reader, fcos_loss, sqrt_score
        self.strides, self.point_offset = fpn_stride, num_shift
        self.predicts_strides, self.centerness_on_reg = norm_reg_targets, centerness_on_reg
        self.compares_pixels = multiply_strides_reg_targets or not norm_reg_targets
        self.fcos_feat, width = fcos_feat, fcos_feat.feat_out
        prior = prior_bias(prior_prob)
        self.fcos_head_cls = per_class(predictor(width, num_classes, 3, bias=prior))
        self.fcos_head_reg = predictor(width, 4, 3, bias=1.0)  # a ReLU passes no gradient below 0
        self.fcos_head_centerness = predictor(width, 1, 3)
        self.scales = add_scales(self, fpn_stride)

    def forward(self, features: Sequence[Tensor]) -> FCOSOutputs:
        class_maps, distance_maps, quality_maps = [], [], []
        for level, feature in enumerate(features):
            for_classes, for_boxes = self.fcos_feat(feature)
            class_maps.append(self.fcos_head_cls(for_classes))
            distance_maps.append(self.scales[level](self.fcos_head_reg(for_boxes)))
            for_quality = for_boxes if self.centerness_on_reg else for_classes
            quality_maps.append(self.fcos_head_centerness(for_quality))
        with full_precision():
            grid = make_grid(features, self.strides, self.point_offset, 1.0)
            if self.predicts_strides:
                distances = F.relu(join_points(distance_maps))
            else:
                distances = join_points(distance_maps).exp() / grid.signed_strides.abs()
            scores = F.sigmoid(join_levels(class_maps))
            return FCOSOutputs(scores, distances, join_levels(quality_maps), grid)

    @paddle.jit.not_to_static  # Paddle 2 fails to convert `_replace` and `super()`
    def candidates(self, outputs: FCOSOutputs, images: Images) -> Candidates:  # type: ignore[override]
        scores = outputs.scores * F.sigmoid(outputs.quality_logits)
        scored = outputs._replace(scores=scores.sqrt() if self.sqrt_score else scores)
        return super().candidates(scored, images)

    def loss(self, outputs: FCOSOutputs, batch: Batch) -> Losses:
        self._check_settings()
        assignment, criterion = self.assign(outputs, batch), self.criterion
        valid = assignment.valid  # every point has a row
        centers, signed_strides = outputs.grid.at(assignment.points)
        targets = (assignment.boxes - centers) / signed_strides
        targets = targets * valid.unsqueeze(1) + (1 - valid).unsqueeze(1)
        unit = signed_strides.abs() if self.compares_pixels else 1.0
        distances = outputs.distances.flatten(0, 1)
        box_losses, weights, quality = criterion.of_boxes(distances * unit, targets * unit)
        quality_losses = cross_entropy_with_logits(outputs.quality_logits.flatten(), quality)
        assigned = gather_scores(outputs.scores, assignment.points, assignment.labels)
        class_loss = FocalLoss(alpha=criterion.loss_alpha, gamma=criterion.loss_gamma)(
            self.scores_to_learn(outputs, assignment, valid, batch),
            weigh_scores(assigned, assignment.labels, batch),
            valid,
        )
        count = self.loss_normalizer(assignment, batch)
        positive_weights = weigh_positives(valid, assignment.labels, batch)
        total_weight = batch.mean_over_ranks((weights * positive_weights).sum()).clip(min=1e-6)
        return Losses(
            {
                "loss_cls": class_loss / count,
                "loss_box": (box_losses * weights * positive_weights).sum() / total_weight,
                "loss_quality": (quality_losses * positive_weights).sum() / count,
            }
        )

    def _check_settings(self) -> None:
        assigner: Any = self.assigner
        if len(assigner.object_sizes_boundary) != len(self.strides) - 1:
            raise ConfigError(
                f"FCOSHead has {len(self.strides)} levels, so object_sizes_boundary needs "
                f"{len(self.strides) - 1} numbers."
            )
        self.reader.check(
            downsample_ratios=self.strides,
            num_shift=self.point_offset,
            norm_reg_targets=self.predicts_strides,
            **asdict(assigner),
        )
