"""The operators that a training step spends its time in."""

from ppdet_lite.modeling.ops.activation import Activation, activate
from ppdet_lite.modeling.ops.convolution import Conv2D, conv2d
from ppdet_lite.modeling.ops.normalization import norm_act
from ppdet_lite.modeling.ops.spatial import (
    global_avg_pool,
    max_pool,
    scale_channels,
    upsample_nearest,
)

__all__ = [
    "Activation",
    "Conv2D",
    "activate",
    "conv2d",
    "global_avg_pool",
    "max_pool",
    "norm_act",
    "scale_channels",
    "upsample_nearest",
]
