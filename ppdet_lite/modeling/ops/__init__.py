"""Convolution, batch norm, activations and pooling, with fast CPU kernels.

Each runs a compiled kernel on eager float32 CPU tensors, and Paddle's own operator otherwise.
The kernels support one full backward pass per graph: no `retain_graph` and no `paddle.grad`.
"""

from ppdet_lite.modeling.ops.channelwise import Activation, activate, norm_act
from ppdet_lite.modeling.ops.convolution import Conv2D, FrozenConv2D
from ppdet_lite.modeling.ops.native import kernel_status, set_threads
from ppdet_lite.modeling.ops.pooling import avg_pool_2x2, channel_means, gate, max_pool, upsample_2x

__all__ = [
    "Activation",
    "Conv2D",
    "FrozenConv2D",
    "activate",
    "avg_pool_2x2",
    "channel_means",
    "gate",
    "kernel_status",
    "max_pool",
    "norm_act",
    "set_threads",
    "upsample_2x",
]
