"""The path aggregation network of PP-YOLOv2 (Huang et al., 2021)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Literal

from paddle import Tensor, nn

from ppdet_lite.config import Between, Count, Fraction, register
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.backbones.darknet import leaky_conv_factory
from ppdet_lite.modeling.detector import ShapeSpec, from_input_shape
from ppdet_lite.modeling.layers.csp import CrossStage
from ppdet_lite.modeling.layers.drop_block import DropBlock
from ppdet_lite.modeling.layers.pyramid import PyramidPooling, aggregate_paths_coarse_first

_COARSEST_WIDTH = 1024


@register
class PPYOLOPAN(nn.Layer):
    """Its inputs are ordered from fine to coarse, and its outputs from coarse to fine.

    PaddleDetection has no `width_mult` here.
    """

    __shared__ = ("norm_type",)
    from_config = from_input_shape(channels="in_channels")

    def __init__(
        self,
        in_channels: Sequence[Count] = (512, 1024, 2048),
        norm_type: Literal["bn", "sync_bn"] = "bn",
        act: ops.Activation = "mish",
        conv_block_num: Annotated[int, Between(2)] = 3,
        drop_block: bool = False,
        block_size: Count = 3,
        keep_prob: Fraction = 0.9,
        spp: bool = False,
        width_mult: Annotated[float, Between(1 / 32)] = 1.0,
    ) -> None:
        super().__init__()
        conv = partial(leaky_conv_factory(), act=act)

        def stage(channels: int, width: int, *, pooling: bool = False) -> nn.Layer:
            half = width // 2
            layers: list[tuple[str, nn.Layer]] = [
                (f"{number}.{part}", conv(half, half, kernel))
                for number in range(conv_block_num)
                for part, kernel in enumerate((1, 3))
            ]
            if pooling:
                layers[3] = ("spp", PyramidPooling(conv(4 * half, half)))
            if drop_block:
                layers.insert(4, ("dropblock", DropBlock(block_size, keep_prob)))
            return CrossStage(channels, width, nn.Sequential(*layers), conv, "conv_module")

        widths = [int(_COARSEST_WIDTH * width_mult) >> level for level in range(len(in_channels))]
        self.fpn = nn.LayerList([stage(in_channels[-1], widths[0], pooling=spp)])
        self.fpn_transition, self.pan, self.pan_transition = (nn.LayerList() for _ in range(3))
        for level, channels in enumerate(in_channels[-2::-1]):
            coarser, width = widths[level : level + 2]
            self.fpn_transition.append(conv(coarser, width))
            self.fpn.append(stage(channels + width, width))
            self.pan_transition.append(conv(width, width, 3, 2))
            self.pan.append(stage(coarser + width, coarser))
        self.out_shape = [ShapeSpec(width) for width in widths]

    def forward(self, stages: Sequence[Tensor]) -> list[Tensor]:
        return aggregate_paths_coarse_first(
            stages, self.fpn_transition, self.fpn, self.pan_transition, self.pan
        )
