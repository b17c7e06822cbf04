"""The efficient task-aligned head of PP-YOLOE (Xu et al., 2022), and its auxiliary head."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, Literal

import paddle
import paddle.nn.functional as F
from paddle import ParamAttr, Tensor, nn
from paddle.nn.initializer import KaimingNormal

from ppdet_lite.batches import Batch, Losses
from ppdet_lite.config import Count, Epochs, Fraction, NonNegative, component, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.assigners.matching import Assigner, Assignment, DenseOutputs
from ppdet_lite.modeling.detector import from_input_shape
from ppdet_lite.modeling.grid import GridOutputs, join_distance_logits, join_levels, make_grid
from ppdet_lite.modeling.heads.grid_head import GatedStem, GridHead, check_level_count
from ppdet_lite.modeling.heads.towers import Scale
from ppdet_lite.modeling.layers.conv_norm import ConvNorm, NormType, RepVggBlock, group_norm
from ppdet_lite.modeling.layers.init import per_class, predictor, prior_bias
from ppdet_lite.modeling.layers.precision import full_precision, to_float32
from ppdet_lite.modeling.losses.class_weights import weigh_positives, weigh_scores
from ppdet_lite.modeling.losses.classification import focal_loss, varifocal_loss
from ppdet_lite.modeling.losses.regression import DistributionFocalLoss, GIoULoss
from ppdet_lite.modeling.nms import MultiClassNMS

_Term = Literal["class", "iou", "dfl"]
_StemConv = Literal["convbn", "repvgg"]
LossWeights = Mapping[_Term, NonNegative]
_LOSS_WEIGHTS: LossWeights = MappingProxyType({"class": 1.0, "iou": 2.5, "dfl": 0.5})
_LOSS_NAMES: Mapping[_Term, str] = {"class": "loss_cls", "iou": "loss_iou", "dfl": "loss_dfl"}


def _stem(channels: int, act: ops.Activation, conv: _StemConv | None) -> GatedStem:
    if conv == "convbn":
        return GatedStem(channels, ConvNorm(channels, channels, act=act))
    if conv == "repvgg":
        return GatedStem(channels, RepVggBlock(channels, channels, act))
    return GatedStem(channels, nn.Identity())


class EfficientHead(GridHead):
    """The base of the upright and the rotated head: gated stems, and three weighted losses.

    A term that `loss_weight` leaves out has its weight in `default_weights`.
    """

    __shared__: tuple[str, ...] = ("num_classes",)
    __inject__: tuple[str, ...] = ("assigner", "nms")
    from_config = from_input_shape(channels="in_channels")
    default_weights = _LOSS_WEIGHTS
    stem_conv: _StemConv | None = "convbn"

    def __init__(
        self,
        in_channels: Sequence[Count] = (1024, 512, 256),
        num_classes: Count = 80,
        act: ops.Activation = "swish",
        fpn_strides: Sequence[Count] = (32, 16, 8),
        grid_cell_offset: Fraction = 0.5,
        use_varifocal_loss: bool = True,
        assigner: Assigner = component("TaskAlignedAssigner"),
        nms: MultiClassNMS = component("MultiClassNMS"),
        loss_weight: LossWeights = _LOSS_WEIGHTS,
    ) -> None:
        super().__init__(num_classes, assigner, assigner, 0, nms)
        check_level_count(fpn_strides, in_channels, "fpn_strides")
        self.widths, self.act = in_channels, act
        self.strides, self.point_offset = fpn_strides, grid_cell_offset
        self.use_varifocal_loss = use_varifocal_loss
        weights = {**self.default_weights, **loss_weight}
        self.loss_weights = {name: weights[key] for key, name in _LOSS_NAMES.items()}

    def make_stems(self) -> nn.LayerList:
        return nn.LayerList(_stem(width, self.act, self.stem_conv) for width in self.widths)

    def class_loss(
        self, outputs: DenseOutputs, assigned: Tensor, assignment: Assignment, batch: Batch
    ) -> Tensor:
        """The sum over all points. `assigned` is each positive's score for its class."""
        quality, valid = assignment.quality, assignment.valid
        scores = self.scores_to_learn(outputs, assignment, valid, batch)
        assigned = weigh_scores(assigned, assignment.labels, batch)
        if self.use_varifocal_loss:
            return varifocal_loss(scores, assigned, quality, valid)
        alpha = 0.25 if self.uses_static_assigner(batch) else None
        return focal_loss(scores, assigned, quality, valid, alpha=alpha)


