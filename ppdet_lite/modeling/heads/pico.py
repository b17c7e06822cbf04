"""The head of PicoDet (Yu et al., 2021), in its second version."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn
from paddle.nn.initializer import Normal

from ppdet_lite.batches import Batch, Losses
from ppdet_lite.config import Count, Epochs, Fraction, NonNegative, component, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.assigners import Assigner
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
    NormType,
    SeparableConv,
    constant_parameter,
    full_precision,
    per_class,
    predictor,
    prior_bias,
    undecayed_norm,
)
from ppdet_lite.modeling.losses import DistributionFocalLoss, GIoULoss, VarifocalLoss
from ppdet_lite.modeling.nms import MultiClassNMS


@register
class PicoFeat(nn.Layer):
    """A tower of depthwise-separable convolutions for each level."""

    def __init__(
        self,
        feat_in: Count = 256,
        feat_out: Count = 96,
        num_fpn_stride: Count = 3,
        num_convs: Count = 2,
        norm_type: NormType = "bn",
        share_cls_reg: bool = False,
        act: ops.Activation = "hard_swish",
        use_se: bool = False,
    ) -> None:
        super().__init__()
        if not share_cls_reg:
            raise ConfigError(
                "separate towers are not supported. Set 'share_cls_reg: true'.", key="share_cls_reg"
            )
        if feat_in != feat_out:
            raise ConfigError(f"'feat_out' must equal 'feat_in', {feat_in}.", key="feat_out")
        self.widths = [feat_out] * num_fpn_stride
        unit = partial(
            ConvNorm,
            feat_out,
            feat_out,
            act=act,
            weight_attr=Normal(std=0.01),
            names=("conv", "norm"),
        )
        norm = partial(undecayed_norm, norm_type)
        self.se = nn.LayerList(GatedStem(feat_out, unit()) for _ in self.widths) if use_se else None
        for level in range(num_fpn_stride):
            spatial = [unit(5, groups=feat_out, norm=norm) for _ in range(num_convs)]
            pointwise = [unit(norm=norm) for _ in range(num_convs)]
            self.add_sublayer(f"cls_conv_dw{level}", nn.LayerList(spatial))
            self.add_sublayer(f"cls_conv_pw{level}", nn.LayerList(pointwise))

    def forward(self, x: Tensor, level: int) -> tuple[Tensor, Tensor]:
        """The tower's output, before and after its gate."""
        pointwise = getattr(self, f"cls_conv_pw{level}")
        for depth, spatial in enumerate(getattr(self, f"cls_conv_dw{level}")):
            x = pointwise[depth](spatial(x))
        if self.se is None:
            return x, x
        return x, self.se[level](x, ops.global_avg_pool(x))


