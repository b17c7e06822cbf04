"""Models in Hugging Face's layout, `config.json` beside `model.safetensors`."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ppdet_lite.config import Config
from ppdet_lite.errors import WeightsError, import_extra
from ppdet_lite.files import read_text
from ppdet_lite.redaction import redacted
from ppdet_lite.weights.download import HUB_SCHEME
from ppdet_lite.weights.hub_detr import convert_detr
from ppdet_lite.weights.hub_fit import Arrays, Converted, check_fit
from ppdet_lite.weights.hub_resnet import convert_resnet
from ppdet_lite.weights.network import causes, launcher_proxies

logger = logging.getLogger(__name__)

TENSORS, _DESCRIPTION = "model.safetensors", "config.json"
_PREPROCESSOR = "preprocessor_config.json"
_ADDRESS = re.compile(rf"{HUB_SCHEME}(\w[\w.-]*/\w[\w.-]*)/?(?:@(\S+))?")
_FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2"}


def names_model(source: object) -> bool:
    return isinstance(source, str) and source.startswith(HUB_SCHEME)


def fetch(address: str) -> Path:
    """The tensors' file in Hugging Face's cache. A branch is looked up, unless that is offline."""
    parts = _ADDRESS.fullmatch(address)
    if not parts:
        raise WeightsError(
            f"{redacted(address)} does not name a model. Write hf://OWNER/NAME or "
            "hf://OWNER/NAME@REVISION, such as hf://timm/resnet18.a1_in1k."
        )
    import_extra("safetensors", "hub")
    client = import_extra("huggingface_hub", "hub")
    constants = import_extra("huggingface_hub.constants", "hub")
    errors = import_extra("huggingface_hub.utils", "hub")
    download = partial(client.hf_hub_download, repo_id=parts[1])
    try:
        with _without_telemetry(constants), launcher_proxies():
            description = Path(download(filename=_DESCRIPTION, revision=parts[2]))
            commit = description.parent.name
            if not description.with_name(TENSORS).exists():
                logger.info("Downloading %s to %s", address, constants.HF_HUB_CACHE)
            if "model_type" in _read_description(description):  # a model of transformers
                with suppress(errors.EntryNotFoundError):
                    download(filename=_PREPROCESSOR, revision=commit)
            return Path(download(filename=TENSORS, revision=commit))
    except WeightsError:
        raise
    except Exception as error:  # its HTTP library, and so its errors, differ between versions
        raise WeightsError(
            f"{address} cannot be downloaded: {_reason(error)}. Check the name and the network, "
            f"or get its {_DESCRIPTION} and {TENSORS} another way and name their folder instead."
        ) from None


def read(path: Path, source: str, config: Config | None) -> Converted:
    """The model under our names, if `config`, where there is one, describes it."""
    description = _read_description(path.with_name(_DESCRIPTION))
    kind = description.get("model_type") or description.get("architecture")
    try:
        if kind == "detr":
            converted = convert_detr(_read_tensors(path), description, source)
        else:
            converted = convert_resnet(_read_tensors(path), str(kind), source)
    except (AttributeError, LookupError, TypeError, ValueError) as cause:
        raise WeightsError(
            f"{source} does not hold the tensors of a '{kind}' ({cause!r}). Check that its "
            f"{_DESCRIPTION} and {TENSORS} belong together."
        ) from None
    if config is not None:
        check_fit(converted, config, source)
    return replace(converted, normalization=_normalization(description, path, source))


def _normalization(description: dict[str, Any], path: Path, source: str) -> dict[str, Any]:
    """The arguments of `NormalizeImage`. What the files leave out is ImageNet's, its default."""
    if path.with_name(_PREPROCESSOR).is_file() and "model_type" in description:
        stated = _read_description(path.with_name(_PREPROCESSOR))
    else:
        stated = description.get("pretrained_cfg") or description
    try:
        arguments: dict[str, Any] = {
            key: np.broadcast_to(np.asarray(value, float), 3).tolist()
            for key in ("mean", "std")
            if (value := stated.get(key, stated.get(f"image_{key}"))) is not None
        }
        if not np.isfinite(list(arguments.values())).all() or 0 in arguments.get("std", ()):
            raise ValueError
    except (AttributeError, TypeError, ValueError):
        raise WeightsError(
            f"{source} does not state a usable mean and deviation for 3 channels. Correct its "
            f"{_DESCRIPTION}, or use other weights."
        ) from None
    norm_type = "mean_std" if stated.get("do_normalize", True) else "none"
    return arguments | {"is_scale": bool(stated.get("do_rescale", True)), "norm_type": norm_type}


def _reason(error: Exception) -> str:
    """The client's message and the original one, which holds the hub's or the network's reason."""
    messages = (" ".join(str(one).split()).rstrip(".") for one in (error, causes(error)[-1]))
    return redacted(". ".join(filter(None, dict.fromkeys(messages)))) or type(error).__name__


@contextmanager
def _without_telemetry(constants: Any) -> Iterator[None]:
    before = constants.HF_HUB_DISABLE_TELEMETRY
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = before


def _read_description(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise WeightsError(f"{path} is missing. Put the model's own beside its tensors.")
    with suppress(ValueError):
        if isinstance(description := json.loads(read_text(path, WeightsError)), dict):
            return description
    raise WeightsError(f"{path} is not a JSON object. Copy or download it again.")


def _read_tensors(path: Path) -> Arrays:
    """Those of floats, as float32. The library's own reader for NumPy refuses bfloat16."""
    safetensors = import_extra("safetensors", "hub")
    try:
        entries = safetensors.deserialize(path.read_bytes())
    except (OSError, safetensors.SafetensorError) as cause:
        raise WeightsError(f"{path} cannot be read ({cause}). Copy or download it again.") from None
    arrays = {}
    for name, entry in entries:
        if entry["dtype"] == "BF16":
            values = (np.frombuffer(entry["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
        elif entry["dtype"] in _FLOATS:
            values = np.frombuffer(entry["data"], _FLOATS[entry["dtype"]])
        else:
            continue
        arrays[name] = values.astype(np.float32, copy=False).reshape(entry["shape"])
    return arrays
