"""`.pdparams` files: a pickle of name to array, with class names and config as one more array."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.checkpoint import hub
from ppdet_lite.checkpoint.download import fetch, is_url, public_form
from ppdet_lite.checkpoint.pickles import read_pickle, write_pickle
from ppdet_lite.config.values import Config, Origin, freeze, thaw
from ppdet_lite.errors import WeightsError, did_you_mean
from ppdet_lite.structures import Category, Classes

FORMAT_VERSION = 1
_SUFFIX = ".pdparams"
_DESCRIPTION = "ppdet_lite@@"
_GENERATED_NAMES = "StructuredToParameterName@@"
_SPLIT_ARRAYS = "UnpackBigParamInfor@@"


@dataclass(frozen=True)
class Weights:
    """A model's arrays by attribute path. Only files of ours know their classes and config."""

    arrays: dict[str, NDArray[Any]] = field(repr=False)
    classes: Classes | None = None
    config: Config | None = field(default=None, repr=False)
    source: str = "the weights"
    generated_names: dict[str, str] = field(default_factory=dict, repr=False)
    """Attribute path to Paddle's own name (`conv2d_0.w_0`), by which a `.pdopt` is keyed."""


def locate_weights(source: str | Path) -> Path:
    """The file that a path, with or without `.pdparams`, or a URL stands for."""
    if hub.names_model(source):
        return hub.fetch(str(source))
    if is_url(source):
        return fetch(str(source))
    path = Path(source).expanduser()
    try:
        inside = (path / f"model{_SUFFIX}", path / hub.TENSORS)
        for candidate in (Path(f"{path}{_SUFFIX}"), path, *inside):
            if candidate.is_file():
                return candidate
        folder = path if path.is_dir() else path.parent
        hint = did_you_mean(path.name, (file.name for file in folder.glob(f"*{_SUFFIX}")))
    except OSError as cause:
        raise WeightsError(f"{path.absolute()} cannot be read: {cause.strerror}.") from None
    raise WeightsError(
        f"There is no weights file {path.absolute()}, with or without {_SUFFIX}."
        f"{hint or ' Check the path.'}"
    )


def read_weights(source: str | Path, config: Config | None = None) -> Weights:
    """The weights in a file or at a URL: ours, `paddle.save`'s, or a Hugging Face model's.

    The last are refused if they are known to need another model than the `config` describes.
    """
    path = locate_weights(source)
    shown = public_form(str(source)) if is_url(source) else str(path)
    if path.suffix == ".safetensors":
        shown = str(source) if hub.names_model(source) else shown
        converted = hub.read(path, shown, config)
        return Weights(converted.arrays, converted.classes, source=shown)
    entries = read_pickle(path)
    if not isinstance(entries, dict):
        raise _not_weights(path, f"it holds a {type(entries).__name__}")
    try:
        classes, config = _parse_description(entries.pop(_DESCRIPTION, None), path)
        generated_names = dict(entries.pop(_GENERATED_NAMES, {}))
        for name, split in entries.pop(_SPLIT_ARRAYS, {}).items():
            pieces = [entries.pop(piece) for piece in split["slices"]]
            entries[name] = np.concatenate(pieces).reshape(split["OriginShape"])
    except (AttributeError, KeyError, TypeError, ValueError) as cause:
        raise WeightsError(f"{path} is damaged ({cause!r}). Copy or download it again.") from None
    arrays = {}
    for name, value in entries.items():
        if isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], str):
            generated_names[name], value = value
        if not isinstance(name, str) or not _is_numeric(value):
            raise _not_weights(path, f"its entry {name!r} is not an array of numbers")
        arrays[name] = widened(value)
    if not arrays:
        raise _not_weights(path, "it holds no array")
    return Weights(arrays, classes, config, shown, generated_names)


def write_weights(file: BinaryIO, weights: Weights) -> None:
    """Write a file that PaddleDetection loads too. Equal weights give equal bytes."""
    description = {
        "format": FORMAT_VERSION,
        "classes": weights.classes and [[int(id_), name] for id_, name in weights.classes],
        "config": thaw(weights.config),
    }
    with_text_keys = json.loads(json.dumps(description, default=str))
    encoded = np.frombuffer(json.dumps(with_text_keys, sort_keys=True).encode(), np.uint8)
    write_pickle(file, dict(sorted(weights.arrays.items())) | {_DESCRIPTION: encoded})


def widened(array: NDArray[Any]) -> NDArray[Any]:
    """Half precision as float32. NumPy has no bfloat16, so Paddle hands that over as uint16."""
    if array.dtype == np.uint16:
        return np.asarray(array.astype(np.uint32) << 16).view(np.float32)
    return array.astype(np.float32) if array.dtype == np.float16 else array


def _parse_description(encoded: Any, path: Path) -> tuple[Classes | None, Config | None]:
    if encoded is None:
        return None, None
    description = json.loads(encoded.tobytes())
    if description["format"] > FORMAT_VERSION:
        raise WeightsError(
            f"{path} has format version {description['format']}, and this ppdet_lite reads up to "
            f"{FORMAT_VERSION}. Upgrade ppdet_lite."
        )
    classes = tuple(Category(*pair) for pair in description["classes"] or ())
    return classes or None, freeze(description["config"], Origin(str(path), line=1))


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


def _not_weights(path: Path, reason: str) -> WeightsError:
    return WeightsError(f"{path} is not a model's weights: {reason}. Name a {_SUFFIX} file.")