@register
class PicoHeadV2(GridHead):
    """`eval_size` changes nothing: the grid follows the images that arrive."""

    __shared__ = ("num_classes", "eval_size")
    __inject__ = (
        "conv_feat", "loss_class", "loss_dfl", "loss_bbox", "static_assigner", "assigner", "nms",
    )  # fmt: skip

    def __init__(
        self,
        in_channels: Sequence[Count],
        conv_feat: PicoFeat = component("PicoFeat"),
        num_classes: Count = 80,
        fpn_stride: Sequence[Count] = (8, 16, 32),
        prior_prob: Fraction = 0.01,
        use_align_head: bool = True,
        loss_class: VarifocalLoss = component("VarifocalLoss"),
        loss_dfl: DistributionFocalLoss = component("DistributionFocalLoss"),
        loss_bbox: GIoULoss = component("GIoULoss"),
        static_assigner_epoch: Epochs = 60,
        static_assigner: Assigner = component("ATSSAssigner"),
        assigner: Assigner = component("TaskAlignedAssigner"),
        reg_max: Count = 16,
        feat_in_chan: Count = 96,
        nms: MultiClassNMS = component("MultiClassNMS"),
        cell_offset: Fraction = 0.0,
        act: ops.Activation = "hard_swish",
        grid_cell_scale: NonNegative = 5.0,
        eval_size: Sequence[Count] | None = None,
    ) -> None:
        super().__init__(num_classes, static_assigner, assigner, static_assigner_epoch, nms)
        require_stride_per_level(fpn_stride, in_channels, "fpn_stride")
        _require_neck_width(in_channels, conv_feat, feat_in_chan)
        self.strides, self.cell_offset, self.anchor_scale = fpn_stride, cell_offset, grid_cell_scale
        self.reg_max = reg_max
        self.loss_class, self.loss_dfl, self.loss_bbox = loss_class, loss_dfl, loss_bbox
        self.conv_feat = conv_feat
        self.distribution_project = nn.Layer()
        self.distribution_project.register_buffer(
            "project", paddle.arange(reg_max + 1, dtype="float32")
        )
        self.head_cls_list = nn.LayerList(
            per_class(predictor(width, num_classes, 1, bias=prior_bias(prior_prob)))
            for width in in_channels
        )
        self.head_reg_list = nn.LayerList(
            predictor(width, 4 * (reg_max + 1), 1) for width in in_channels
        )
        self.cls_align = nn.LayerList(
            SeparableConv(width, 1, 5, act=act, activate_output=False)
            for width in (in_channels if use_align_head else ())
        )
        self._add_names_of_weights_files()

    def _add_names_of_weights_files(self) -> None:
        """PaddleDetection's files hold each predictor twice, and a scale that nothing reads."""
        for level, stride in enumerate(self.strides):
            self.add_sublayer(f"head_cls{level}", self.head_cls_list[level])
            self.add_sublayer(f"head_reg{level}", self.head_reg_list[level])
            unread = self.add_sublayer(f"p{stride.bit_length() - 1}_feat", nn.Layer())
            unread.scale_reg = constant_parameter(unread, 1.0, trainable=False)

    @classmethod
    def from_config(
        cls, section: Mapping[str, Any], input_shape: Sequence[ShapeSpec]
    ) -> dict[str, Any]:
        return {"in_channels": [level.channels for level in input_shape]}

    def forward(self, features: Sequence[Tensor]) -> GridOutputs:
        class_maps, side_maps, alignment_maps = [], [], []
        for level, feature in enumerate(features):
            tower, gated = self.conv_feat(feature, level)
            class_maps.append(self.head_cls_list[level](gated))
            side_maps.append(self.head_reg_list[level](gated))
            if len(self.cls_align) > 0:
                alignment_maps.append(self.cls_align[level](tower))
        with full_precision():
            scores = F.sigmoid(join_levels(class_maps))
            if len(self.cls_align) > 0:
                scores = paddle.sqrt(scores * F.sigmoid(join_levels(alignment_maps)) + 1e-9)
            return GridOutputs(
                scores,
                join_side_logits(side_maps, self.reg_max + 1),
                self.distribution_project.project.reshape([-1, 1]).astype("float32"),
                grid_of(features, self.strides, self.cell_offset, self.anchor_scale),
            )

    def loss(self, outputs: GridOutputs, batch: Batch) -> Losses:
        assignment = self.assign(outputs, batch)
        positives, quality = positives_of(outputs, assignment), assignment.quality
        reachable = positives.target_distances.clip(0, self.reg_max - 0.1)
        totals = {
            "loss_vfl": self.loss_class(outputs.scores, positives.scores, quality),
            "loss_bbox": (self.loss_bbox(positives.boxes, assignment.boxes) * quality).sum(),
            "loss_dfl": (self.loss_dfl(positives.side_logits, reachable) * quality).sum(),
        }
        divisor = normalizer(assignment, batch)
        return Losses({name: total / divisor for name, total in totals.items()})


def _require_neck_width(in_channels: Sequence[int], towers: PicoFeat, feat_in_chan: int) -> None:
    levels, width = len(in_channels), in_channels[0]
    if towers.widths[:levels] != list(in_channels):
        raise ConfigError(
            f"the neck gives {levels} levels of {width} channels. In 'conv_feat' set "
            f"'num_fpn_stride' to {levels}, and 'feat_in' and 'feat_out' to {width}.",
            key="conv_feat",
        )
    if feat_in_chan != width:
        raise ConfigError(f"set 'feat_in_chan' to the neck's width, {width}.", key="feat_in_chan")
