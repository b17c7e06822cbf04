"""The two versions of PicoDet's head (Yu et al., 2021)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import paddle
import paddle.nn.functional as F
from paddle import ParamAttr, Tensor, nn
from paddle.nn.initializer import Normal
from paddle.regularizer import L2Decay

from ppdet_lite.config import Count, Epochs, Fraction, NonNegative, component, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.assigners.matching import Assigner, Assignment
from ppdet_lite.modeling.detector import from_input_shape
from ppdet_lite.modeling.grid import GridOutputs, join_levels
from ppdet_lite.modeling.heads.gfl import GeneralizedFocalHead
from ppdet_lite.modeling.heads.grid_head import GatedStem, check_level_count
from ppdet_lite.modeling.heads.towers import add_scales
from ppdet_lite.modeling.layers.conv_norm import (
    ConvNorm,
    NormType,
    SeparableConv,
    batch_norm,
    group_norm,
)
from ppdet_lite.modeling.layers.init import (
    per_class,
    predictor,
    prior_bias,
    start_depthwise_as_identity,
)
from ppdet_lite.modeling.layers.precision import full_precision
from ppdet_lite.modeling.losses.classification import VarifocalLoss
from ppdet_lite.modeling.losses.regression import DistributionFocalLoss, IoULoss
from ppdet_lite.modeling.nms import MultiClassNMS
from ppdet_lite.modeling.ops.scores import aligned_scores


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
        init, names = Normal(std=0.01), ("conv", "norm")
        conv = partial(ConvNorm, feat_out, feat_out, act=act, weight_attr=init, names=names)
        no_decay = ParamAttr(regularizer=L2Decay(0.0))
        norm = partial(group_norm, attr=no_decay) if norm_type == "gn" else batch_norm
        self.se = nn.LayerList(GatedStem(feat_out, conv()) for _ in self.widths) if use_se else None
        for level in range(num_fpn_stride):
            depthwise = [conv(5, groups=feat_out, norm=norm) for _ in range(num_convs)]
            pointwise = [conv(norm=norm) for _ in range(num_convs)]
            self.add_sublayer(f"cls_conv_dw{level}", nn.LayerList(depthwise))
            self.add_sublayer(f"cls_conv_pw{level}", nn.LayerList(pointwise))
        start_depthwise_as_identity(self)

    def forward(self, x: Tensor, level: int) -> tuple[Tensor, Tensor]:
        """The tower's output, before and after its channel gate."""
        pointwise = getattr(self, f"cls_conv_pw{level}")
        for depth, depthwise in enumerate(getattr(self, f"cls_conv_dw{level}")):
            x = pointwise[depth](depthwise(x))
        if self.se is None:
            return x, x
        return x, self.se[level](x, ops.channel_means(x))


@register
class PicoHead(GeneralizedFocalHead):
    """The first version, in which one convolution predicts a level's classes and distances."""

    __shared__ = ("num_classes",)
    __inject__ = ("conv_feat", "loss_class", "loss_dfl", "loss_bbox", "assigner", "nms")
    from_config = from_input_shape(channels="in_channels")

    def __init__(
        self,
        in_channels: Sequence[Count],
        assigner: Assigner = component("SimOTAAssigner"),
        nms: MultiClassNMS = component("MultiClassNMS"),
        num_classes: Count = 80,
        conv_feat: PicoFeat = component("PicoFeat"),
        feat_in_chan: Count = 96,
        fpn_stride: Sequence[Count] = (8, 16, 32),
        cell_offset: Fraction = 0.0,
        reg_max: Count = 16,
        prior_prob: Fraction = 0.01,
        loss_class: VarifocalLoss = component("VarifocalLoss"),
        loss_dfl: DistributionFocalLoss = component("DistributionFocalLoss"),
        loss_bbox: IoULoss = component("GIoULoss"),
    ) -> None:
        super().__init__(num_classes, assigner, assigner, 0, nms)
        _check_neck(in_channels, fpn_stride, conv_feat, feat_in_chan)
        if conv_feat.se is not None:
            raise ConfigError("only PicoHeadV2 has a use for 'use_se'.", key="conv_feat")
        self.set_losses(loss_class, loss_bbox, loss_dfl, use_sigmoid=True)
        self.conv_feat = conv_feat
        add_scales(self, fpn_stride, trainable=False)  # unused, but weights files hold them
        self.set_grid(fpn_stride, cell_offset, reg_max)
        self.widths = [num_classes, 4 * (reg_max + 1)]
        for level, width in enumerate(in_channels):
            conv = predictor(width, sum(self.widths), 1, bias=prior_bias(prior_prob))
            self.add_sublayer(f"head_cls{level}", per_class(conv, after=self.widths[1]))

    def forward(self, features: Sequence[Tensor]) -> GridOutputs:
        maps = []
        for level, feature in enumerate(features):
            tower, _ = self.conv_feat(feature, level)
            maps.append(getattr(self, f"head_cls{level}")(tower))
        with full_precision():
            logits, distance_logits = paddle.split(join_levels(maps), self.widths, axis=1)
            return self.join_outputs(F.sigmoid(logits), [distance_logits], features)


