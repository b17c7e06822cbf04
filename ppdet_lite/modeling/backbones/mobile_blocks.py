"""The parts that MobileNet shares with other backbones for mobile devices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, NamedTuple

import paddle.nn.functional as F
from paddle import ParamAttr, Tensor, nn
from paddle.regularizer import L2Decay

from ppdet_lite.config import Between, Count
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.backbones.stages import parse_stages
from ppdet_lite.modeling.detector import ShapeSpec
from ppdet_lite.modeling.layers.conv_norm import ConvFactory, ConvNorm, batch_norm
from ppdet_lite.modeling.layers.init import make_divisible

Scale = Annotated[float, Between(1 / 32)]

ExtraWidths = Sequence[tuple[Count, Count]]

EXTRA_BLOCKS = ((256, 512), (128, 256), (128, 256), (64, 128))


class SequentialBackbone(nn.Layer):
    """A stem `conv1` and numbered blocks, some of whose outputs are the feature maps.

    `added_layers` names the blocks that the published classifier lacks, or has in another shape.
    """

    def __init__(self, stem: nn.Layer) -> None:
        super().__init__()
        self.conv1 = stem
        self.blocks: list[nn.Layer] = []
        self.shapes: list[ShapeSpec] = []
        self.expansions: dict[int, ShapeSpec] = {}
        self.added_layers: list[str] = []

    def append(
        self, name: str, block: nn.Layer, channels: int, stride: int, expanded: int | None = None
    ) -> None:
        """With `expanded`, its feature map is its wide inner one, from `block.with_expansion`."""
        previous = (self.shapes[-1].stride if self.shapes else None) or 2
        if expanded:
            self.expansions[len(self.blocks)] = ShapeSpec(expanded, previous)
        self.shapes.append(ShapeSpec(channels, previous * stride))
        self.blocks.append(self.add_sublayer(name, block))

    def append_lite_blocks(
        self,
        conv: ConvFactory,
        width: int,
        act: ops.Activation,
        widths: ExtraWidths,
        padding: int | str,
    ) -> None:
        """The classifier's last pointwise convolution, and then SSDLite's extra blocks."""
        blocks: list[tuple[nn.Layer, int, int]] = [
            (conv(self.shapes[-1].channels, width, act=act), width, 1)
        ]
        conv = partial(conv, act="relu6")
        for inner, channels in widths:
            block = nn.Sequential(
                ("pointwise_conv", conv(blocks[-1][1], inner)),
                ("depthwise_conv", conv(inner, channels, 3, 2, inner, padding=padding)),
                ("normal_conv", conv(channels, channels)),
            )
            blocks.append((block, channels, 2))
        for entry in blocks:
            self.added_layers.append(f"conv{len(self.blocks) + 2}")
            self.append(self.added_layers[-1], *entry)

    def select_outputs(self, feature_maps: int | Sequence[int], first_number: int) -> None:
        numbers = range(first_number, first_number + len(self.blocks))
        self.return_idx = parse_stages("feature_maps", feature_maps, numbers)
        self.out_shape = [self.expansions.get(n, self.shapes[n]) for n in self.return_idx]

    def forward(self, image: Tensor) -> list[Tensor]:
        x, maps = self.conv1(image), []
        for index, block in enumerate(self.blocks):
            if index in self.expansions and index in self.return_idx:
                feature, x = block.with_expansion(x)
            else:
                feature = x = block(x)
            maps.append(feature)
        return [maps[index] for index in self.return_idx]


class BlockSpec(NamedTuple):
    """One block in tables 1 and 2 of the MobileNetV3 paper."""

    kernel: int
    expanded: int
    channels: int
    stride: int = 1

    def scaled(self, scale: float, divisor: int = 8) -> BlockSpec:
        expanded, channels = (make_divisible(width * scale, divisor) for width in self[1:3])
        return self._replace(expanded=expanded, channels=channels)


@dataclass(frozen=True)
class MobileConvs:
    """The learning rates, weight decay and norms of a backbone's convolutions."""

    lr_mult_list: Sequence[float]
    conv_decay: float
    norm_decay: float
    freeze_norm: bool

    def __post_init__(self) -> None:
        if not self.lr_mult_list:
            raise ConfigError("lr_mult_list must list a multiplier.", key="lr_mult_list")

    def lr_mult(self, block: int) -> float:
        return self.lr_mult_list[min(block // 3, len(self.lr_mult_list) - 1)]

    def attr(self, lr_mult: float) -> ParamAttr:
        return ParamAttr(learning_rate=lr_mult, regularizer=L2Decay(self.conv_decay))

    def factory(self, lr_mult: float) -> ConvFactory:
        norm = partial(batch_norm, decay=self.norm_decay, lr_mult=lr_mult, frozen=self.freeze_norm)
        return partial(ConvNorm, weight_attr=self.attr(lr_mult), norm=norm)


class SqueezeExcite(nn.Layer):
    """Squeeze-and-excitation with a reduction ratio of 4. `slope` is that of its hard sigmoid."""

    def __init__(self, channels: int, attr: ParamAttr | None = None, slope: float = 1 / 6) -> None:
        super().__init__()
        self.slope = slope
        self.conv1 = ops.Conv2D(channels, channels // 4, 1, weight_attr=attr, bias_attr=attr)
        self.conv2 = ops.Conv2D(channels // 4, channels, 1, weight_attr=attr, bias_attr=attr)

    def forward(self, x: Tensor) -> Tensor:
        squeezed = ops.activate(self.conv1(ops.channel_means(x)), "relu")
        return ops.gate(x, F.hardsigmoid(self.conv2(squeezed), self.slope))
