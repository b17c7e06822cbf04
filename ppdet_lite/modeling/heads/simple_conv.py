"""The auxiliary head that guides PP-YOLOE+ t in training."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import paddle.nn.functional as F
from paddle import Tensor, nn
from paddle.nn.initializer import KaimingNormal

from ppdet_lite.config import Count, Fraction, register
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.grid import GridOutputs
from ppdet_lite.modeling.heads.grid_head import join_levels, join_side_logits
from ppdet_lite.modeling.layers import (
    ConvNorm,
    NormType,
    constant_parameter,
    full_precision,
    group_norm,
    per_class,
    predictor,
    prior_bias,
)


class _Scale(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.scale = constant_parameter(self, 1.0)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale.astype(x.dtype)


@register
class SimpleConvHead(nn.Layer):
    """Two towers, for classes and for boxes, that all levels share."""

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

        def unit(in_channels: int) -> ConvNorm:
            return ConvNorm(
                in_channels,
                feat_out,
                3,
                act=activation,
                weight_attr=KaimingNormal(),
                norm=group_norm if norm_type == "gn" else nn.BatchNorm2D,
                names=("conv", "norm"),
            )

        widths = [feat_in] + [feat_out] * (num_convs - 1)
        self.cls_convs = nn.Sequential(*map(unit, widths))
        self.reg_convs = nn.Sequential(*map(unit, widths))
        self.gfl_cls = per_class(predictor(feat_out, num_classes, 3, bias=prior_bias(prior_prob)))
        self.gfl_reg = predictor(feat_out, 4 * (reg_max + 1), 3)
        self.scales = nn.LayerList(_Scale() for _ in fpn_strides)

    def forward(self, features: Sequence[Tensor], main: GridOutputs) -> GridOutputs:
        """Other predictions for the grid of the `main` head."""
        class_maps = [self.gfl_cls(self.cls_convs(x)) for x in features]
        side_maps = [
            self.scales[level](self.gfl_reg(self.reg_convs(x))) for level, x in enumerate(features)
        ]
        with full_precision():
            return main._replace(
                scores=F.sigmoid(join_levels(class_maps)),
                side_logits=join_side_logits(side_maps, self.reg_max + 1),
            )
