"""Merging the levels of a feature pyramid, and spatial pyramid pooling."""

from __future__ import annotations

import paddle
from paddle import Tensor, nn

from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops


def join_upsampled(coarse: Tensor, fine: Tensor) -> Tensor:
    """Upsample `coarse` by 2, and concatenate it with `fine` along the channels."""
    check_even_size(fine)
    return paddle.concat([ops.double(coarse), fine], axis=1)


@paddle.jit.not_to_static
def check_even_size(feature: Tensor) -> None:
    if any(side > 0 and side % 2 for side in feature.shape[2:]):
        raise ConfigError(
            "This model needs images whose height and width are multiples of 32. Change "
            "'eval_size' or the reader's 'target_size', or add 'PadBatch: {pad_to_stride: 32}'."
        )


class PyramidPooling(nn.Layer):
    """SPP with windows of 5, 9 and 13, computed as three successive windows of 5.

    `conv` takes four times the channels. Weights files call it `name`.
    """

    def __init__(self, conv: nn.Layer, name: str = "conv") -> None:
        super().__init__()
        self.conv_name = name
        self.add_sublayer(name, conv)

    def forward(self, x: Tensor) -> Tensor:
        pooled = [x]
        for _ in range(3):
            pooled.append(ops.max_pool(pooled[-1], 5, 1))
        return getattr(self, self.conv_name)(paddle.concat(pooled, axis=1))
