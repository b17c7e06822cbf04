"""The top-down necks of YOLOv3, PP-YOLO (Long et al., 2020) and PP-YOLO tiny."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal

import paddle
from paddle import Tensor, nn

from ppdet_lite.config import Between, Count, Fraction, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.backbones.darknet import leaky_conv_factory
from ppdet_lite.modeling.detector import ShapeSpec, from_input_shape
from ppdet_lite.modeling.grid import height_and_width
from ppdet_lite.modeling.layers.conv_norm import ConvFactory
from ppdet_lite.modeling.layers.drop_block import DropBlock
from ppdet_lite.modeling.layers.init import start_depthwise_as_identity
from ppdet_lite.modeling.layers.pyramid import PyramidPooling, join_upsampled
from ppdet_lite.modeling.tensors import device_cache

_COARSEST_WIDTH = 512

NamedLayers = list[tuple[str, nn.Layer]]


class _TopDown(nn.Layer):
    """Its inputs are ordered from fine to coarse, and its outputs from coarse to fine."""

    __shared__ = ("norm_type",)
    from_config = from_input_shape(channels="in_channels")

    def __init__(self) -> None:
        super().__init__()
        self.yolo_block, self.yolo_transition = nn.LayerList(), nn.LayerList()
        self.out_shape: list[ShapeSpec] = []

    def add_level(self, route: NamedLayers, tip: nn.Layer, channels: int) -> None:
        """`route` leads to the next level, and through `tip` to this level's output."""
        self.yolo_block.append(nn.Sequential(("conv_module", nn.Sequential(*route)), ("tip", tip)))
        self.out_shape.append(ShapeSpec(channels))

    def forward(self, stages: Sequence[Tensor]) -> list[Tensor]:
        routes: list[Tensor] = []
        for level, x in enumerate(stages[::-1]):
            if routes:
                x = join_upsampled(self.yolo_transition[level - 1](routes[-1]), x)
            routes.append(self.yolo_block[level].conv_module(x))
        return [self.yolo_block[level].tip(route) for level, route in enumerate(routes)]


def _five_convs(channels: int, width: int, conv: ConvFactory, pointwise: Any) -> NamedLayers:
    return [
        ("conv0", pointwise(channels, width)),
        ("conv1", conv(width, 2 * width, 3)),
        ("conv2", pointwise(2 * width, width)),
        ("conv3", conv(width, 2 * width, 3)),
        ("route", pointwise(2 * width, width)),
    ]


@register
class YOLOv3FPN(_TopDown):
    """PaddleDetection has no `width_mult` here. At 1, this neck is larger than a MobileNet."""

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
        for level, (channels, width) in enumerate(zip(in_channels[::-1], widths, strict=True)):
            route = _five_convs(channels + (width if level else 0), width, conv, conv)
            self.add_level(route, conv(width, 2 * width, 3), 2 * width)
        for level, width in enumerate(widths[1:]):
            self.yolo_transition.append(conv(widths[level], width))


class _CoordConv(nn.Layer):
    """A convolution that also sees each position's x and y (Liu et al., 2018)."""

    def __init__(self, conv: ConvFactory, in_channels: int, *shape: int) -> None:
        super().__init__()
        self.conv = conv(in_channels + 2, *shape)

    def forward(self, x: Tensor) -> Tensor:
        planes = paddle.zeros_like(x[:, :2]) + _coordinates(*height_and_width(x)).astype(x.dtype)
        return self.conv(paddle.concat([x, planes], axis=1))


@device_cache(maxsize=64)
def _coordinates(height: int, width: int) -> Tensor:
    """[2, H, W]. They run from -1 to only -0.5, which the published weights were trained on."""
    rows, columns = (paddle.arange(side).astype("float32") for side in (height, width))
    y, x = paddle.meshgrid(*(one / (2 * one.max()).clip(min=1.0) - 1 for one in (rows, columns)))
    return paddle.stack([x, y])


@register
class PPYOLOFPN(_TopDown):
    """YOLOv3's neck with CoordConv, SPP and DropBlock. Small models have `conv_block_num: 0`."""

    def __init__(
        self,
        in_channels: Sequence[Count] = (512, 1024, 2048),
        norm_type: Literal["bn", "sync_bn"] = "bn",
        freeze_norm: bool = False,
        coord_conv: bool = False,
        conv_block_num: Literal[0, 2] = 2,
        drop_block: bool = False,
        block_size: Count = 3,
        keep_prob: Fraction = 0.9,
        spp: bool = False,
    ) -> None:
        super().__init__()
        conv = leaky_conv_factory(freeze_norm=freeze_norm)
        coord: Any = partial(_CoordConv, conv) if coord_conv else conv
        for level, channels in enumerate(in_channels[::-1]):
            width = 64 << (len(in_channels) - level)
            if level:
                self.yolo_transition.append(conv(2 * width, _COARSEST_WIDTH >> level))
                channels += _COARSEST_WIDTH >> level
            if conv_block_num:
                route = _five_convs(channels, width, conv, coord)
                spp_place, spp_width, drop_place = 3, width, 2 if level else 4
            else:
                route = [("route", coord(channels, width))]
                spp_place, spp_width, drop_place = 0, channels, 0
            if drop_block:
                route.insert(drop_place, ("dropblock", DropBlock(block_size, keep_prob)))
            if spp and not level:
                route.insert(spp_place, ("spp", PyramidPooling(conv(4 * spp_width, spp_width))))
            self.add_level(route, coord(width, 2 * width, 3), 2 * width)


@register
class PPYOLOTinyFPN(_TopDown):
    """Depthwise separable blocks, whose widths are listed from coarse to fine."""

    def __init__(
        self,
        in_channels: Sequence[Count] = (24, 56, 80),
        detection_block_channels: Sequence[Count] = (160, 128, 96),
        norm_type: Literal["bn", "sync_bn"] = "bn",
        drop_block: bool = False,
        block_size: Count = 3,
        keep_prob: Fraction = 0.9,
        spp: bool = False,
    ) -> None:
        super().__init__()
        if len(detection_block_channels) < len(in_channels):
            raise ConfigError(
                f"list a width for each of the backbone's {len(in_channels)} feature maps.",
                key="detection_block_channels",
            )
        conv, coarsest = leaky_conv_factory(), in_channels[-1]
        self.spp = PyramidPooling(conv(4 * coarsest, coarsest)) if spp else nn.Identity()
        for level, channels in enumerate(in_channels[::-1]):
            width, name = detection_block_channels[level], f"yolo_block.{level}"
            if level:
                coarser = detection_block_channels[level - 1]
                self.yolo_transition.append(conv(coarser, coarser))
                channels += coarser
            route: NamedLayers = [
                ("dropblock", DropBlock(block_size, keep_prob if drop_block else 1)),
                (f"{name}.0", conv(channels, width)),
                (f"{name}.1", conv(width, width, 5, groups=width)),
                (f"{name}.2", conv(width, width)),
                (f"{name}.route", conv(width, width, 5, groups=width)),
            ]
            self.add_level(route, conv(width, width), width)
        start_depthwise_as_identity(self)

    def forward(self, stages: Sequence[Tensor]) -> list[Tensor]:
        return _TopDown.forward(self, [*stages[:-1], self.spp(stages[-1])])
