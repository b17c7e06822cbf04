"""The modulated deformable convolution, DCNv2 (Zhu et al., 2019)."""

from __future__ import annotations

import paddle
from paddle import ParamAttr, Tensor, nn
from paddle.nn.initializer import Constant

from ppdet_lite.modeling import ops

_POINTS = 3 * 3
_MAX_OFFSET = 1e4  # in pixels of a feature map: outside any, and finite in float16


def offset_conv(channels: int, stride: int = 1, bias_attr: ParamAttr | None = None) -> nn.Layer:
    """Predicts the offset and the weight of each point of a 3x3 kernel. It starts at 0."""
    return ops.Conv2D(
        channels, 3 * _POINTS, 3, stride, 1, weight_attr=Constant(0.0), bias_attr=bias_attr
    )


def deform(conv: nn.Layer, x: Tensor, predicted: Tensor) -> Tensor:
    """Apply a `DeformConv2D` with what an `offset_conv` has predicted."""
    offsets, logits = paddle.split(predicted, [2 * _POINTS, _POINTS], axis=1)
    # The backward pass crashes on the NaNs of a diverging run.
    outside = paddle.full_like(offsets, _MAX_OFFSET)
    offsets = paddle.where(offsets.abs() < outside, offsets, outside)
    return conv(x, offsets, ops.activate(logits, "sigmoid"))
