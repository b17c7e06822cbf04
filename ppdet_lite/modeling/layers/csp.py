"""The cross stage partial block (Wang et al., 2020) of PP-YOLOv2 and YOLOX."""

from __future__ import annotations

import paddle
from paddle import Tensor, nn

from ppdet_lite.modeling.layers.conv_norm import ConvFactory


class CrossStage(nn.Layer):
    """Half of the channels pass through `blocks`, which weights files call `name`."""

    def __init__(
        self, in_channels: int, out_channels: int, blocks: nn.Layer, conv: ConvFactory, name: str
    ) -> None:
        super().__init__()
        half, self.blocks_name = out_channels // 2, name
        self.conv1, self.conv2 = conv(in_channels, half), conv(in_channels, half)
        self.add_sublayer(name, blocks)
        self.conv3 = conv(2 * half, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        processed = getattr(self, self.blocks_name)(self.conv1(x))
        return self.conv3(paddle.concat([processed, self.conv2(x)], axis=1))
