"""D-FINE's neck: RT-DETR's, with YOLOv9's fusion block and YOLOv10's downsampling."""

from __future__ import annotations

import paddle
from paddle import Tensor, nn

from ppdet_lite.config import register
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.layers.conv_norm import conv_block
from ppdet_lite.modeling.necks.hybrid_encoder import CSPRepBlock, HybridEncoder


class _RepNCSPELAN4(nn.Layer):
    """Half of the channels pass through two CSP blocks in turn, and all results are merged."""

    def __init__(self, width: int, inner: int, blocks: int, act: ops.Activation) -> None:
        super().__init__()
        self.conv1 = conv_block(2 * width, 2 * width)
        self.csp_rep1 = CSPRepBlock(width, inner, inner, blocks, act)
        self.conv2 = conv_block(inner, inner, 3)
        self.csp_rep2 = CSPRepBlock(inner, inner, inner, blocks, act)
        self.conv3 = conv_block(inner, inner, 3)
        self.conv4 = conv_block(2 * (width + inner), width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv1(x)
        first = self.conv2(self.csp_rep1(paddle.split(x, 2, axis=1)[1]))
        second = self.conv3(self.csp_rep2(first))
        return self.conv4(paddle.concat([x, first, second], axis=1))


@register
class DFINEEncoder(HybridEncoder):
    """It takes the keys of `HybridEncoder`."""

    def _new_lateral(self) -> nn.Layer:
        return conv_block(self.hidden_dim, self.hidden_dim, act=None)

    def _new_downsample(self) -> nn.Layer:
        width = self.hidden_dim
        return nn.Sequential(
            ("conv1", conv_block(width, width, act=None)),
            ("conv2", conv_block(width, width, 3, 2, groups=width, act=None)),
        )

    def _new_fusion(self, expansion: float, blocks: int, act: ops.Activation) -> nn.Layer:
        inner = max(int(self.hidden_dim * expansion / 2), 1)
        return _RepNCSPELAN4(self.hidden_dim, inner, blocks, act)
