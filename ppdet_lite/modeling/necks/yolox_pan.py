"""The path aggregation network of YOLOX."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from paddle import Tensor, nn

from ppdet_lite.config import NonNegative, register
from ppdet_lite.modeling.backbones.csp_darknet import SiLU, csp_layer, spatial_conv
from ppdet_lite.modeling.detector import ShapeSpec, from_input_shape
from ppdet_lite.modeling.layers.conv_norm import conv_block
from ppdet_lite.modeling.layers.pyramid import aggregate_paths


@register
class YOLOCSPPAN(nn.Layer):
    """Its outputs have the shapes of its inputs, which are ordered from fine to coarse."""

    __shared__ = ("depth_mult", "act")
    from_config = from_input_shape(shapes="levels")

    def __init__(
        self,
        levels: Sequence[ShapeSpec],
        depth_mult: NonNegative = 1.0,
        depthwise: bool = False,
        act: SiLU = "silu",
    ) -> None:
        super().__init__()
        csp = partial(csp_layer, depth=round(3 * depth_mult), depthwise=depthwise)
        pairs = list(pairwise(level.channels for level in levels))
        self.lateral_convs = nn.LayerList(conv_block(coarse, fine) for fine, coarse in pairs[::-1])
        self.fpn_blocks = nn.LayerList(csp(2 * fine, fine) for fine, _ in pairs[::-1])
        self.downsample_convs = nn.LayerList(
            spatial_conv(fine, fine, 3, 2, depthwise=depthwise) for fine, _ in pairs
        )
        self.pan_blocks = nn.LayerList(csp(2 * fine, coarse) for fine, coarse in pairs)
        self.out_shape = list(levels)

    def forward(self, stages: Sequence[Tensor]) -> list[Tensor]:
        return aggregate_paths(
            stages, self.lateral_convs, self.fpn_blocks, self.downsample_convs, self.pan_blocks
        )
