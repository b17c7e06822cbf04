"""The operators that a training step spends its time in.

Each runs a compiled kernel on eager float32 CPU tensors, and Paddle's own operator otherwise.
The kernels allow one whole backward pass through a graph: no `retain_graph`, no `paddle.grad`.
"""

from ppdet_lite.modeling.ops.activation import Activation, activate
from ppdet_lite.modeling.ops.convolution import Conv2D, conv2d
from ppdet_lite.modeling.ops.native import kernel_status, set_threads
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
    "kernel_status",
    "max_pool",
    "norm_act",
    "scale_channels",
    "set_threads",
    "upsample_nearest",
]
