"""A convolution, a normalisation and an activation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import paddle
from paddle import ParamAttr, Tensor, nn
from paddle.nn.initializer import Initializer
from paddle.regularizer import L2Decay

from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops

NormType = Literal["bn", "sync_bn", "gn"]
"""`sync_bn` builds a plain batch norm, which the engine converts when it has several GPUs."""

_NORM_GROUPS = 32


def _undecayed() -> ParamAttr:
    return ParamAttr(regularizer=L2Decay(0.0))


def undecayed_batch_norm(channels: int) -> nn.Layer:
    """A batch norm that weight decay leaves alone."""
    return nn.BatchNorm2D(channels, weight_attr=_undecayed(), bias_attr=_undecayed())


def batch_norm(
    channels: int, *, decay: float = 0.0, rate: float = 1.0, frozen: bool = False
) -> nn.Layer:
    """One with a weight decay and a rate of its own. A `frozen` one keeps its statistics too."""
    attr = ParamAttr(learning_rate=rate, regularizer=L2Decay(decay), trainable=not frozen)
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


def undecayed_norm(norm_type: NormType, channels: int) -> nn.Layer:
    if norm_type == "gn":
        return group_norm(channels, _undecayed())
    return undecayed_batch_norm(channels)


def fold_norm(conv: nn.Conv2D, norm: nn.Layer) -> nn.Layer:
    """Move a batch norm into the bias-free `conv` before it, and return what is left of `norm`."""
    if not isinstance(norm, nn.BatchNorm2D | nn.SyncBatchNorm):
        return norm
    with paddle.no_grad():
        assert norm.weight is not None and norm.bias is not None
        gain = norm.weight / paddle.sqrt(norm._variance + norm._epsilon)
        conv.weight.set_value(conv.weight * gain.reshape([-1, 1, 1, 1]))
        conv.bias = conv.create_parameter(gain.shape, is_bias=True)
        conv.bias.set_value(norm.bias - norm._mean * gain)
    return nn.Identity()


class ConvNorm(nn.Layer):
    """Convolution padded to keep the size, then normalisation, then activation.

    `names` are the attributes that hold the first two, and so their paths in a weights file.
    `norm` builds the normalisation from a number of channels.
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
        norm: Callable[[int], nn.Layer] = undecayed_batch_norm,
        names: tuple[str, str] = ("conv", "bn"),
    ) -> None:
        super().__init__()
        self.act = act
        self.conv_name, self.norm_name = names
        conv = ops.Conv2D(
            in_channels,
            out_channels,
            kernel,
            stride,
            padding=(kernel - 1) // 2,
            groups=groups,
            weight_attr=weight_attr,
            bias_attr=False,
        )
        self.add_sublayer(self.conv_name, conv)
        self.add_sublayer(self.norm_name, norm(out_channels))

    def forward(self, x: Tensor) -> Tensor:
        conv, norm = self._sub_layers[self.conv_name], self._sub_layers[self.norm_name]
        return ops.norm_act(conv(x), norm, self.act)

    def fuse(self) -> None:
        conv, norm = self._sub_layers[self.conv_name], self._sub_layers[self.norm_name]
        self.add_sublayer(self.norm_name, fold_norm(conv, norm))
