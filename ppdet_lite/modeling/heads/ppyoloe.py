"""The efficient task-aligned head of PP-YOLOE (Xu et al., 2022)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal

import paddle
import paddle.nn.functional as F
from paddle import ParamAttr, Tensor, nn

from ppdet_lite.batches import Batch, Losses
from ppdet_lite.config import Count, Epochs, Fraction, NonNegative, component, register
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.assigners import Assigner, Assignment
from ppdet_lite.modeling.detector import ShapeSpec
from ppdet_lite.modeling.grid import GridOutputs, grid_of
from ppdet_lite.modeling.heads.grid_head import (
    GridHead,
    join_levels,
    join_side_logits,
    normalizer,
    positives_of,
    require_stride_per_level,
)
from ppdet_lite.modeling.layers import (
    ConvNorm,
    GatedStem,
    RepVggBlock,
    full_precision,
    per_class,
    predictor,
    prior_bias,
)
from ppdet_lite.modeling.losses import DistributionFocalLoss, GIoULoss, focal_loss, varifocal_loss
from ppdet_lite.modeling.nms import MultiClassNMS

_Term = Literal["class", "iou", "dfl"]
_StemConv = Literal["convbn", "repvgg"]
_LOSS_WEIGHTS: Mapping[_Term, float] = MappingProxyType({"class": 1.0, "iou": 2.5, "dfl": 0.5})


def _stem(channels: int, act: ops.Activation, conv: _StemConv | None) -> GatedStem:
    if conv == "convbn":
        return GatedStem(channels, ConvNorm(channels, channels, act=act))
    if conv == "repvgg":
        return GatedStem(channels, RepVggBlock(channels, channels, act))
    return GatedStem(channels, nn.Identity())


@register
class PPYOLOEHead(GridHead):
    """`eval_size` changes nothing: the grid follows the images that arrive."""

    __shared__ = ("num_classes", "eval_size")
    __inject__ = ("static_assigner", "assigner", "nms")

    def __init__(
        self,
        in_channels: Sequence[Count] = (1024, 512, 256),
        num_classes: Count = 80,
        act: ops.Activation = "swish",
        fpn_strides: Sequence[Count] = (32, 16, 8),
        grid_cell_scale: NonNegative = 5.0,
        grid_cell_offset: Fraction = 0.5,
        reg_max: Count = 16,
        static_assigner_epoch: Epochs = 4,
        use_varifocal_loss: bool = True,
        static_assigner: Assigner = component("ATSSAssigner"),
        assigner: Assigner = component("TaskAlignedAssigner"),
        nms: MultiClassNMS = component("MultiClassNMS"),
        eval_size: Sequence[Count] | None = None,
        loss_weight: Mapping[_Term, NonNegative] = _LOSS_WEIGHTS,
        attn_conv: _StemConv | None = "convbn",
    ) -> None:
        super().__init__(num_classes, static_assigner, assigner, static_assigner_epoch, nms)
        require_stride_per_level(fpn_strides, in_channels, "fpn_strides")
        self.strides, self.cell_offset = fpn_strides, grid_cell_offset
        self.anchor_scale, self.reg_max = grid_cell_scale, reg_max
        self.use_varifocal_loss = use_varifocal_loss
        weights = {**_LOSS_WEIGHTS, **loss_weight}
        self.loss_weights = {
            "loss_cls": weights["class"],
            "loss_iou": weights["iou"],
            "loss_dfl": weights["dfl"],
            "loss_l1": 0.0,
        }
        bins = reg_max + 1
        self.stem_cls = nn.LayerList(_stem(width, act, attn_conv) for width in in_channels)
        self.stem_reg = nn.LayerList(_stem(width, act, attn_conv) for width in in_channels)
        self.pred_cls = nn.LayerList(
            per_class(predictor(width, num_classes, 3, std=0, bias=prior_bias(0.01)))
            for width in in_channels
        )
        self.pred_reg = nn.LayerList(
            predictor(width, 4 * bins, 3, std=0, bias=1.0) for width in in_channels
        )
        self.proj_conv = nn.Layer()  # weights files hold the bins' distances as a 1x1 kernel
        self.proj_conv.weight = self.create_parameter([1, bins, 1, 1], ParamAttr(trainable=False))
        self.proj_conv.weight.set_value(paddle.arange(bins, dtype="float32").reshape([1, -1, 1, 1]))

    @classmethod
    def from_config(
        cls, section: Mapping[str, Any], input_shape: Sequence[ShapeSpec]
    ) -> dict[str, Any]:
        return {"in_channels": [level.channels for level in input_shape]}

    def forward(self, features: Sequence[Tensor]) -> GridOutputs:
        class_maps, side_maps = [], []
        for level, x in enumerate(features):
            means = ops.global_avg_pool(x)
            class_maps.append(self.pred_cls[level](self.stem_cls[level](x, means) + x))
            side_maps.append(self.pred_reg[level](self.stem_reg[level](x, means)))
        with full_precision():
            return GridOutputs(
                F.sigmoid(join_levels(class_maps)),
                join_side_logits(side_maps, self.reg_max + 1),
                self.proj_conv.weight.reshape([-1, 1]).astype("float32"),
                grid_of(features, self.strides, self.cell_offset, self.anchor_scale),
            )

    def loss(
        self, outputs: GridOutputs, batch: Batch, auxiliary: GridOutputs | None = None
    ) -> Losses:
        """An `auxiliary` head learns the same targets, and chooses them once ATSS has finished."""
        static = self.assigns_statically(batch)
        assignment = self.assign(outputs if static or auxiliary is None else auxiliary, batch)
        divisor = normalizer(assignment, batch)
        terms = self._terms(outputs, assignment, divisor, static)
        if auxiliary is not None:
            extra = self._terms(auxiliary, assignment, divisor, static)
            terms = {name: term + extra[name] for name, term in terms.items()}
        return Losses(terms, self.loss_weights)

    def _terms(
        self, outputs: GridOutputs, assignment: Assignment, divisor: Tensor, static: bool
    ) -> dict[str, Tensor]:
        positives = positives_of(outputs, assignment)
        quality, used = assignment.quality, assignment.used
        if self.use_varifocal_loss:
            classes = varifocal_loss(outputs.scores, positives.scores, quality, used)
        else:
            alpha = 0.25 if static else None
            classes = focal_loss(outputs.scores, positives.scores, quality, used, alpha=alpha)
        reachable = positives.target_distances.clip(0, self.reg_max - 0.01)
        sides = DistributionFocalLoss()(positives.side_logits, reachable)
        overlaps = GIoULoss()(positives.boxes, assignment.boxes)
        errors = (positives.distances.detach() - positives.target_distances).abs().mean(axis=1)
        return {
            "loss_cls": classes / divisor,
            "loss_iou": (overlaps * quality).sum() / divisor,
            "loss_dfl": (sides * quality).sum() / divisor,
            "loss_l1": (errors * used).sum() / used.sum().clip(min=1.0),
        }