@register
class PPYOLOEHead(EfficientHead):
    """A side's distance is 0 to `reg_max` strides, or in `reg_range`, whose end is left out.

    `eval_size` is ignored: the anchor points follow the size of the input.
    """

    __shared__ = (*EfficientHead.__shared__, "eval_size")
    __inject__ = (*EfficientHead.__inject__, "static_assigner")

    def __init__(
        self,
        grid_cell_scale: NonNegative = 5.0,
        reg_max: Count = 16,
        static_assigner_epoch: Epochs = 4,
        static_assigner: Assigner = component("ATSSAssigner"),
        eval_size: Sequence[Count] | None = None,
        attn_conv: _StemConv | None = "convbn",
        reg_range: tuple[int, int] | None = None,
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        self.static_assigner, self.static_assigner_epoch = static_assigner, static_assigner_epoch
        start, end = reg_range or (0, reg_max + 1)
        if end < max(start, 0) + 2:
            raise ConfigError("it needs two bins or more from 0 on.", key="reg_range")
        self.anchor_scale, self.reg_min, self.reg_max = grid_cell_scale, start, end - 1
        self.bins = bins = end - start
        self.stem_conv = attn_conv
        self.stem_cls, self.stem_reg = self.make_stems(), self.make_stems()
        self.pred_cls = nn.LayerList(
            per_class(predictor(width, self.num_classes, 3, std=0, bias=prior_bias(0.01)))
            for width in self.widths
        )
        self.pred_reg = nn.LayerList(
            predictor(width, 4 * bins, 3, std=0, bias=1.0) for width in self.widths
        )
        self.proj_conv = nn.Layer()  # weights files hold the bins' distances as a 1x1 kernel
        self.proj_conv.weight = self.create_parameter([1, bins, 1, 1], ParamAttr(trainable=False))
        distances = paddle.arange(start, end, dtype="float32")
        self.proj_conv.weight.set_value(distances.reshape([1, -1, 1, 1]))

    def forward(self, features: Sequence[Tensor]) -> GridOutputs:
        class_maps, distance_maps = [], []
        for level, x in enumerate(features):
            means = ops.channel_means(x)
            class_maps.append(self.pred_cls[level](self.stem_cls[level](x, means) + x))
            distance_maps.append(self.pred_reg[level](self.stem_reg[level](x, means)))
        with full_precision():
            return GridOutputs(
                F.sigmoid(join_levels(class_maps)),
                join_distance_logits(distance_maps, self.bins),
                to_float32(self.proj_conv.weight.reshape([-1, 1])),
                make_grid(features, self.strides, self.point_offset, self.anchor_scale),
            )

    def loss(
        self,
        outputs: GridOutputs,
        batch: Batch,
        auxiliary: GridOutputs | None = None,
        assignment: Assignment | None = None,
    ) -> Losses:
        """An `auxiliary` head gets the same targets. After ATSS, its outputs decide them."""
        if assignment is None:
            static = self.uses_static_assigner(batch)
            assignment = self.assign(outputs if static or auxiliary is None else auxiliary, batch)
        normalizer = self.loss_normalizer(assignment, batch)
        terms = self._terms(outputs, assignment, normalizer, batch)
        if auxiliary is not None:
            aux_terms = self._terms(auxiliary, assignment, normalizer, batch)
            terms = {name: term + aux_terms[name] for name, term in terms.items()}
        return Losses(terms, self.loss_weights | {"loss_l1": 0.0})

    def _terms(
        self, outputs: GridOutputs, assignment: Assignment, normalizer: Tensor, batch: Batch
    ) -> dict[str, Tensor]:
        positives = self.positives(outputs, assignment)
        weights = weigh_positives(assignment.quality, assignment.labels, batch)
        class_loss = self.class_loss(outputs, positives.scores, assignment, batch)
        target_bins = (positives.target_distances - self.reg_min).clip(0, self.bins - 1.01)
        dfl = DistributionFocalLoss()(positives.distance_logits, target_bins)
        giou = GIoULoss()(positives.boxes, assignment.boxes)
        l1 = (positives.distances.detach() - positives.target_distances).abs().mean(axis=1)
        return {
            "loss_cls": class_loss / normalizer,
            "loss_iou": (giou * weights).sum() / normalizer,
            "loss_dfl": (dfl * weights).sum() / normalizer,
            "loss_l1": (l1 * assignment.valid).sum() / assignment.valid.sum().clip(min=1.0),
        }


@register
class SimpleConvHead(nn.Layer):
    """A classification tower and a regression tower, shared by all levels."""

    __shared__ = ("num_classes",)

    def __init__(
        self,
        num_classes: Count = 80,
        feat_in: Count = 288,
        feat_out: Count = 288,
        num_convs: Count = 1,
        fpn_strides: Sequence[Count] = (32, 16, 8, 4),
        norm_type: NormType = "gn",
        act: Literal["LeakyReLU", "relu", "silu"] = "LeakyReLU",
        prior_prob: Fraction = 0.01,
        reg_max: Count = 16,
    ) -> None:
        super().__init__()
        self.feat_in, self.reg_max = feat_in, reg_max
        activation: ops.Activation = "leaky" if act == "LeakyReLU" else act

        norm = group_norm if norm_type == "gn" else nn.BatchNorm2D
        conv = partial(
            ConvNorm, act=activation, weight_attr=KaimingNormal(), norm=norm, names=("conv", "norm")
        )

        widths = [feat_in] + [feat_out] * (num_convs - 1)
        self.cls_convs = nn.Sequential(*[conv(width, feat_out, 3) for width in widths])
        self.reg_convs = nn.Sequential(*[conv(width, feat_out, 3) for width in widths])
        self.gfl_cls = per_class(predictor(feat_out, num_classes, 3, bias=prior_bias(prior_prob)))
        self.gfl_reg = predictor(feat_out, 4 * (reg_max + 1), 3)
        self.scales = nn.LayerList(Scale("scale") for _ in fpn_strides)

    def forward(self, features: Sequence[Tensor], main: GridOutputs) -> GridOutputs:
        """Predictions at the anchor points of the `main` head."""
        class_maps = [self.gfl_cls(self.cls_convs(x)) for x in features]
        distance_maps = [
            self.scales[level](self.gfl_reg(self.reg_convs(x))) for level, x in enumerate(features)
        ]
        with full_precision():
            return main._replace(
                scores=F.sigmoid(join_levels(class_maps)),
                distance_logits=join_distance_logits(distance_maps, self.reg_max + 1),
            )
