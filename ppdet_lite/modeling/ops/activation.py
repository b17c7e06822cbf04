"""Activations by name."""

import math
from collections.abc import Callable
from functools import partial
from typing import Literal

import paddle.nn.functional as F
from paddle import Tensor

from ppdet_lite.modeling.ops import native
from ppdet_lite.modeling.ops.channelwise import ACTIVATION_CODES, Channelwise, Statistics

Activation = Literal[
    "relu", "relu6", "leaky_relu", "leaky", "hard_swish", "hardswish", "hard_sigmoid",
    "hardsigmoid", "swish", "silu", "mish", "gelu", "sigmoid", "identity",
]  # fmt: skip

_WORTH_A_KERNEL = 1 << 14  # values; on fewer, the call costs more than it saves
_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "relu6": F.relu6,
    "leaky_relu": F.leaky_relu,
    "leaky": partial(F.leaky_relu, negative_slope=0.1),
    "hard_swish": F.hardswish,
    "hardswish": F.hardswish,
    "hard_sigmoid": F.hardsigmoid,
    "hardsigmoid": F.hardsigmoid,
    "swish": F.silu,
    "silu": F.silu,
    "mish": F.mish,
    "gelu": F.gelu,
    "sigmoid": F.sigmoid,
}


def activate(x: Tensor, name: Activation | None) -> Tensor:
    """Apply the activation called `name`; None is the identity."""
    if name is None or name == "identity":
        return x
    if name in ACTIVATION_CODES and native.accepts(x) and x.size >= _WORTH_A_KERNEL:
        pieces = math.gcd(int(x.size), 64)  # for the threads to share
        shape = (1, pieces, int(x.size) // pieces)
        return native.apply(Channelwise, x, None, None, shape, name, Statistics())
    return _FUNCTIONS[name](x)
