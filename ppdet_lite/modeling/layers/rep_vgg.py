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
        self,
        in_channels: int,
        out_channels: int,
        act: ops.Activation | None,
        *,
        use_alpha: bool = False,
    ) -> None:
        super().__init__()
        self.act = act
        self.conv1 = ConvNorm(in_channels, out_channels, 3)
        self.conv2: ConvNorm | None = ConvNorm(in_channels, out_channels, 1)
        self.alpha = constant_parameter(self, 1.0) if use_alpha else None

    def forward(self, x: Tensor) -> Tensor:
        y = self.conv1(x)
        if self.conv2 is not None:
            y = y + self._weighted(self.conv2(x))
        return ops.activate(y, self.act)

    def fuse(self) -> None:
        if self.conv2 is None:
            return
        self.conv1.fuse()
        self.conv2.fuse()
        wide, narrow = self.conv1.conv, self.conv2.conv
        with paddle.no_grad():
            wide.weight.set_value(wide.weight + F.pad(self._weighted(narrow.weight), [1, 1, 1, 1]))
            wide.bias.set_value(wide.bias + self._weighted(narrow.bias))
        self.conv2 = self.alpha = None

    def _weighted(self, x: Tensor) -> Tensor:
        return x if self.alpha is None else x * self.alpha.astype(x.dtype)
