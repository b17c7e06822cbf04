"""CSPDarknet, the backbone of YOLOX (Ge et al., 2021), and the blocks of its neck and head."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

from paddle import Tensor, nn

from ppdet_lite.config import Between, NonNegative, register
from ppdet_lite.modeling.backbones.stages import Residual, parse_stages, run_stages
from ppdet_lite.modeling.detector import ShapeSpec
from ppdet_lite.modeling.grid import height_and_width
from ppdet_lite.modeling.layers.conv_norm import conv_block
from ppdet_lite.modeling.layers.csp import CrossStage
from ppdet_lite.modeling.layers.init import start_depthwise_as_identity
from ppdet_lite.modeling.layers.pyramid import PyramidPooling, check_even_size

SiLU = Literal["silu", "swish"]
"""PaddleDetection's YOLOX takes any activation, and always computes this one."""


class _Stage(NamedTuple):
    width: int
    depth: int


_STEM_WIDTH = 64
_EARLY = (_Stage(128, 3), _Stage(256, 6), _Stage(512, 9))
_STAGES = {
    "X": (_Stage(128, 3), _Stage(256, 9), _Stage(512, 9), _Stage(1024, 3)),
    "P5": (*_EARLY, _Stage(1024, 3)),
    "P6": (*_EARLY, _Stage(768, 3), _Stage(1024, 3)),
}


def spatial_conv(
    in_channels: int, channels: int, kernel: int = 3, stride: int = 1, *, depthwise: bool
) -> nn.Layer:
    if not depthwise:
        return conv_block(in_channels, channels, kernel, stride)
    per_channel = conv_block(in_channels, in_channels, kernel, stride, groups=in_channels)
    start_depthwise_as_identity(per_channel)
    return nn.Sequential(("dw_conv", per_channel), ("pw_conv", conv_block(in_channels, channels)))


def csp_layer(
    in_channels: int, channels: int, depth: int, *, depthwise: bool, shortcut: bool = False
) -> nn.Layer:
    half, block = channels // 2, Residual if shortcut else nn.Sequential
    blocks = [
        block(
            ("conv1", conv_block(half, half)),
            ("conv2", spatial_conv(half, half, depthwise=depthwise)),
        )
        for _ in range(depth)
    ]
    return CrossStage(in_channels, channels, nn.Sequential(*blocks), conv_block, "bottlenecks")


class _Focus(nn.Layer):
    """Moves each 2 x 2 pixels into the channels, column by column, and convolves them."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = conv_block(12, channels, 3)

    def forward(self, image: Tensor) -> Tensor:
        check_even_size(image)
        height, width = height_and_width(image)
        squares = image.reshape([-1, 3, height // 2, 2, width // 2, 2])
        return self.conv(squares.transpose([0, 5, 3, 1, 2, 4]).flatten(1, 3))


class _Pooling(PyramidPooling):
    def __init__(self, channels: int) -> None:
        super().__init__(conv_block(channels // 2 * 4, channels), "conv2")
        self.conv1 = conv_block(channels, channels // 2)

    def forward(self, x: Tensor) -> Tensor:
        return PyramidPooling.forward(self, self.conv1(x))


@register
class CSPDarkNet(nn.Layer):
    """Stage n, counted from 1, has a stride of 2**(n + 1). `P5` and `P6` are YOLOv5's layouts."""

    __shared__ = ("depth_mult", "width_mult", "act")

    def __init__(
        self,
        arch: Literal["X", "P5", "P6"] = "X",
        depth_mult: NonNegative = 1.0,
        width_mult: Annotated[float, Between(1 / 64)] = 1.0,
        depthwise: bool = False,
        act: SiLU = "silu",
        return_idx: Sequence[int] = (2, 3, 4),
    ) -> None:
        super().__init__()
        specs, width = _STAGES[arch], int(_STEM_WIDTH * width_mult)
        self.return_idx = parse_stages("return_idx", return_idx, range(1, len(specs) + 1))
        is_x = arch == "X"
        self.stem = _Focus(width) if is_x else spatial_conv(3, width, 6, 2, depthwise=depthwise)
        self.stages, shapes = [], []
        for number, spec in enumerate(specs, start=1):
            in_width, width = width, int(spec.width * width_mult)
            depth, is_last = max(round(spec.depth * depth_mult), 1), number == len(specs)
            csp = csp_layer(
                width, width, depth, depthwise=depthwise, shortcut=not (is_last and is_x)
            )
            parts = [
                ("conv", spatial_conv(in_width, width, 3, 2, depthwise=depthwise)),
                ("csp", csp),
            ]
            if is_last:
                parts.insert(1 if is_x else 2, ("spp" if is_x else "sppf", _Pooling(width)))
            for place, (kind, layer) in enumerate(parts, start=2 * number - 1):
                self.add_sublayer(f"layers{place}.stage{number}.{kind}_layer", layer)
            self.stages.append(nn.Sequential(*(layer for _, layer in parts)))
            shapes.append(ShapeSpec(width, 2 << number))
        self.out_shape = [shapes[index] for index in self.return_idx]

    def forward(self, image: Tensor) -> list[Tensor]:
        return run_stages(self.stem(image), self.stages, self.return_idx)
