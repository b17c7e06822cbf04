"""Squeeze-and-excitation blocks, which rescale channels by a function of their means."""

from __future__ import annotations

import paddle.nn.functional as F
from paddle import ParamAttr, Tensor, nn

from ppdet_lite.modeling import ops
from ppdet_lite.modeling.layers.init import predictor


class SqueezeExcite(nn.Layer):
    """An SE block with a reduction ratio of 4. `slope` is that of its hard sigmoid."""

    def __init__(self, channels: int, attr: ParamAttr | None = None, slope: float = 1 / 6) -> None:
        super().__init__()
        self.slope = slope
        self.conv1 = ops.Conv2D(channels, channels // 4, 1, weight_attr=attr, bias_attr=attr)
        self.conv2 = ops.Conv2D(channels // 4, channels, 1, weight_attr=attr, bias_attr=attr)

    def forward(self, x: Tensor) -> Tensor:
        squeezed = ops.activate(self.conv1(F.adaptive_avg_pool2d(x, 1)), "relu")
        return x * F.hardsigmoid(self.conv2(squeezed), self.slope)


class EffectiveSE(nn.Layer):
    """An SE block without channel reduction."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.fc = ops.Conv2D(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x * F.hardsigmoid(self.fc(F.adaptive_avg_pool2d(x, 1)))


class GatedStem(nn.Layer):
    """A channel gate that starts at 0.5, then `conv`. Several stems share the channel `means`."""

    def __init__(self, channels: int, conv: nn.Layer) -> None:
        super().__init__()
        self.fc = predictor(channels, channels, 1, std=0.001)
        self.conv = conv

    def forward(self, x: Tensor, means: Tensor) -> Tensor:
        return self.conv(x * F.sigmoid(self.fc(means)))
