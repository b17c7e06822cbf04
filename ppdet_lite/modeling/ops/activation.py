"""Activations by name."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import paddle.nn.functional as F
from paddle import Tensor

Activation = Literal[
    "relu", "relu6", "leaky_relu", "leaky", "hard_swish", "hardswish", "hard_sigmoid",
    "hardsigmoid", "swish", "silu", "mish", "gelu", "sigmoid", "identity",
]  # fmt: skip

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
    return _FUNCTIONS[name](x)
