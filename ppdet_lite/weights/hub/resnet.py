"""Convert the weights of timm's ResNets and ResNeXts to our `ResNet`."""

from __future__ import annotations

import itertools
import re
from statistics import NormalDist
from string import ascii_lowercase

import numpy as np

from ppdet_lite.errors import WeightsError
from ppdet_lite.weights.weights import Arrays, Weights

_ARCHITECTURE = re.compile(
    r"resne(?:t|xt)(?P<depth>18|34|50|101|152)(?P<variant>[cd])?(?:_(?P<groups>\d+)x(?P<width>\d+)d)?"
)
_NORM = {"weight": "weight", "bias": "bias", "_mean": "running_mean", "_variance": "running_var"}
_LINEAR = ("weight", "bias")
_EPSILON = 1e-5
_POOL_SAMPLES = 3  # the 9 correlated values of a max pool act like about 3 independent ones


def convert_resnet(theirs: Arrays, architecture: str, source: str) -> Weights:
    """Names get no prefix, so the last stage also matches a `Res5Head`."""
    parts = _ARCHITECTURE.fullmatch(architecture)
    if not parts:
        raise WeightsError(
            f"{source} holds a '{architecture}', which cannot be converted. Use one of timm's "
            "resnet18 to resnet152, their variants c and d or resnext, or a DETR, "
            "RT-DETR, RT-DETRv2 or D-FINE of transformers."
        )
    variant, groups = parts["variant"] or "b", int(parts["groups"] or 1)
    ours = _convert_stem(theirs, variant, groups)
    for stage in range(4):
        ours |= _convert_stage(theirs, stage, variant)
    if "res2.res2a.short.conv.weight" not in ours:
        ours |= _identity_shortcut("res2.res2a.short", theirs)
    arguments = {
        "depth": int(parts["depth"]),
        "variant": variant,
        "groups": groups,
        "base_width": int(parts["width"] or 64),
    }
    head = {f"head.{key}": theirs[f"fc.{key}"].T for key in _LINEAR if f"fc.{key}" in theirs}
    return Weights(ours, required_arguments={"ResNet": arguments}, classifier=head)


def block_name(stage: int, number: int, count: int) -> str:
    """Our name for a block of a stage that has `count` of them."""
    suffix = f"b{number}" if count > 10 and number else ascii_lowercase[number]
    return f"res{stage + 2}.res{stage + 2}{suffix}"


def _conv_norm(name: str, theirs: Arrays, conv: str, norm: str) -> Arrays:
    batch_norm = {f"{name}.norm.{key}": theirs[f"{norm}.{their}"] for key, their in _NORM.items()}
    return {f"{name}.conv.weight": theirs[f"{conv}.weight"], **batch_norm}


def _convert_stem(theirs: Arrays, variant: str, groups: int) -> Arrays:
    if variant == "b":
        name = "conv1.conv1" if groups == 1 else "conv1.res_conv1"
        return _conv_norm(name, theirs, "conv1", "bn1")
    return (
        _conv_norm("conv1.conv1_1", theirs, "conv1.0", "conv1.1")
        | _conv_norm("conv1.conv1_2", theirs, "conv1.3", "conv1.4")
        | _conv_norm("conv1.conv1_3", theirs, "conv1.6", "bn1")
    )


def _convert_stage(theirs: Arrays, stage: int, variant: str) -> Arrays:
    layer = f"layer{stage + 1}"
    ours: Arrays = {}
    count = next(n for n in itertools.count(1) if f"{layer}.{n}.conv1.weight" not in theirs)
    for number in range(count):
        name, block = block_name(stage, number, count), f"{layer}.{number}"
        for index, letter in enumerate("abc" if f"{block}.conv3.weight" in theirs else "ab", 1):
            conv, norm = f"{block}.conv{index}", f"{block}.bn{index}"
            ours |= _conv_norm(f"{name}.branch2{letter}", theirs, conv, norm)
        first = int(variant == "d")  # variant d starts its shortcuts with a pooling layer
        conv, norm = f"{block}.downsample.{first}", f"{block}.downsample.{first + 1}"
        if f"{conv}.weight" in theirs:
            shortcut = f"{name}.short.conv" if first and stage else f"{name}.short"
            ours |= _conv_norm(shortcut, theirs, conv, norm)
    return ours


def _identity_shortcut(name: str, theirs: Arrays) -> Arrays:
    """An identity projection for the first block of ResNet-18 and -34, where timm has none.

    The batch norm's weight and bias undo its normalization. With running statistics any values
    would do. Batch statistics are close to those of the stem's output, which are estimated here.
    """
    quantiles = (np.arange(256) + 0.5) / 256
    pooled = np.array([NormalDist().inv_cdf(p) for p in quantiles ** (1 / _POOL_SAMPLES)])
    gain, shift, stem_variance = (theirs[f"bn1.{key}"] for key in ("weight", "bias", "running_var"))
    gain = np.abs(gain) * np.sqrt(stem_variance / (stem_variance + _EPSILON))
    outputs = np.maximum(pooled[:, None] * gain + shift, 0).astype(np.float32)
    mean, variance = outputs.mean(axis=0), outputs.var(axis=0)
    return {
        f"{name}.conv.weight": np.eye(len(mean), dtype=np.float32)[:, :, None, None],
        f"{name}.norm.weight": np.sqrt(variance + np.float32(_EPSILON)),
        f"{name}.norm.bias": mean,
        f"{name}.norm._mean": mean,
        f"{name}.norm._variance": variance,
    }
