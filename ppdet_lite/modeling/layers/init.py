"""Widths and starting values."""

from __future__ import annotations

import math

from paddle import ParamAttr, Tensor, nn
from paddle.nn.initializer import Constant, Normal

from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops


def make_divisible(channels: float, divisor: int = 8) -> int:
    """The nearest multiple of `divisor`, or the next one up if that would lose over a tenth."""
    nearest = max(int(channels / divisor + 0.5), 1) * divisor
    return nearest + divisor if nearest < 0.9 * channels else nearest


def prior_bias(probability: float) -> float:
    """The bias that makes a sigmoid start at `probability`."""
    if not 0 < probability < 1:
        raise ConfigError("prior_prob must be above 0 and below 1.", key="prior_prob")
    return math.log(probability / (1 - probability))


def predictor(
    in_channels: int, out_channels: int, kernel: int, *, std: float = 0.01, bias: float = 0.0
) -> ops.Conv2D:
    """A convolution that starts out giving nearly `bias` everywhere."""
    return ops.Conv2D(
        in_channels,
        out_channels,
        kernel,
        padding=kernel // 2,
        weight_attr=Normal(std=std) if std else Constant(0.0),
        bias_attr=Constant(bias),
    )


def freeze(layers: list[nn.Layer]) -> None:
    for layer in layers:
        for parameter in layer.parameters():
            parameter.stop_gradient = True


def constant_parameter(owner: nn.Layer, value: float, *, trainable: bool = True) -> Tensor:
    """A parameter of shape [1] that starts at `value`."""
    return owner.create_parameter([1], ParamAttr(initializer=Constant(value), trainable=trainable))
