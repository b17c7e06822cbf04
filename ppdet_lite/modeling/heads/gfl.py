"""Generalized focal loss (Li et al., 2020), and its second version (Li et al., 2021)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn

from ppdet_lite.batches import Batch, Candidates, Images, Losses
from ppdet_lite.config import Count, Fraction, NonNegative, component, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.assigners.atss import OriginalATSS
from ppdet_lite.modeling.assigners.matching import Assigner, Assignment
from ppdet_lite.modeling.detector import from_input_shape
from ppdet_lite.modeling.grid import GridOutputs, join_distance_logits, join_levels, make_grid
from ppdet_lite.modeling.heads.grid_head import GridHead, check_level_count
from ppdet_lite.modeling.heads.target_settings import TargetSettings
from ppdet_lite.modeling.heads.towers import FCOSFeat, Towers, add_scales
from ppdet_lite.modeling.layers.init import per_class, predictor, prior_bias
from ppdet_lite.modeling.layers.precision import full_precision, to_float32
from ppdet_lite.modeling.losses.class_weights import weigh_positives, weigh_scores
from ppdet_lite.modeling.losses.classification import QualityFocalLoss, VarifocalLoss
from ppdet_lite.modeling.losses.regression import DistributionFocalLoss, IoULoss
from ppdet_lite.modeling.nms import MultiClassNMS
from ppdet_lite.modeling.tensors import topk
from ppdet_lite.transforms.reading import warn_once


class GeneralizedFocalHead(GridHead):
    """The base of GFL's and PicoDet's heads, whose config chooses each loss.

    A score's target is the IoU of its box.
    """

    __shared__: tuple[str, ...] = ("num_classes",)
    __inject__: tuple[str, ...] = (
        "conv_feat", "loss_class", "loss_dfl", "loss_bbox", "assigner", "nms",
    )  # fmt: skip
    from_config = from_input_shape(channels="in_channels")

    def __init__(
        self,
        in_channels: Sequence[Count],
        conv_feat: Towers,
        assigner: Assigner,
        num_classes: Count = 80,
        fpn_stride: Sequence[Count] = (8, 16, 32),
        cell_offset: Fraction = 0.0,
        reg_max: Count = 16,
        prior_prob: Fraction = 0.01,
        loss_class: VarifocalLoss | QualityFocalLoss = component("VarifocalLoss"),
        loss_dfl: DistributionFocalLoss = component("DistributionFocalLoss"),
        loss_bbox: IoULoss = component("GIoULoss"),
        nms: MultiClassNMS = component("MultiClassNMS"),
    ) -> None:
        super().__init__(num_classes, assigner, assigner, 0, nms)
        check_level_count(fpn_stride, in_channels, "fpn_stride")
        conv_feat.check_neck(in_channels, "conv_feat")
        self.conv_feat, self.class_bias = conv_feat, prior_bias(prior_prob)
        self.strides, self.point_offset, self.anchor_scale = fpn_stride, cell_offset, 1.0
        self.loss_class, self.loss_bbox, self.loss_dfl = loss_class, loss_bbox, loss_dfl
        self.reg_max = reg_max
        self.distribution_project = nn.Layer()
        distances = paddle.arange(reg_max + 1, dtype="float32")
        self.distribution_project.register_buffer("project", distances)

    def check_class_loss(self, *, use_sigmoid: bool) -> None:
        """Our losses take probabilities. `use_sigmoid` is what PaddleDetection's would need."""
        if getattr(self.loss_class, "use_sigmoid", use_sigmoid) != use_sigmoid:
            fault = "gives logits" if use_sigmoid else "already applies a sigmoid"
            raise ConfigError(
                f"the head {fault}. Set 'use_sigmoid: {str(use_sigmoid).lower()}'.",
                key="loss_class",
            )

    def join_outputs(
        self, scores: Tensor, distance_maps: Sequence[Tensor], features: Sequence[Tensor]
    ) -> GridOutputs:
        return GridOutputs(
            scores,
            join_distance_logits(distance_maps, self.reg_max + 1),
            to_float32(self.distribution_project.project.reshape([-1, 1])),
            make_grid(features, self.strides, self.point_offset, self.anchor_scale),
        )

    def loss(self, outputs: GridOutputs, batch: Batch) -> Losses:
        assignment = self.assign(outputs, batch)
        positives, valid = self.positives(outputs, assignment), assignment.valid
        box_losses = self.loss_bbox(positives.boxes, assignment.boxes)
        if getattr(self.loss_bbox, "averages", False):
            box_losses = (box_losses * valid).sum() / valid.sum().clip(min=1.0)
        target_distances = positives.target_distances.clip(0, self.reg_max - 0.1)
        dfl_losses = self.loss_dfl(positives.distance_logits, target_distances)
        is_positive = (assignment.quality > 0).astype("float32")
        scores = self.scores_to_learn(outputs, assignment, is_positive, batch)
        assigned = weigh_scores(positives.scores, assignment.labels, batch)
        class_loss = self.loss_class(scores, assigned, assignment.quality, is_positive)
        class_weights, box_weights = (
            weigh_positives(weights, assignment.labels, batch)
            for weights in self.weights(outputs, assignment)
        )
        class_total, box_total = (
            batch.mean_over_ranks(paddle.stack([class_weights.sum(), box_weights.sum()]))
            .clip(min=1.0)
            .unbind()
        )
        return Losses(
            {
                getattr(self.loss_class, "term", "loss_vfl"): class_loss / class_total,
                "loss_bbox": (box_losses * box_weights).sum() / box_total,
                "loss_dfl": (dfl_losses * box_weights).sum() / box_total,
            }
        )

    def weights(self, outputs: GridOutputs, assignment: Assignment) -> tuple[Tensor, Tensor]:
        """What each positive adds to the class loss's normaliser, and the weight of its box."""
        best_scores = outputs.scores.detach().max(axis=1).flatten().gather(assignment.points)
        return assignment.valid, best_scores * assignment.valid


