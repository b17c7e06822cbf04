"""A depthwise-separable convolution whose four layers are siblings in a weights file."""

from __future__ import annotations

from paddle import Tensor, nn
from paddle.nn.initializer import KaimingUniform

from ppdet_lite.modeling import ops
from ppdet_lite.modeling.layers.conv_norm import fold_norm


class SeparableConv(nn.Layer):
    """A spatial convolution with a group for each output, then a 1x1 one, each with batch norm."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: int,
        stride: int = 1,
        *,
        act: ops.Activation,
        activate_output: bool = True,
    ) -> None:
        super().__init__()
        self.act = act
        self.output_act = act if activate_output else None
        self.dwconv = ops.Conv2D(
            in_channels,
            out_channels,
            kernel,
            stride,
            padding=(kernel - 1) // 2,
            groups=out_channels,
            weight_attr=KaimingUniform(),
            bias_attr=False,
        )
        self.bn1: nn.Layer = nn.BatchNorm2D(out_channels)
        self.pwconv = ops.Conv2D(
            out_channels, out_channels, 1, weight_attr=KaimingUniform(), bias_attr=False
        )
        self.bn2: nn.Layer = nn.BatchNorm2D(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        x = ops.norm_act(self.dwconv(x), self.bn1, self.act)
        return ops.norm_act(self.pwconv(x), self.bn2, self.output_act)

    def fuse(self) -> None:
        self.bn1 = fold_norm(self.dwconv, self.bn1)
        self.bn2 = fold_norm(self.pwconv, self.bn2)
