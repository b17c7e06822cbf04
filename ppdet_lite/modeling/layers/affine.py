"""PP-HGNetV2's learnable affine block: one scale and one shift for a whole feature map."""

from __future__ import annotations

from typing import Any

from paddle import ParamAttr, Tensor, nn
from paddle.nn.initializer import Constant

from ppdet_lite.modeling.layers.conv_norm import ConvNorm
from ppdet_lite.modeling.layers.precision import cast_like
from ppdet_lite.modeling.ops.channelwise import scale_and_shift


class LearnableAffine(nn.Layer):
    def __init__(self, lr_mult: float) -> None:
        super().__init__()
        self.scale, self.bias = (
            self.create_parameter([1], ParamAttr(None, Constant(value), lr_mult))
            for value in (1.0, 0.0)
        )

    def forward(self, x: Tensor) -> Tensor:
        return scale_and_shift(x, cast_like(self.scale, x), cast_like(self.bias, x))


class AffineConvNorm(ConvNorm):
    """A `ConvNorm`, and then a learnable affine block."""

    def __init__(self, *shape: int, lr_mult: float, **options: Any) -> None:
        super().__init__(*shape, **options)
        self.lab = LearnableAffine(lr_mult)

    def forward(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        return self.lab(ConvNorm.forward(self, x, addend))
