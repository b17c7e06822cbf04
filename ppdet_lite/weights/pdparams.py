"""Read and write `.pdparams` files, which are pickled dicts of name to array.

Our files store their metadata as JSON in one extra array. They end with a line that holds the
pickle's SHA-256, which an unpickler never reaches.
"""

from __future__ import annotations

import hashlib
import io
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import numpy as np

from ppdet_lite.config.arguments import Between, build_dataclass
from ppdet_lite.config.values import Origin, freeze
from ppdet_lite.errors import ConfigError, WeightsError
from ppdet_lite.files import read_bytes
from ppdet_lite.history import History
from ppdet_lite.structures import Category
from ppdet_lite.weights.pickles import read_pickle, write_pickle
from ppdet_lite.weights.stored_config import adjusted_keys, restore_config, shareable_config
from ppdet_lite.weights.weights import Weights, upcast_half

FORMAT_VERSION = 1
WEIGHTS_SUFFIX = ".pdparams"
_METADATA_KEY = "ppdet_lite@@"
_GENERATED_NAMES_KEY = "StructuredToParameterName@@"
_SPLIT_ARRAYS_KEY = "UnpackBigParamInfor@@"
_CHECKSUM_PREFIX = b"\nppdet_lite sha256 "
_CHECKSUM_LINE_BYTES = len(_CHECKSUM_PREFIX) + 64
_MAX_BYTES = 32 << 30
_MALFORMED = (AttributeError, LookupError, TypeError, ValueError, RecursionError, ConfigError)


@dataclass(frozen=True)
class _Metadata:
    """The types of the JSON's keys. The format version and the config are read apart."""

    classes: tuple[tuple[Annotated[int, Between(-(2**63), 2**63 - 1)], Any], ...] | None
    adjusted: tuple[str, ...] = ()
    history: History = field(default_factory=History)
    images_per_step: Annotated[int, Between(1, 2**31)] | None = None


def read_pdparams(
    path: Path, run_id: str | None = None, private_paths: Mapping[str, str] | None = None
) -> Weights:
    """Read a file that we or `paddle.save` wrote.

    `run_id` and `private_paths` come from the file's checkpoint, which has already verified it.
    Without a `run_id`, the file's own checksum is verified and serves as the id. The file stores
    no id, so that identical runs write identical bytes.
    """
    run_id = run_id or _verify_checksum(path)[:32]
    entries = read_pickle(path)
    if not isinstance(entries, dict):
        raise _not_weights(path, f"it holds a {type(entries).__name__}")
    try:
        weights = _parse_metadata(entries.pop(_METADATA_KEY, None), path, private_paths or {})
        generated_names = dict(entries.pop(_GENERATED_NAMES_KEY, {}))
        for name, split in entries.pop(_SPLIT_ARRAYS_KEY, {}).items():
            pieces = [entries.pop(piece) for piece in split["slices"]]
            entries[name] = np.concatenate(pieces).reshape(split["OriginShape"])
    except _MALFORMED as cause:
        message = f"{path} is damaged ({cause!r:.200}). Copy or download it again."
        raise WeightsError(message) from None
    arrays = {}
    for name, value in entries.items():
        if isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], str):
            generated_names[name], value = value
        is_numeric = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
        if not isinstance(name, str) or not is_numeric:
            raise _not_weights(path, f"its entry {name!r} is not an array of numbers")
        arrays[name] = upcast_half(value)
    if not arrays:
        raise _not_weights(path, "it holds no array")
    history = replace(weights.history, run_id=run_id)
    return replace(weights, arrays=arrays, generated_names=generated_names, history=history)


def write_weights(file: BinaryIO, weights: Weights) -> None:
    """Write a file that PaddleDetection can load too. Equal weights give equal bytes."""
    metadata = {
        "format": FORMAT_VERSION,
        "classes": weights.classes and [[int(id_), name] for id_, name in weights.classes],
        "config": shareable_config(weights.config),
        "adjusted": adjusted_keys(weights.config),
        "history": replace(weights.history, run_id=None).to_json(),
        "images_per_step": weights.images_per_step,
    }
    with_string_keys = json.loads(json.dumps(metadata, default=str))  # mixed keys do not sort
    encoded = np.frombuffer(json.dumps(with_string_keys, sort_keys=True).encode(), np.uint8)
    buffer = io.BytesIO()
    write_pickle(buffer, dict(sorted(weights.arrays.items())) | {_METADATA_KEY: encoded})
    checksum = hashlib.sha256(buffer.getbuffer()).hexdigest()
    file.writelines((buffer.getbuffer(), _CHECKSUM_PREFIX, checksum.encode()))


def _verify_checksum(path: Path) -> str:
    """Return the pickle's SHA-256, after comparing it with the checksum line if there is one."""
    content = read_bytes(path, WeightsError, _MAX_BYTES)
    _, prefix, stored = content[-_CHECKSUM_LINE_BYTES:].partition(_CHECKSUM_PREFIX)
    pickle_size = len(content) - len(prefix + stored)
    checksum = hashlib.sha256(memoryview(content)[:pickle_size]).hexdigest()
    if prefix and stored != checksum.encode():
        raise WeightsError(
            f"{path} is damaged: its checksum does not match. Copy or download it again."
        )
    return checksum


def _parse_metadata(encoded: Any, path: Path, private_paths: Mapping[str, str]) -> Weights:
    if encoded is None:
        return Weights({}, source=str(path))
    stored = json.loads(encoded.tobytes())
    if stored["format"] > FORMAT_VERSION:
        raise WeightsError(
            f"{path} has format version {stored['format']}, and this ppdet_lite reads up to "
            f"{FORMAT_VERSION}. Upgrade ppdet_lite."
        )
    keys = freeze(stored, Origin(path.name)).only(*(one.name for one in fields(_Metadata)))
    metadata = build_dataclass(_Metadata, keys, "")
    return Weights(
        {},
        tuple(Category(id_, str(name)) for id_, name in metadata.classes or ()) or None,
        restore_config(stored["config"], metadata.adjusted, private_paths, str(path)),
        str(path),
        history=History.from_json(vars(metadata.history)),
        images_per_step=metadata.images_per_step,
    )


def _not_weights(path: Path, reason: str) -> WeightsError:
    return WeightsError(f"{path} is not a model's weights: {reason}. Name a {WEIGHTS_SUFFIX} file.")
