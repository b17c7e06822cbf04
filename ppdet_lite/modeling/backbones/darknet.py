"""Darknet-53 (Redmon and Farhadi, 2018), the original backbone of YOLOv3."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Literal

from paddle import Tensor, nn

from ppdet_lite.config import Between, NonNegative, register
from ppdet_lite.modeling.backbones.stages import Residual, parse_stages, run_stages
from ppdet_lite.modeling.detector import ShapeSpec
from ppdet_lite.modeling.layers.conv_norm import ConvFactory, ConvNorm, batch_norm
from ppdet_lite.modeling.layers.init import freeze

_BLOCKS = (1, 2, 8, 8, 4)


def leaky_conv_factory(norm_decay: float = 0.0, freeze_norm: bool = False) -> ConvFactory:
    """The constructor of the convolution blocks of Darknet and of YOLOv3's neck."""
    norm = partial(batch_norm, decay=norm_decay, frozen=freeze_norm)
    return partial(ConvNorm, act="leaky", norm=norm, names=("conv", "batch_norm"))


def _block(width: int, conv: ConvFactory) -> nn.Layer:
    return Residual(("conv1", conv(width, width // 2)), ("conv2", conv(width // 2, width, 3)))


@register
class DarkNet(nn.Layer):
    """Stage n, counted from 0, has a stride of 2**(n + 1). Stages up to `freeze_at` are frozen."""

    __shared__ = ("norm_type",)

    def __init__(
        self,
        depth: Literal[53] = 53,
        freeze_at: Annotated[int, Between(-1, 4)] = -1,
        return_idx: Sequence[Literal[0, 1, 2, 3, 4]] = (2, 3, 4),
        num_stages: Literal[1, 2, 3, 4, 5] = 5,
        norm_type: Literal["bn", "sync_bn"] = "bn",
        norm_decay: NonNegative = 0.0,
        freeze_norm: bool = False,
    ) -> None:
        super().__init__()
        self.return_idx = parse_stages("return_idx", return_idx, range(num_stages))
        conv = leaky_conv_factory(norm_decay, freeze_norm)
        self.conv0 = conv(3, 32, 3)
        self.stages = []
        for index, count in enumerate(_BLOCKS[:num_stages]):
            width, name = 64 << index, f"stage.{index}"
            downsample = nn.Sequential(("conv_bn_layer", conv(width // 2, width, 3, 2)))
            downsample_name = f"stage.{index - 1}.downsample" if index else "downsample0"
            self.add_sublayer(downsample_name, downsample)
            names = ["basicblock0", *(f"{name}.{number}" for number in range(1, count))]
            blocks = nn.Sequential(*((block, _block(width, conv)) for block in names))
            self.stages.append(nn.Sequential(downsample, self.add_sublayer(name, blocks)))
        self.out_shape = [ShapeSpec(64 << index, 2 << index) for index in self.return_idx]
        if freeze_at >= 0:
            freeze([self.conv0, *self.stages[: freeze_at + 1]])

    def forward(self, image: Tensor) -> list[Tensor]:
        return run_stages(self.conv0(image), self.stages, self.return_idx)
