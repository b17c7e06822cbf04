"""PP-LCNet (Cui et al., 2021), the backbone of PicoDet."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Literal

from paddle import Tensor, nn
from paddle.nn.initializer import KaimingNormal

from ppdet_lite.config import NonNegative, register
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.backbones.mobile_blocks import SqueezeExcite
from ppdet_lite.modeling.backbones.stages import run_stages
from ppdet_lite.modeling.detector import ShapeSpec
from ppdet_lite.modeling.layers.conv_norm import ConvNorm
from ppdet_lite.modeling.layers.init import make_divisible, start_depthwise_as_identity

# Stage n is 2**(n + 3) channels wide at scale 1, and has a block for each of these kernels.
_KERNELS = {2: (3,), 3: (3, 3), 4: (3, 3), 5: (3, 5, 5, 5, 5, 5), 6: (5, 5)}
_SE_STAGE = 6


def lcnet_block(
    in_channels: int,
    out_channels: int,
    kernel: int,
    stride: int = 1,
    *,
    act: ops.Activation = "hard_swish",
    use_se: bool = False,
) -> nn.Layer:
    conv = partial(ConvNorm, act=act, weight_attr=KaimingNormal())
    return nn.Sequential(
        ("dw_conv", conv(in_channels, in_channels, kernel, stride, groups=in_channels)),
        ("se", SqueezeExcite(in_channels) if use_se else nn.Identity()),
        ("pw_conv", conv(in_channels, out_channels)),
    )


@register
class LCNet(nn.Layer):
    """Feature map n has a stride of 2**n."""

    def __init__(
        self,
        scale: NonNegative = 1.0,
        feature_maps: Sequence[Literal[2, 3, 4, 5]] = (3, 4, 5),
        act: ops.Activation = "hard_swish",
    ) -> None:
        super().__init__()
        self.feature_maps = sorted(set(feature_maps))
        widths = {stage: make_divisible(2 ** (stage + 3) * scale) for stage in (1, *_KERNELS)}
        self.conv1 = ConvNorm(3, widths[1], 3, 2, act=act, weight_attr=KaimingNormal())
        for stage, (first, *others) in _KERNELS.items():
            block = partial(lcnet_block, act=act, use_se=stage == _SE_STAGE)
            width = widths[stage]
            first_block = block(widths[stage - 1], width, first, stride=1 if stage == 2 else 2)
            rest = [block(width, width, kernel) for kernel in others]
            self.add_sublayer(f"blocks{stage}", nn.Sequential(first_block, *rest))
        start_depthwise_as_identity(self)
        self.out_shape = [ShapeSpec(widths[level + 1], 2**level) for level in self.feature_maps]

    def forward(self, image: Tensor) -> list[Tensor]:
        stages = [self.blocks2, self.blocks3, self.blocks4, self.blocks5, self.blocks6]
        return run_stages(self.conv1(image), stages, [level - 1 for level in self.feature_maps])