@register
class PicoHeadV2(GeneralizedFocalHead):
    """`eval_size` is ignored: the anchor points follow the size of the input."""

    __shared__ = ("num_classes", "eval_size")
    __inject__ = (
        "conv_feat", "loss_class", "loss_dfl", "loss_bbox", "static_assigner", "assigner", "nms",
    )  # fmt: skip
    from_config = from_input_shape(channels="in_channels")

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
        loss_bbox: IoULoss = component("GIoULoss"),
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
        _check_neck(in_channels, fpn_stride, conv_feat, feat_in_chan)
        self.set_losses(loss_class, loss_bbox, loss_dfl, use_sigmoid=False)
        self.conv_feat = conv_feat
        self.set_grid(fpn_stride, cell_offset, reg_max, grid_cell_scale)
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
        self._add_checkpoint_names()

    def _add_checkpoint_names(self) -> None:
        """PaddleDetection's weights hold each predictor under two names, and an unused scale."""
        for level in range(len(self.strides)):
            self.add_sublayer(f"head_cls{level}", self.head_cls_list[level])
            self.add_sublayer(f"head_reg{level}", self.head_reg_list[level])
        add_scales(self, self.strides, trainable=False)

    def forward(self, features: Sequence[Tensor]) -> GridOutputs:
        class_maps, distance_maps, alignment_maps = [], [], []
        for level, feature in enumerate(features):
            tower, gated = self.conv_feat(feature, level)
            class_maps.append(self.head_cls_list[level](gated))
            distance_maps.append(self.head_reg_list[level](gated))
            if len(self.cls_align) > 0:
                alignment_maps.append(self.cls_align[level](tower))
        with full_precision():
            if len(self.cls_align) > 0:
                scores = aligned_scores(join_levels(class_maps), join_levels(alignment_maps))
            else:
                scores = F.sigmoid(join_levels(class_maps))
            return self.join_outputs(scores, distance_maps, features)

    def weights(self, outputs: GridOutputs, assignment: Assignment) -> tuple[Tensor, Tensor]:
        return assignment.quality, assignment.quality


def _check_neck(
    in_channels: Sequence[int], strides: Sequence[int], towers: PicoFeat, feat_in_chan: int
) -> None:
    check_level_count(strides, in_channels, "fpn_stride")
    levels, width = len(in_channels), in_channels[0]
    if towers.widths[:levels] != list(in_channels):
        raise ConfigError(
            f"the neck gives {levels} levels of {width} channels. In 'conv_feat' set "
            f"'num_fpn_stride' to {levels}, and 'feat_in' and 'feat_out' to {width}.",
            key="conv_feat",
        )
    if feat_in_chan != width:
        raise ConfigError(f"set 'feat_in_chan' to the neck's width, {width}.", key="feat_in_chan")