@register
class DGQP(nn.Layer):
    """Predicts a box's quality from the `reg_topk` likeliest bins of each of its sides."""

    def __init__(
        self, reg_topk: Count = 4, reg_channels: Count = 64, add_mean: bool = True
    ) -> None:
        super().__init__()
        self.topk, self.add_mean = reg_topk, add_mean
        # PaddleDetection's weights hold each convolution under two names.
        inputs = 4 * (reg_topk + add_mean)
        self.dgqp_reg_conv1 = self.reg_conv1 = predictor(inputs, reg_channels, 1)
        self.dgqp_reg_conv2 = self.reg_conv2 = predictor(reg_channels, 1, 1)

    def forward(self, distance_logits: Tensor) -> Tensor:
        """From [B, M, 4, bins], the logits [B, 1, M]."""
        with full_precision():
            best, _ = topk(F.softmax(distance_logits), self.topk)
            if self.add_mean:
                best = paddle.concat([best, best.mean(axis=3, keepdim=True)], axis=3)
            statistics = best.flatten(2).transpose([0, 2, 1]).unsqueeze(2)
        hidden = ops.activate(self.reg_conv1(statistics), "relu")
        return self.reg_conv2(hidden).flatten(2)


@register
class GFLHead(GeneralizedFocalHead):
    """A `dgqp_module` makes it GFLv2, whose weights hold a last class that is always background.

    With `legacy_scores`, its scores pass through a second sigmoid, and so lie between 0.5 and 0.73.
    That is the default only in PaddleDetection's configs, whose TrainReader has Gt2GFLTarget.

    Anchors are `grid_cell_scale` strides wide. Gt2GFLTarget gives the default, or else it is 8.
    """

    __shared__ = (*GeneralizedFocalHead.__shared__, "TrainReader")
    __inject__ = (*GeneralizedFocalHead.__inject__, "dgqp_module")
    recommended = MappingProxyType({"legacy_scores": False})

    def __init__(
        self,
        conv_feat: FCOSFeat = component("FCOSFeat"),
        assigner: Assigner = OriginalATSS(),  # noqa: B008
        dgqp_module: DGQP | None = None,
        legacy_scores: bool | None = None,
        fpn_stride: Sequence[Count] = (8, 16, 32, 64, 128),
        loss_class: QualityFocalLoss = component("QualityFocalLoss"),
        grid_cell_scale: NonNegative | None = None,
        TrainReader: Mapping[str, Any] | None = None,
        **inherited: Any,
    ) -> None:
        inherited |= {"fpn_stride": fpn_stride, "loss_class": loss_class}
        super().__init__(conv_feat=conv_feat, assigner=assigner, **inherited)
        self.check_class_loss(use_sigmoid=dgqp_module is None)
        bins = self.reg_max + 1
        if dgqp_module and dgqp_module.topk > bins:
            raise ConfigError(f"reg_topk must be at most {bins}.", key="dgqp_module")
        self.dgqp_module = dgqp_module
        self.reader = reader = TargetSettings(TrainReader, "Gt2GFLTarget")
        legacy_scores = reader.is_listed if legacy_scores is None else legacy_scores
        self.legacy_scores = legacy_scores and dgqp_module is not None
        if self.legacy_scores:
            warn_once(
                "PaddleDetection's GFLv2 scores every box above 0.5. For scores from 0 to 1, set "
                "GFLHead.legacy_scores to false."
            )
        default_scale = reader.get("grid_cell_scale", 4) if reader.is_listed else 8
        self.anchor_scale = grid_cell_scale or default_scale
        width, spare = conv_feat.feat_out, int(dgqp_module is not None)
        classifier = predictor(width, self.num_classes + spare, 3, bias=self.class_bias)
        self.gfl_head_cls = per_class(classifier, after=spare)
        self.gfl_head_reg = predictor(width, 4 * bins, 3)
        self.scales = add_scales(self, fpn_stride)

    def forward(self, features: Sequence[Tensor]) -> GridOutputs:
        class_maps, distance_maps = [], []
        for level, feature in enumerate(features):
            for_classes, for_boxes = self.conv_feat(feature)
            class_maps.append(self.gfl_head_cls(for_classes))
            distance_maps.append(self.scales[level](self.gfl_head_reg(for_boxes)))
        with full_precision():
            outputs = self.join_outputs(F.sigmoid(join_levels(class_maps)), distance_maps, features)
        if self.dgqp_module is None:
            return outputs
        quality_logits = self.dgqp_module(outputs.distance_logits)
        with full_precision():
            return outputs._replace(scores=outputs.scores * F.sigmoid(to_float32(quality_logits)))

    @paddle.jit.not_to_static  # Paddle 2 fails to convert `_replace` and `super()`
    def candidates(self, outputs: GridOutputs, images: Images) -> Candidates:  # type: ignore[override]
        outputs = self._without_spare_class(outputs)
        if self.legacy_scores:
            outputs = outputs._replace(scores=F.sigmoid(outputs.scores))
        return super().candidates(outputs, images)

    def loss(self, outputs: GridOutputs, batch: Batch) -> Losses:
        self.reader.check(
            downsample_ratios=self.strides,
            cell_offset=self.point_offset,
            grid_cell_scale=self.anchor_scale,
        )
        return super().loss(outputs, batch)

    def scores_to_learn(self, outputs: Any, *arguments: Any) -> Tensor:
        scores = super().scores_to_learn(self._without_spare_class(outputs), *arguments)
        if self.dgqp_module is None:
            return scores
        return paddle.concat([scores, outputs.scores[:, -1:]], axis=1)

    def weights(self, outputs: GridOutputs, assignment: Assignment) -> tuple[Tensor, Tensor]:
        """In PaddleDetection's GFLv2, the boxes' weights pass through a second sigmoid."""
        valid, best_scores = super().weights(outputs, assignment)
        return valid, best_scores if self.dgqp_module is None else F.sigmoid(best_scores) * valid

    def _without_spare_class(self, outputs: GridOutputs) -> GridOutputs:
        if self.dgqp_module is None:
            return outputs
        return outputs._replace(scores=outputs.scores[:, : self.num_classes])
