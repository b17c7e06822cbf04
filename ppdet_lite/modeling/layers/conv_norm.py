"""Normalisation layers, and convolution blocks that can absorb them for export."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import paddle
import paddle.nn.functional as F
from paddle import ParamAttr, Tensor, nn
from paddle.nn.initializer import Initializer, KaimingUniform
from paddle.regularizer import L2Decay

from ppdet_lite import paddle_api
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.layers.init import constant_parameter, fan_in_uniform
from ppdet_lite.modeling.layers.precision import to_float32

NormType = Literal["bn", "sync_bn", "gn"]
"""`sync_bn` builds a plain batch norm, which the engine converts when it has several GPUs."""

_NORM_GROUPS = 32


def batch_norm(
    channels: int, *, decay: float = 0.0, lr_mult: float = 1.0, frozen: bool = False
) -> nn.Layer:
    """A batch norm with its own weight decay and learning-rate multiplier.

    A `frozen` one updates neither its parameters nor its running statistics.
    """
    attr = ParamAttr(learning_rate=lr_mult, regularizer=L2Decay(decay), trainable=not frozen)
    return nn.BatchNorm2D(
        channels, weight_attr=attr, bias_attr=attr, use_global_stats=frozen or None
    )


def group_norm(channels: int, attr: ParamAttr | None = None) -> nn.Layer:
    if channels % _NORM_GROUPS:
        raise ConfigError(
            f"'gn' needs a multiple of {_NORM_GROUPS} channels, not {channels}. Use 'bn'.",
            key="norm_type",
        )
    return nn.GroupNorm(_NORM_GROUPS, channels, weight_attr=attr, bias_attr=attr)


def folded_weights(conv: nn.Conv2D, norm: nn.Layer) -> tuple[Tensor, Tensor]:
    """The float32 weight and bias of a convolution that includes the batch norm after it."""
    _, epsilon = paddle_api.momentum_and_epsilon(norm)
    scale = norm.weight / paddle.sqrt(norm._variance + epsilon)
    mean = norm._mean if conv.bias is None else norm._mean - to_float32(conv.bias)
    return to_float32(conv.weight) * scale.reshape([-1, 1, 1, 1]), norm.bias - mean * scale


def fold_norm(conv: nn.Conv2D, norm: nn.Layer) -> nn.Layer:
    """Fold a batch norm into the `conv` before it. Returns what replaces `norm`."""
    if not isinstance(norm, nn.BatchNorm2D | nn.SyncBatchNorm):
        return norm
    _set_weights(conv, *folded_weights(conv, norm))
    return nn.Identity()


def _set_weights(conv: nn.Conv2D, weight: Tensor, bias: Tensor) -> None:
    conv.weight.set_value(weight)
    conv.bias = conv.create_parameter(bias.shape, is_bias=True)
    conv.bias.set_value(bias)


class ConvNorm(nn.Layer):
    """A convolution with "same" padding, a normalisation and an activation.

    `names` are the attribute names of the first two, which appear in weights files.
    `norm` builds the normalisation from a number of channels. `padding="SAME"` is TensorFlow's,
    which has less at the top and left if there is a stride.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: int = 1,
        stride: int = 1,
        groups: int = 1,
        *,
        act: ops.Activation | None = None,
        weight_attr: ParamAttr | Initializer | None = None,
        norm: Callable[[int], nn.Layer] = batch_norm,
        names: tuple[str, str] = ("conv", "bn"),
        padding: int | Literal["SAME"] | None = None,
    ) -> None:
        super().__init__()
        self.act = act
        self.conv_name, self.norm_name = names
        conv = ops.Conv2D(
            in_channels,
            out_channels,
            kernel,
            stride,
            padding=(kernel - 1) // 2 if padding is None else padding,
            groups=groups,
            weight_attr=weight_attr,
            bias_attr=False,
        )
        self.add_sublayer(self.conv_name, conv)
        self.add_sublayer(self.norm_name, norm(out_channels))

    def forward(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        """`addend` is added before the activation."""
        conv, norm = self.conv_and_norm()
        return ops.norm_act(conv(x), norm, self.act, addend)

    def conv_and_norm(self) -> tuple[Any, Any]:
        return self._sub_layers[self.conv_name], self._sub_layers[self.norm_name]

    def fuse(self) -> None:
        self.add_sublayer(self.norm_name, fold_norm(*self.conv_and_norm()))


ConvFactory = Callable[..., ConvNorm]
"""`ConvNorm` with some of its keyword arguments filled in."""


def conv_block(
    in_channels: int,
    out_channels: int,
    kernel: int = 1,
    stride: int = 1,
    *,
    groups: int = 1,
    act: ops.Activation | None = "silu",
) -> ConvNorm:
    """The convolution of YOLOX, and of RT-DETR's neck."""
    init = fan_in_uniform(in_channels // groups * kernel**2)
    return ConvNorm(in_channels, out_channels, kernel, stride, groups, act=act, weight_attr=init)


def normalized_conv(
    in_channels: int,
    out_channels: int,
    kernel: int,
    norm_type: NormType,
    init: Initializer,
    *,
    stride: int = 1,
    decay: float = 0.0,
    frozen: bool = False,
) -> ConvNorm:
    """The convolution of an FPN or an R-CNN's head that has a `norm_type`."""
    norm = partial(batch_norm, decay=decay, frozen=frozen)
    if norm_type == "gn":
        # GroupNorm overwrites `trainable`, and is frozen only by a learning rate of 0.
        attr = ParamAttr(learning_rate=0.0 if frozen else 1.0, regularizer=L2Decay(decay))
        norm = partial(group_norm, attr=attr)
    shape = in_channels, out_channels, kernel, stride
    return ConvNorm(*shape, weight_attr=init, norm=norm, names=("conv", "norm"))


class SeparableConv(nn.Layer):
    """A depthwise and then a pointwise convolution, each with a batch norm."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: int,
        stride: int = 1,
        *,
        act: ops.Activation,
        activate_output: bool = True,
    ) -> None:
        super().__init__()
        self.act = act
        self.output_act = act if activate_output else None
        conv = partial(ops.Conv2D, weight_attr=KaimingUniform(), bias_attr=False)
        padding = (kernel - 1) // 2
        self.dwconv = conv(in_channels, out_channels, kernel, stride, padding, groups=out_channels)
        self.bn1: nn.Layer = nn.BatchNorm2D(out_channels)
        self.pwconv = conv(out_channels, out_channels, 1)
        self.bn2: nn.Layer = nn.BatchNorm2D(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        x = ops.norm_act(self.dwconv(x), self.bn1, self.act)
        return ops.norm_act(self.pwconv(x), self.bn2, self.output_act)

    def fuse(self) -> None:
        self.bn1 = fold_norm(self.dwconv, self.bn1)
        self.bn2 = fold_norm(self.pwconv, self.bn2)


class RepVggBlock(nn.Layer):
    """A 3x3 and a 1x1 branch that `fuse` joins. With `use_alpha` the 1x1 has a learnt weight."""

    def __init__(
        self, in_channels: int, out_channels: int, act: ops.Activation, *, use_alpha: bool = False
    ) -> None:
        super().__init__()
        self.conv1 = ConvNorm(in_channels, out_channels, 3, act=act)
        self.conv2: ConvNorm | None = ConvNorm(in_channels, out_channels, 1)
        self.alpha = constant_parameter(self, 1.0) if use_alpha else None

    def forward(self, x: Tensor) -> Tensor:
        return self.conv1(x, None if self.conv2 is None else self._times_alpha(self.conv2(x)))

    def joined_weights(self) -> tuple[Tensor, Tensor]:
        """The weight and bias of one 3x3 convolution that computes both branches."""
        assert self.conv2 is not None
        weight, bias = folded_weights(*self.conv1.conv_and_norm())
        center, shift = map(self._times_alpha, folded_weights(*self.conv2.conv_and_norm()))
        return weight + F.pad(center, [1, 1, 1, 1]), bias + shift

    def fuse(self) -> None:
        if self.conv2 is not None:
            _set_weights(self.conv1.conv, *self.joined_weights())
            self.conv1.bn = nn.Identity()
            self.conv2 = self.alpha = None

    def _times_alpha(self, x: Tensor) -> Tensor:
        return x if self.alpha is None else x * self.alpha.astype(x.dtype)
