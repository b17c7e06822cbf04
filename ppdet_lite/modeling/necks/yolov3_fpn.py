"""The top-down neck of YOLOv3."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Annotated, Any, Literal

from paddle import Tensor, nn

from ppdet_lite.config import Between, Count, register
from ppdet_lite.modeling.backbones.darknet import Unit, leaky_unit
from ppdet_lite.modeling.detector import ShapeSpec
from ppdet_lite.modeling.layers import join_upsampled

_COARSEST_WIDTH = 512


class _Level(nn.Layer):
    """`conv_module` gives what is passed down, and `tip` turns that into the level's output."""

    def __init__(self, in_channels: int, width: int, unit: Unit) -> None:
        super().__init__()
        self.conv_module = nn.Sequential(
            ("conv0", unit(in_channels, width)),
            ("conv1", unit(width, 2 * width, 3)),
            ("conv2", unit(2 * width, width)),
            ("conv3", unit(width, 2 * width, 3)),
            ("route", unit(2 * width, width)),
        )
        self.tip = unit(width, 2 * width, 3)


@register
class YOLOv3FPN(nn.Layer):
    """Takes levels from fine to coarse, and gives them from coarse to fine.

    `width_mult` is ours. The published models have 1, at which this neck outweighs a MobileNet.
    """

    __shared__ = ("norm_type",)

    def __init__(
        self,
        in_channels: Sequence[Count] = (256, 512, 1024),
        norm_type: Literal["bn", "sync_bn"] = "bn",
        freeze_norm: bool = False,
        width_mult: Annotated[float, Between(1 / 32)] = 1.0,
    ) -> None:
        super().__init__()
        unit = leaky_unit(freeze_norm=freeze_norm)
        widths = [int(_COARSEST_WIDTH * width_mult) >> level for level in range(len(in_channels))]
        passed_down = [0, *widths[1:]]
        self.yolo_block = nn.LayerList(
            _Level(own + passed, width, unit)
            for own, passed, width in zip(reversed(in_channels), passed_down, widths, strict=True)
        )
        self.yolo_transition = nn.LayerList(unit(*pair) for pair in pairwise(widths))
        self.out_shape = [ShapeSpec(2 * width) for width in widths]

    @classmethod
    def from_config(
        cls, section: Mapping[str, Any], input_shape: Sequence[ShapeSpec]
    ) -> dict[str, Any]:
        return {"in_channels": [level.channels for level in input_shape]}

    def forward(self, stages: Sequence[Tensor]) -> list[Tensor]:
        routes: list[Tensor] = []
        for level, x in enumerate(stages[::-1]):
            if routes:
                x = join_upsampled(self.yolo_transition[level - 1](routes[-1]), x)
            routes.append(self.yolo_block[level].conv_module(x))
        return [self.yolo_block[level].tip(route) for level, route in enumerate(routes)]
