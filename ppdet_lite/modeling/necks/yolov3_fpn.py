"""The top-down neck of YOLOv3."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Literal

from paddle import Tensor, nn

from ppdet_lite.config import Between, Count, register
from ppdet_lite.modeling.backbones.darknet import leaky_conv_factory
from ppdet_lite.modeling.detector import ShapeSpec, from_input_shape
from ppdet_lite.modeling.layers.conv_norm import ConvFactory
from ppdet_lite.modeling.layers.pyramid import join_upsampled

_COARSEST_WIDTH = 512


class _DetectionBlock(nn.Layer):
    """`conv_module` computes the route to the next level, and `tip` this level's output."""

    def __init__(self, in_channels: int, width: int, conv: ConvFactory) -> None:
        super().__init__()
        self.conv_module = nn.Sequential(
            ("conv0", conv(in_channels, width)),
            ("conv1", conv(width, 2 * width, 3)),
            ("conv2", conv(2 * width, width)),
            ("conv3", conv(width, 2 * width, 3)),
            ("route", conv(2 * width, width)),
        )
        self.tip = conv(width, 2 * width, 3)


@register
class YOLOv3FPN(nn.Layer):
    """Its inputs are ordered from fine to coarse, and its outputs from coarse to fine.

    PaddleDetection has no `width_mult` here. At 1, this neck is larger than a MobileNet.
    """

    __shared__ = ("norm_type",)
    from_config = from_input_shape(channels="in_channels")

    def __init__(
        self,
        in_channels: Sequence[Count] = (256, 512, 1024),
        norm_type: Literal["bn", "sync_bn"] = "bn",
        freeze_norm: bool = False,
        width_mult: Annotated[float, Between(1 / 32)] = 1.0,
    ) -> None:
        super().__init__()
        conv = leaky_conv_factory(freeze_norm=freeze_norm)
        widths = [int(_COARSEST_WIDTH * width_mult) >> level for level in range(len(in_channels))]
        route_widths = [0, *widths[1:]]
        self.yolo_block = nn.LayerList(
            _DetectionBlock(channels + route, width, conv)
            for channels, route, width in zip(
                reversed(in_channels), route_widths, widths, strict=True
            )
        )
        self.yolo_transition = nn.LayerList(conv(*pair) for pair in pairwise(widths))
        self.out_shape = [ShapeSpec(2 * width) for width in widths]

    def forward(self, stages: Sequence[Tensor]) -> list[Tensor]:
        routes: list[Tensor] = []
        for level, x in enumerate(stages[::-1]):
            if routes:
                x = join_upsampled(self.yolo_transition[level - 1](routes[-1]), x)
            routes.append(self.yolo_block[level].conv_module(x))
        return [self.yolo_block[level].tip(route) for level, route in enumerate(routes)]
