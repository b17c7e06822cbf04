"""Towers: the convolutions between the neck and the predictors of a dense head."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from paddle import ParamAttr, Tensor, nn
from paddle.nn.initializer import Normal
from paddle.regularizer import L2Decay
from paddle.vision.ops import DeformConv2D

from ppdet_lite.config import Count, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.layers.conv_norm import NormType, batch_norm, group_norm
from ppdet_lite.modeling.layers.deformable import deform, offset_conv
from ppdet_lite.modeling.layers.init import constant_parameter

_BIAS_LR_MULT = 2.0


class _DeformableConv(nn.Layer):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        bias = ParamAttr(learning_rate=_BIAS_LR_MULT, regularizer=L2Decay(0.0))
        self.conv_offset = offset_conv(in_channels, bias_attr=bias)
        self.conv_dcn = DeformConv2D(
            in_channels, out_channels, 3, 1, 1, weight_attr=Normal(std=0.01), bias_attr=bias
        )

    def forward(self, x: Tensor) -> Tensor:
        return deform(self.conv_dcn, x, self.conv_offset(x))


class _TowerBlock(nn.Layer):
    """Unlike `ConvNorm`, its convolution has a bias."""

    def __init__(self, inputs: int, outputs: int, norm: nn.Layer, deformable: bool) -> None:
        super().__init__()
        bias = ParamAttr(learning_rate=_BIAS_LR_MULT)
        self.conv: nn.Layer = (
            _DeformableConv(inputs, outputs)
            if deformable
            else ops.Conv2D(inputs, outputs, 3, 1, 1, weight_attr=Normal(std=0.01), bias_attr=bias)
        )
        self.norm = norm

    def forward(self, x: Tensor) -> Tensor:
        return ops.norm_act(self.conv(x), self.norm, "relu")


class Towers(nn.Layer):
    """The base of towers that are `num_convs` deep and `feat_out` wide."""

    def __init__(
        self,
        feat_in: Count = 256,
        feat_out: Count = 256,
        num_convs: Count = 4,
        norm_type: NormType | None = "bn",
    ) -> None:
        super().__init__()
        self.feat_in, self.feat_out = feat_in, feat_out
        self.num_convs, self.norm_type = num_convs, norm_type

    def new_norm(self, channels: int) -> nn.Layer:
        if self.norm_type == "gn":
            return group_norm(channels, ParamAttr(regularizer=L2Decay(0.0)))
        return batch_norm(channels) if self.norm_type else nn.Identity()

    def check_neck(self, in_channels: Sequence[int], key: str) -> None:
        """`key` is the head's name for these towers."""
        if set(in_channels) != {self.feat_in}:
            raise ConfigError(
                f"the neck's levels are {list(in_channels)} channels wide. They must be equally "
                f"wide, and '{key}' needs that width as 'feat_in'.",
                key=key,
            )


@register
class FCOSFeat(Towers):
    """A classification tower and a regression tower of 3x3 convolutions, shared by all levels."""

    def __init__(self, use_dcn: bool = False, **inherited: Any) -> None:
        super().__init__(**inherited)
        width = self.feat_out
        for depth in range(self.num_convs):
            for tower in ("cls", "reg"):
                inputs = width if depth else self.feat_in
                block = _TowerBlock(inputs, width, self.new_norm(width), use_dcn)
                self.add_sublayer(f"fcos_head_{tower}_tower_conv_{depth}", block)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        for_classes = for_boxes = x
        for depth in range(self.num_convs):
            for_classes = getattr(self, f"fcos_head_cls_tower_conv_{depth}")(for_classes)
            for_boxes = getattr(self, f"fcos_head_reg_tower_conv_{depth}")(for_boxes)
        return for_classes, for_boxes


class Scale(nn.Layer):
    """A learnt factor, stored as `name`, that fits a shared predictor to one level."""

    def __init__(self, name: str, *, trainable: bool = True) -> None:
        super().__init__()
        self.factor_name = name
        self.add_parameter(name, constant_parameter(self, 1.0, trainable=trainable))

    def forward(self, x: Tensor) -> Tensor:
        return x * getattr(self, self.factor_name).astype(x.dtype)


def add_scales(head: nn.Layer, strides: Sequence[int], *, trainable: bool = True) -> list[nn.Layer]:
    """Give `head` a `Scale` for each level, under the names that weights files use."""
    names = [f"p{stride.bit_length() - 1}_feat" for stride in strides]
    return [head.add_sublayer(name, Scale("scale_reg", trainable=trainable)) for name in names]
