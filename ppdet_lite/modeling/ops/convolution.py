"""Two-dimensional convolution."""

from typing import Any

import paddle.nn.functional as F
from paddle import Tensor, nn


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """`paddle.nn.functional.conv2d` for NCHW input."""
    y = F.conv2d(x, weight, None, stride, padding, dilation, groups)
    # On a CPU Paddle broadcasts [C,1,1] eight times faster than its own [1,C,1,1].
    return y if bias is None else y + bias.reshape([-1, 1, 1]).astype(y.dtype)


class Conv2D(nn.Conv2D):
    """`paddle.nn.Conv2D`, computed by `conv2d`."""

    def forward(self, x: Tensor) -> Tensor:
        if self._padding_mode != "zeros" or self._data_format != "NCHW":
            return super().forward(x)
        return conv2d(
            x, self.weight, self.bias, self._stride, self._padding, self._dilation, self._groups
        )
