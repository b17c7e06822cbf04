"""Squeeze-and-excitation: rescaling channels by a function of their means."""

from __future__ import annotations

import paddle.nn.functional as F
from paddle import ParamAttr, Tensor, nn

from ppdet_lite.modeling import ops
from ppdet_lite.modeling.layers.init import predictor


class SqueezeExcite(nn.Layer):
    """A gate with a bottleneck of a quarter of the channels. `slope` is its hard sigmoid's."""

    def __init__(self, channels: int, attr: ParamAttr | None = None, slope: float = 1 / 6) -> None:
        super().__init__()
        self.slope = slope
        self.conv1 = ops.Conv2D(channels, channels // 4, 1, weight_attr=attr, bias_attr=attr)
        self.conv2 = ops.Conv2D(channels // 4, channels, 1, weight_attr=attr, bias_attr=attr)

    def forward(self, x: Tensor) -> Tensor:
        squeezed = ops.activate(self.conv1(ops.global_avg_pool(x)), "relu")
        return ops.scale_channels(x, F.hardsigmoid(self.conv2(squeezed), self.slope))


class EffectiveSE(nn.Layer):
    """A gate with no bottleneck."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.fc = ops.Conv2D(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return ops.scale_channels(x, ops.activate(self.fc(ops.global_avg_pool(x)), "hardsigmoid"))


class GatedStem(nn.Layer):
    """A gate that starts half open, then `conv`. It is given the means, as stems share them."""

    def __init__(self, channels: int, conv: nn.Layer) -> None:
        super().__init__()
        self.fc = predictor(channels, channels, 1, std=0.001)
        self.conv = conv

    def forward(self, x: Tensor, means: Tensor) -> Tensor:
        return self.conv(ops.scale_channels(x, ops.activate(self.fc(means), "sigmoid")))
