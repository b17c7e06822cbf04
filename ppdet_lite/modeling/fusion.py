"""Fuse a model for evaluation: a convolution, its batch norm and its activation become one call.

No weight or sublayer changes. A fused layer only gets a `forward` of its own, with folded copies of
its weights. So the weights must stay as they are for as long as the model is fused.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import paddle
from paddle import Tensor, nn

from ppdet_lite import paddle_api
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.layers.affine import AffineConvNorm, LearnableAffine
from ppdet_lite.modeling.layers.conv_norm import (
    ConvNorm,
    RepVggBlock,
    SeparableConv,
    folded_weights,
)
from ppdet_lite.modeling.layers.precision import full_precision, to_float32

_Forward = Callable[..., Tensor]


def fuse(model: nn.Layer) -> list[nn.Layer]:
    """Fuse a model that is in evaluation mode, and return the layers that were fused."""
    with paddle.no_grad(), full_precision():
        forwards = dict(_fused_forwards(model))
    for layer, forward in forwards.items():
        vars(layer)["forward"] = forward
    return list(forwards)


@contextmanager
def fused(model: nn.Layer) -> Iterator[None]:
    layers = fuse(model)
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["forward"]


def _fused_forwards(layer: nn.Layer) -> Iterator[tuple[nn.Layer, _Forward]]:
    if not _has_plain_forward(layer):  # as under `to_static`, whose graph would keep the copies
        return
    build = _BUILDERS.get(type(layer))  # a subclass may compute anything
    if build and all(map(_is_foldable, layer.sublayers(include_self=True))):
        yield layer, build(layer)
    else:
        for child in layer.children():
            yield from _fused_forwards(child)


def _has_plain_forward(layer: nn.Layer) -> bool:
    return "forward" not in vars(layer) and inspect.ismethod(layer.forward)


def _is_foldable(layer: nn.Layer) -> bool:
    """A hook may read or change what fusing skips."""
    if layer.training or paddle_api.has_hooks(layer) or not _has_plain_forward(layer):
        return False
    if type(layer) in (nn.BatchNorm2D, nn.SyncBatchNorm):
        is_affine = layer.weight is not None and layer.bias is not None
        return is_affine and paddle_api.use_global_stats(layer) is not False
    if type(layer) is ops.Conv2D:
        return paddle_api.is_plain_convolution(layer)
    return type(layer) in _BUILDERS


def _frozen(
    conv: nn.Conv2D, weight: Tensor, bias: Tensor | None, act: ops.Activation | None
) -> _Forward:
    """A convolution with the geometry and the precision of `conv`."""
    if weight.dtype != conv.weight.dtype:
        weight = weight.astype(conv.weight.dtype)
    return ops.FrozenConv2D(weight, bias, *paddle_api.stride_padding_groups(conv), act)


def _conv(layer: ops.Conv2D) -> _Forward:
    return _frozen(layer, layer.weight, layer.bias, None)


def _conv_norm(layer: ConvNorm) -> _Forward:
    conv, norm = layer.conv_and_norm()
    return _frozen(conv, *folded_weights(conv, norm), layer.act)


def _affine(layer: LearnableAffine) -> _Forward:
    scale, bias = (float(to_float32(one)[0]) for one in (layer.scale, layer.bias))
    return lambda x: paddle.scale(x, scale, bias)


def _affine_conv_norm(layer: AffineConvNorm) -> _Forward:
    conv, affine = _conv_norm(layer), _affine(layer.lab)
    return lambda x: affine(conv(x))


def _separable_conv(layer: SeparableConv) -> _Forward:
    depthwise = _frozen(layer.dwconv, *folded_weights(layer.dwconv, layer.bn1), layer.act)
    pointwise = _frozen(layer.pwconv, *folded_weights(layer.pwconv, layer.bn2), layer.output_act)
    return lambda x: pointwise(depthwise(x))


def _rep_vgg_block(layer: RepVggBlock) -> _Forward:
    return _frozen(layer.conv1.conv, *layer.joined_weights(), layer.conv1.act)


_BUILDERS: dict[type, Callable[..., _Forward]] = {
    ops.Conv2D: _conv,
    ConvNorm: _conv_norm,
    LearnableAffine: _affine,
    AffineConvNorm: _affine_conv_norm,
    SeparableConv: _separable_conv,
    RepVggBlock: _rep_vgg_block,
}
