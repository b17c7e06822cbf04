"""Mask RT-DETR's neck: RT-DETR's, and mask prototypes at a stride of 4."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from paddle import Tensor, nn

from ppdet_lite.config import Count, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.detector import ShapeSpec
from ppdet_lite.modeling.layers.conv_norm import conv_block
from ppdet_lite.modeling.necks.hybrid_encoder import HybridEncoder


class _SemanticFPN(nn.Layer):
    """Brings every level to the size of the finest, and sums them (Kirillov et al., 2019)."""

    def __init__(self, levels: int, in_channels: int, width: int, out_channels: int) -> None:
        super().__init__()
        self.scale_heads = nn.LayerList()
        for level in range(levels):
            layers: list[nn.Layer] = []
            for channels in [in_channels, *[width] * (level - 1)]:
                layers.append(nn.Sequential(conv_block(channels, width, 3)))
                layers += [nn.Upsample(scale_factor=2, mode="bilinear")] if level else []
            self.scale_heads.append(nn.Sequential(*layers))
        self.output_conv = conv_block(width, out_channels, 3)

    def forward(self, levels: list[Tensor]) -> Tensor:
        finest, *others = (head(levels[n]) for n, head in enumerate(self.scale_heads))
        return self.output_conv(sum(others, finest))


@register
class MaskHybridEncoder(HybridEncoder):
    """The backbone's first stage serves only the prototypes, which are the last output.

    `use_encoder_idx` counts that stage too.
    """

    __shared__ = (*HybridEncoder.__shared__, "num_prototypes")

    def __init__(
        self,
        in_channels: Sequence[Count] = (256, 512, 1024, 2048),
        feat_strides: Sequence[Count] = (4, 8, 16, 32),
        use_encoder_idx: Sequence[Count] = (3,),
        num_prototypes: Count = 32,
        mask_feat_channels: tuple[Count, Count] = (64, 64),
        **inherited: Any,
    ) -> None:
        if list(feat_strides[:2]) != [4, 8]:
            raise ConfigError(
                f"the backbone's strides are {list(feat_strides)}, and must begin with 4 and 8. "
                "Set its return_idx to [0, 1, 2, 3]."
            )
        shifted = [index - 1 for index in use_encoder_idx]
        super().__init__(in_channels[1:], feat_strides[1:], use_encoder_idx=shifted, **inherited)
        inner, width = mask_feat_channels
        self.mask_feat_head = _SemanticFPN(len(self.out_shape), self.hidden_dim, inner, width)
        self.upsample = nn.Upsample(scale_factor=2, mode="bilinear")
        self.enc_mask_lateral = conv_block(in_channels[0], width, 3)
        self.enc_mask_output = nn.Sequential(
            conv_block(width, width, 3), ops.Conv2D(width, num_prototypes, 1)
        )
        self.out_shape.append(ShapeSpec(num_prototypes, 4))

    def forward(self, stages: list[Tensor]) -> list[Tensor]:
        # Paddle 2 cannot export a `super` without arguments.
        levels = super(MaskHybridEncoder, self).forward(stages[1:])  # noqa: UP008
        features = self.upsample(self.mask_feat_head(levels)) + self.enc_mask_lateral(stages[0])
        return [*levels, self.enc_mask_output(features)]
