"""Helpers for building layers: widths, initial values, freezing and per-class weights."""

from __future__ import annotations

import itertools
import math
from typing import TypeVar

import numpy as np
from paddle import ParamAttr, Tensor, nn
from paddle.nn.initializer import Constant, Initializer, Normal, Uniform

from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops
from ppdet_lite.structures import ClassAxis


def make_divisible(channels: float, divisor: int = 8) -> int:
    """Round to a multiple of `divisor`, upwards if rounding down would lose more than 10%."""
    nearest = max(int(channels / divisor + 0.5), 1) * divisor
    return nearest + divisor if nearest < 0.9 * channels else nearest


def prior_bias(probability: float) -> float:
    """The bias that makes a sigmoid start at `probability`."""
    if not 0 < probability < 1:
        raise ConfigError("prior_prob must be above 0 and below 1.", key="prior_prob")
    return math.log(probability / (1 - probability))


def fan_in_uniform(fan_in: int) -> Initializer:
    """PyTorch's default for convolutions and linear layers."""
    return Uniform(-(fan_in**-0.5), fan_in**-0.5)


def predictor(
    in_channels: int, out_channels: int, kernel: int, *, std: float = 0.01, bias: float = 0.0
) -> ops.Conv2D:
    """An output convolution with small initial weights, so that it starts near `bias`."""
    return ops.Conv2D(
        in_channels,
        out_channels,
        kernel,
        padding=kernel // 2,
        weight_attr=Normal(std=std) if std else Constant(0.0),
        bias_attr=Constant(bias),
    )


def start_depthwise_as_identity(module: nn.Layer) -> None:
    """Initialise each depthwise convolution of `module` that has a batch norm near the identity.

    A stack of them has no shortcuts, and with random kernels takes many epochs to start learning.
    The norm's bias keeps the activation after it nearly linear.
    """
    for parent in module.sublayers(include_self=True):
        for conv, norm in itertools.pairwise(parent.children()):
            if isinstance(conv, nn.Conv2D) and isinstance(norm, nn.BatchNorm2D):
                channels, inputs, side, _ = conv.weight.shape
                if inputs == 1 and side > 1:
                    kernels = conv.weight.numpy()
                    kernels *= 0.09 / side / kernels.std()
                    kernels[:, :, side // 2, side // 2] += 0.3
                    conv.weight.set_value(kernels)
                    assert norm.bias is not None
                    norm.bias.set_value(np.full(channels, 2, kernels.dtype))


def freeze(layers: list[nn.Layer]) -> None:
    for layer in layers:
        for parameter in layer.parameters():
            parameter.stop_gradient = True


def constant_parameter(owner: nn.Layer, value: float, *, trainable: bool = True) -> Tensor:
    """A parameter of shape [1] that starts at `value`."""
    return owner.create_parameter([1], ParamAttr(initializer=Constant(value), trainable=trainable))


L = TypeVar("L", bound=nn.Layer)


def per_class(
    layer: L, *, groups: int = 1, before: int = 0, each: int = 1, after: int = 0, leading: int = 0
) -> L:
    """Mark a convolution, linear layer or embedding as having rows for each class.

    Fine-tuning then copies each class's rows by class name. `ClassAxis` explains the arguments.
    """
    axes = {"weight": 1 if isinstance(layer, nn.Linear) else 0, "bias": 0}
    layer.class_axes = {
        name: ClassAxis(axis, groups, before, each, after, leading)
        for name, axis in axes.items()
        if getattr(layer, name, None) is not None
    }
    return layer
