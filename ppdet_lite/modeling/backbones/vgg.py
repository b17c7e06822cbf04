"""VGG (Simonyan and Zisserman, 2015), with SSD's changes and extra blocks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

import paddle
import paddle.nn.functional as F
from paddle import ParamAttr, Tensor, nn
from paddle.nn.initializer import Constant

from ppdet_lite import paddle_api
from ppdet_lite.config import Count, NonNegativeInt, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.detector import ShapeSpec
from ppdet_lite.modeling.layers.precision import full_precision, to_float32

_CONVS = {16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}
_WIDTHS = (64, 128, 256, 512, 512)
_FC_WIDTH = 1024
_NO_NORM = -1


class ExtraBlock(NamedTuple):
    """A 1x1 convolution to `inner` channels, and one to `channels` that shrinks the map."""

    inner: int
    channels: int
    padding: int
    stride: int
    kernel: int = 3


class _ConvReLU(ops.Conv2D):
    def forward(self, x: Tensor) -> Tensor:
        self._check_size(x)
        return ops.activate(ops.Conv2D.forward(self, x), "relu")

    @paddle.jit.not_to_static
    def _check_size(self, x: Tensor) -> None:
        _, padding, _ = paddle_api.stride_padding_groups(self)
        if 0 < min(x.shape[2:]) < self.weight.shape[2] - 2 * padding:
            raise ConfigError(
                "The images are too small for this SSD's last levels. Resize them to 300 pixels."
            )


def extra_block(in_channels: int, block: ExtraBlock, names: tuple[str, str]) -> nn.Layer:
    second = _ConvReLU(block.inner, block.channels, block.kernel, block.stride, block.padding)
    return nn.Sequential((names[0], _ConvReLU(in_channels, block.inner, 1)), (names[1], second))


class _L2Norm(nn.Layer):
    """Gives each position's features a length of 1, and then scales each channel."""

    def __init__(self, channels: int, scale: float) -> None:
        super().__init__()
        self.scale = self.create_parameter([channels], ParamAttr(initializer=Constant(scale)))

    def forward(self, x: Tensor) -> Tensor:
        with full_precision():
            x, scale = to_float32(x), to_float32(self.scale).reshape([-1, 1, 1])
            return x / (x * x).sum(axis=1, keepdim=True).clip(min=1e-12).sqrt() * scale


@register
class VGG(nn.Layer):
    """Returns the fourth stage, `fc7` and each extra block.

    `normalizations` are the initial scales of these maps after an L2 norm, or -1 for no norm.
    `extra_block_filters` are each block's two widths, padding, stride and kernel.
    """

    def __init__(
        self,
        depth: Literal[16, 19] = 16,
        normalizations: Sequence[float] = (20, -1, -1, -1, -1, -1),
        extra_block_filters: Sequence[tuple[Count, Count, NonNegativeInt, Count, Count]] = (
            (256, 512, 1, 2, 3), (128, 256, 1, 2, 3), (128, 256, 0, 1, 3), (128, 256, 0, 1, 3),
        ),
    ) -> None:  # fmt: skip
        super().__init__()
        self.stages, channels = [], 3
        for index, (count, width) in enumerate(zip(_CONVS[depth], _WIDTHS, strict=True)):
            stage = nn.Sequential(*(
                (f"conv{n}", _ConvReLU(width if n else channels, width, 3, padding=1))
                for n in range(count)
            ))  # fmt: skip
            self.stages.append(self.add_sublayer(f"conv_block_{index}", stage))
            channels = width
        self.fc6 = _ConvReLU(channels, _FC_WIDTH, 3, padding=6, dilation=6)
        self.fc7 = _ConvReLU(_FC_WIDTH, _FC_WIDTH, 1)
        widths, self.extra_blocks = [_WIDTHS[3], _FC_WIDTH], []
        self.added_layers = [f"conv{6 + index}" for index in range(len(extra_block_filters))]
        for name, values in zip(self.added_layers, extra_block_filters, strict=True):
            block = extra_block(widths[-1], ExtraBlock(*values), ("conv0", "conv1"))
            self.extra_blocks.append(self.add_sublayer(name, block))
            widths.append(ExtraBlock(*values).channels)
        self.norms: list[nn.Layer] = [nn.Identity()] * len(widths)
        for index, scale in enumerate(normalizations[: len(widths)]):
            if scale != _NO_NORM:
                self.norms[index] = self.add_sublayer(f"norm{index}", _L2Norm(widths[index], scale))
        self.out_shape = [ShapeSpec(width) for width in widths]

    def forward(self, image: Tensor) -> list[Tensor]:
        maps = [self.stages[0](image)]
        for stage in self.stages[1:]:
            maps = [maps[-1], stage(F.max_pool2d(maps[-1], 2, ceil_mode=True))]
        maps = [maps[0], self.fc7(self.fc6(ops.max_pool(maps[1], 3, 1)))]
        for block in self.extra_blocks:
            maps.append(block(maps[-1]))
        return [norm(maps[index]) for index, norm in enumerate(self.norms)]
