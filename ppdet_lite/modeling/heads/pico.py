"""The two versions of PicoDet's head (Yu et al., 2021)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn
from paddle.nn.initializer import Normal

from ppdet_lite.config import Count, Epochs, NonNegative, component, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.assigners.matching import Assigner, Assignment
from ppdet_lite.modeling.grid import GridOutputs, join_levels
from ppdet_lite.modeling.heads.gfl import GeneralizedFocalHead
from ppdet_lite.modeling.heads.grid_head import GatedStem
from ppdet_lite.modeling.heads.towers import Towers, add_scales
from ppdet_lite.modeling.layers.conv_norm import ConvNorm, SeparableConv
from ppdet_lite.modeling.layers.init import per_class, predictor, start_depthwise_as_identity
from ppdet_lite.modeling.layers.precision import full_precision
from ppdet_lite.modeling.ops.scores import aligned_scores


@register
class PicoFeat(Towers):
    """A tower of depthwise-separable convolutions for each level."""

    def __init__(
        self,
        feat_out: Count = 96,
        num_fpn_stride: Count = 3,
        num_convs: Count = 2,
        share_cls_reg: bool = False,
        act: ops.Activation = "hard_swish",
        use_se: bool = False,
        **inherited: Any,
    ) -> None:
        super().__init__(feat_out=feat_out, num_convs=num_convs, **inherited)
        if not share_cls_reg:
            raise ConfigError(
                "separate towers are not supported. Set 'share_cls_reg: true'.", key="share_cls_reg"
            )
        if self.feat_in != feat_out:
            raise ConfigError(f"'feat_out' must equal 'feat_in', {self.feat_in}.", key="feat_out")
        self.widths = [feat_out] * num_fpn_stride
        init, names = Normal(std=0.01), ("conv", "norm")
        conv = partial(ConvNorm, feat_out, feat_out, act=act, weight_attr=init, names=names)
        self.se = nn.LayerList(GatedStem(feat_out, conv()) for _ in self.widths) if use_se else None
        for level in range(num_fpn_stride):
            depthwise = [conv(5, groups=feat_out, norm=self.new_norm) for _ in range(num_convs)]
            pointwise = [conv(norm=self.new_norm) for _ in range(num_convs)]
            self.add_sublayer(f"cls_conv_dw{level}", nn.LayerList(depthwise))
            self.add_sublayer(f"cls_conv_pw{level}", nn.LayerList(pointwise))
        start_depthwise_as_identity(self)

    def check_neck(self, in_channels: Sequence[int], key: str) -> None:
        levels, width = len(in_channels), in_channels[0]
        if self.widths[:levels] != list(in_channels):
            raise ConfigError(
                f"the neck gives {levels} levels of {width} channels. In '{key}' set "
                f"'num_fpn_stride' to {levels}, and 'feat_in' and 'feat_out' to {width}.",
                key=key,
            )

    def forward(self, x: Tensor, level: int) -> tuple[Tensor, Tensor]:
        """The tower's output, before and after its channel gate."""
        pointwise = getattr(self, f"cls_conv_pw{level}")
        for depth, depthwise in enumerate(getattr(self, f"cls_conv_dw{level}")):
            x = pointwise[depth](depthwise(x))
        if self.se is None:
            return x, x
        return x, self.se[level](x, ops.channel_means(x))


class _PicoBase(GeneralizedFocalHead):
    def __init__(
        self,
        conv_feat: PicoFeat = component("PicoFeat"),
        feat_in_chan: Count = 96,
        **inherited: Any,
    ) -> None:
        super().__init__(conv_feat=conv_feat, **inherited)
        self.width = width = conv_feat.feat_out
        if feat_in_chan != width:
            raise ConfigError(f"set it to the neck's width, {width}.", key="feat_in_chan")


@register
class PicoHead(_PicoBase):
    """The first version, in which one convolution predicts a level's classes and distances."""

    def __init__(self, assigner: Assigner = component("SimOTAAssigner"), **inherited: Any) -> None:
        super().__init__(assigner=assigner, **inherited)
        if self.conv_feat.se is not None:
            raise ConfigError("only PicoHeadV2 has a use for 'use_se'.", key="conv_feat")
        self.check_class_loss(use_sigmoid=True)
        add_scales(self, self.strides, trainable=False)  # unused, but weights files hold them
        self.widths = [self.num_classes, 4 * (self.reg_max + 1)]
        for level in range(len(self.strides)):
            conv = predictor(self.width, sum(self.widths), 1, bias=self.class_bias)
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
class PicoHeadV2(_PicoBase):
    """`eval_size` is ignored: the anchor points follow the size of the input."""

    __shared__ = (*_PicoBase.__shared__, "eval_size")
    __inject__ = (*_PicoBase.__inject__, "static_assigner")

    def __init__(
        self,
        use_align_head: bool = True,
        static_assigner_epoch: Epochs = 60,
        static_assigner: Assigner = component("ATSSAssigner"),
        assigner: Assigner = component("TaskAlignedAssigner"),
        act: ops.Activation = "hard_swish",
        grid_cell_scale: NonNegative = 5.0,
        eval_size: Sequence[Count] | None = None,
        **inherited: Any,
    ) -> None:
        super().__init__(assigner=assigner, **inherited)
        self.check_class_loss(use_sigmoid=False)
        self.static_assigner, self.static_assigner_epoch = static_assigner, static_assigner_epoch
        self.anchor_scale, width, levels = grid_cell_scale, self.width, self.strides
        self.head_cls_list = nn.LayerList(
            per_class(predictor(width, self.num_classes, 1, bias=self.class_bias)) for _ in levels
        )
        self.head_reg_list = nn.LayerList(
            predictor(width, 4 * (self.reg_max + 1), 1) for _ in levels
        )
        self.cls_align = nn.LayerList(
            SeparableConv(width, 1, 5, act=act, activate_output=False)
            for _ in (levels if use_align_head else ())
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
