"""timm's ResNets and ResNeXts as our `ResNet`."""

from __future__ import annotations

import itertools
import re
from statistics import NormalDist
from string import ascii_lowercase

import numpy as np

from ppdet_lite.errors import WeightsError
from ppdet_lite.weights.hub_fit import Arrays, Converted

_ARCHITECTURE = re.compile(
    r"resne(?:t|xt)(?P<depth>18|34|50|101|152)(?P<variant>[cd])?(?:_(?P<groups>\d+)x(?P<width>\d+)d)?"
)
_NORM = {"weight": "weight", "bias": "bias", "_mean": "running_mean", "_variance": "running_var"}
_EPSILON = 1e-5
_INDEPENDENT_IN_A_POOL = 3  # about: the nine values of a window are neighbours


def convert_resnet(theirs: Arrays, architecture: str, source: str) -> Converted:
    """Without its classifier. Names lack a prefix, so the last stage also fits a `Res5Head`."""
    parts = _ARCHITECTURE.fullmatch(architecture)
    if not parts:
        raise WeightsError(
            f"{source} holds a '{architecture}', which cannot be converted. Use one of timm's "
            "resnet18 to resnet152, their variants c and d or resnext, or a DETR of transformers."
        )
    variant, groups = parts["variant"] or "b", int(parts["groups"] or 1)
    ours = _stem(theirs, variant, groups)
    for stage in range(4):
        ours |= _stage(theirs, stage, variant)
    if "res2.res2a.short.conv.weight" not in ours:
        ours |= _identity("res2.res2a.short", theirs)
    settings = {
        "depth": int(parts["depth"]),
        "variant": variant,
        "groups": groups,
        "base_width": int(parts["width"] or 64),
    }
    return Converted(ours, {"ResNet": settings})


def _unit(name: str, theirs: Arrays, conv: str, norm: str) -> Arrays:
    statistics = {f"{name}.norm.{key}": theirs[f"{norm}.{other}"] for key, other in _NORM.items()}
    return {f"{name}.conv.weight": theirs[f"{conv}.weight"], **statistics}


def _stem(theirs: Arrays, variant: str, groups: int) -> Arrays:
    if variant == "b":
        return _unit("conv1.conv1" if groups == 1 else "conv1.res_conv1", theirs, "conv1", "bn1")
    return (
        _unit("conv1.conv1_1", theirs, "conv1.0", "conv1.1")
        | _unit("conv1.conv1_2", theirs, "conv1.3", "conv1.4")
        | _unit("conv1.conv1_3", theirs, "conv1.6", "bn1")
    )


def _stage(theirs: Arrays, stage: int, variant: str) -> Arrays:
    layer = f"layer{stage + 1}"
    ours: Arrays = {}
    count = next(n for n in itertools.count(1) if f"{layer}.{n}.conv1.weight" not in theirs)
    for number in range(count):
        suffix = f"b{number}" if count > 10 and number else ascii_lowercase[number]
        name, block = f"res{stage + 2}.res{stage + 2}{suffix}", f"{layer}.{number}"
        for index, letter in enumerate("abc" if f"{block}.conv3.weight" in theirs else "ab", 1):
            conv, norm = f"{block}.conv{index}", f"{block}.bn{index}"
            ours |= _unit(f"{name}.branch2{letter}", theirs, conv, norm)
        first = int(variant == "d")  # its shortcuts begin with a pooling
        conv, norm = f"{block}.downsample.{first}", f"{block}.downsample.{first + 1}"
        if f"{conv}.weight" in theirs:
            ours |= _unit(f"{name}.short" + ".conv" * bool(first and stage), theirs, conv, norm)
    return ours


def _identity(name: str, theirs: Arrays) -> Arrays:
    """A projection that changes nothing, for the first block of a ResNet-18 or -34.

    Its norm gives back the mean and spread that it takes away. Any values would do while it uses
    its running statistics; a batch's own are near those of the stem's output, estimated here.
    """
    levels = (np.arange(256) + 0.5) / 256
    pooled = np.array([NormalDist().inv_cdf(p) for p in levels ** (1 / _INDEPENDENT_IN_A_POOL)])
    gain, shift, spread = (theirs[f"bn1.{key}"] for key in ("weight", "bias", "running_var"))
    gain = np.abs(gain) * np.sqrt(spread / (spread + _EPSILON))
    outputs = np.maximum(pooled[:, None] * gain + shift, 0).astype(np.float32)
    mean, variance = outputs.mean(axis=0), outputs.var(axis=0)
    return {
        f"{name}.conv.weight": np.eye(len(mean), dtype=np.float32)[:, :, None, None],
        f"{name}.norm.weight": np.sqrt(variance + np.float32(_EPSILON)),
        f"{name}.norm.bias": mean,
        f"{name}.norm._mean": mean,
        f"{name}.norm._variance": variance,
    }
