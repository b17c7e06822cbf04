"""Read a model in Hugging Face's layout: `config.json` next to `model.safetensors`."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ppdet_lite.errors import WeightsError, import_extra
from ppdet_lite.files import read_text
from ppdet_lite.weights.hub.detr import convert_detr
from ppdet_lite.weights.hub.resnet import convert_resnet
from ppdet_lite.weights.hub.rtdetr import COMPONENTS, convert_rtdetr
from ppdet_lite.weights.weights import Arrays, Weights, upcast_half

TENSORS_FILE = "model.safetensors"
CONFIG_JSON = "config.json"
PREPROCESSOR_JSON = "preprocessor_config.json"
_FLOAT_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}


def read_hub_model(path: Path, source: str) -> Weights:
    """Read and convert the safetensors file at `path`. Messages call the model `source`."""
    hub_config = read_json(path.with_name(CONFIG_JSON))
    kind = hub_config.get("model_type") or hub_config.get("architecture")
    try:
        if kind == "detr":
            weights = convert_detr(_read_tensors(path), hub_config, source)
        elif kind in COMPONENTS:
            weights = convert_rtdetr(_read_tensors(path), hub_config, source)
        else:
            weights = convert_resnet(_read_tensors(path), str(kind), source)
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as cause:
        raise WeightsError(
            f"{source} does not hold the tensors of a '{kind}' ({cause!r}). Check that its "
            f"{CONFIG_JSON} and {TENSORS_FILE} belong together."
        ) from None
    return replace(weights, normalization=_read_normalization(hub_config, path, source))


def read_json(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise WeightsError(f"{path} is missing. Copy it from the model's repository.")
    with suppress(ValueError, RecursionError):
        if isinstance(content := json.loads(read_text(path, WeightsError)), dict):
            return content
    raise WeightsError(f"{path} is not a JSON object. Copy or download it again.")


def _read_normalization(hub_config: dict[str, Any], path: Path, source: str) -> dict[str, Any]:
    """The arguments of `NormalizeImage`. A missing mean or std gets its default, ImageNet's."""
    if path.with_name(PREPROCESSOR_JSON).is_file() and "model_type" in hub_config:
        settings = read_json(path.with_name(PREPROCESSOR_JSON))
    else:
        settings = hub_config.get("pretrained_cfg") or hub_config
    try:
        arguments: dict[str, Any] = {
            key: np.broadcast_to(np.asarray(value, float), 3).tolist()
            for key in ("mean", "std")
            if (value := settings.get(key, settings.get(f"image_{key}"))) is not None
        }
        if not np.isfinite(list(arguments.values())).all() or 0 in arguments.get("std", ()):
            raise ValueError
    except (AttributeError, OverflowError, TypeError, ValueError):
        raise WeightsError(
            f"{source} does not state a usable mean and deviation for 3 channels. Correct its "
            f"{CONFIG_JSON}, or use other weights."
        ) from None
    usually_normalizes = hub_config.get("model_type") not in COMPONENTS
    norm_type = "mean_std" if settings.get("do_normalize", usually_normalizes) else "none"
    return arguments | {"is_scale": bool(settings.get("do_rescale", True)), "norm_type": norm_type}


def _read_tensors(path: Path) -> Arrays:
    """The floating-point tensors, as float32. `safetensors.numpy` cannot read bfloat16."""
    safetensors = import_extra("safetensors", "hub")
    try:
        entries = safetensors.deserialize(path.read_bytes())
    except (OSError, safetensors.SafetensorError) as cause:
        raise WeightsError(f"{path} cannot be read ({cause}). Copy or download it again.") from None
    arrays = {}
    for name, entry in entries:
        if dtype := _FLOAT_DTYPES.get(entry["dtype"]):
            values = upcast_half(np.frombuffer(entry["data"], dtype))
            arrays[name] = values.astype(np.float32, copy=False).reshape(entry["shape"])
    return arrays
