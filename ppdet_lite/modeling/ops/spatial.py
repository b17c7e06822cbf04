"""Pooling, upsampling and channel gates, on NCHW tensors."""

import paddle.nn.functional as F
from paddle import Tensor


def scale_channels(x: Tensor, gate: Tensor) -> Tensor:
    """Multiply each plane of `x` by its value in `gate` [B,C,1,1]."""
    return x * gate


def global_avg_pool(x: Tensor) -> Tensor:
    """The mean of each plane, as [B,C,1,1]."""
    return F.adaptive_avg_pool2d(x, 1)


def upsample_nearest(x: Tensor, factor: int = 2) -> Tensor:
    """Repeat each pixel `factor` times in both directions."""
    return F.interpolate(x, scale_factor=float(factor), mode="nearest")


def max_pool(x: Tensor, kernel: int, stride: int, padding: int) -> Tensor:
    """The maximum of each square window."""
    return F.max_pool2d(x, kernel, stride, padding)
