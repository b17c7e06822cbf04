"""RepVGG: two branches in training that become one convolution for deployment."""

from __future__ import annotations

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn

from ppdet_lite.modeling import ops
from ppdet_lite.modeling.layers.conv_norm import ConvNorm
from ppdet_lite.modeling.layers.init import constant_parameter


class RepVggBlock(nn.Layer):
    """The sum of a 3x3 and a 1x1 branch; with `use_alpha` the second has a learnt weight."""

    def __init__(
        self, in_channels: int, out_channels: int, act: ops.Activation, *, use_alpha: bool = False
    ) -> None:
        super().__init__()
        self.act = act
        self.conv1 = ConvNorm(in_channels, out_channels, 3)
        self.conv2: ConvNorm | None = ConvNorm(in_channels, out_channels, 1)
        self.alpha = constant_parameter(self, 1.0) if use_alpha else None

    def forward(self, x: Tensor) -> Tensor:
        y = self.conv1(x)
        if self.conv2 is not None:
            y = y + self._times_alpha(self.conv2(x))
        return ops.activate(y, self.act)

    def fuse(self) -> None:
        if self.conv2 is None:
            return
        self.conv1.fuse()
        self.conv2.fuse()
        conv3x3, conv1x1 = self.conv1.conv, self.conv2.conv
        with paddle.no_grad():
            padded = F.pad(self._times_alpha(conv1x1.weight), [1, 1, 1, 1])
            conv3x3.weight.set_value(conv3x3.weight + padded)
            conv3x3.bias.set_value(conv3x3.bias + self._times_alpha(conv1x1.bias))
        self.conv2 = self.alpha = None

    def _times_alpha(self, x: Tensor) -> Tensor:
        return x if self.alpha is None else x * self.alpha.astype(x.dtype)
