"""`.pdparams` files: a pickle of name to array, with the model's description as one more array.

A line with the pickle's SHA-256 follows it. Unpickling stops before that line.
"""

from __future__ import annotations

import hashlib
import io
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.config.values import Config
from ppdet_lite.errors import CheckpointError, WeightsError, did_you_mean
from ppdet_lite.history import History
from ppdet_lite.redaction import redacted
from ppdet_lite.structures import Category, Classes
from ppdet_lite.weights import hub
from ppdet_lite.weights.description import adjusted_keys, restored_config, shareable_config
from ppdet_lite.weights.download import fetch, is_url
from ppdet_lite.weights.header import STATE, Header, read_header, verified_file
from ppdet_lite.weights.pickles import load_pickle, write_pickle

FORMAT_VERSION = 1
_SUFFIX = ".pdparams"
_DESCRIPTION = "ppdet_lite@@"
_GENERATED_NAMES = "StructuredToParameterName@@"
_SPLIT_ARRAYS = "UnpackBigParamInfor@@"
_CHECKSUM_MARK = b"\nppdet_lite sha256 "
_CHECKSUM_BYTES = len(_CHECKSUM_MARK) + 64


@dataclass(frozen=True)
class Weights:
    """A model's arrays by attribute path. Only files of ours know more than that."""

    arrays: dict[str, NDArray[Any]] = field(repr=False)
    classes: Classes | None = None
    config: Config | None = field(default=None, repr=False)
    source: str = "the weights"
    generated_names: dict[str, str] = field(default_factory=dict, repr=False)
    """Attribute path to Paddle's own name (`conv2d_0.w_0`), by which a `.pdopt` is keyed."""
    normalization: Mapping[str, Any] | None = None
    """The arguments of NormalizeImage, where another library's file states them."""
    history: History = field(default_factory=History)
    images_per_step: int | None = None  # the global batch size in training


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
    shown = redacted(str(source)) if is_url(source) or hub.names_model(source) else str(path)
    if path.suffix == ".safetensors":
        converted = hub.read(path, shown, config)
        return Weights(
            converted.arrays, converted.classes, source=shown, normalization=converted.normalization
        )
    header = None
    with suppress(CheckpointError):  # weights are of use without their checkpoint
        header = read_header(path.with_suffix(""))
    if header is None or path.suffix not in header.checksums:
        return replace(read_weights_file(path), source=shown)
    try:
        file = verified_file(path.with_suffix(""), path.suffix, header.checksums[path.suffix])
    except CheckpointError:
        raise WeightsError(
            f"{path} is damaged or was replaced: its checksum is not the one in "
            f"{path.with_suffix(STATE).name}. Restore it, or use another checkpoint. If you "
            "changed it on purpose, give it another name."
        ) from None
    return replace(read_weights_file(file, header), source=shown)


def read_weights_file(path: Path, header: Header | None = None) -> Weights:
    """`header` is that of the file's checkpoint, and gives its run and its private paths."""
    entries, checksum = _read_entries(path)
    try:
        weights = _described(entries.pop(_DESCRIPTION, None), path, header)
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
    # The file holds no run id, so that equal runs give equal bytes.
    history = replace(weights.history, run_id=header.run_id if header else checksum[:32])
    return replace(weights, arrays=arrays, generated_names=generated_names, history=history)


def write_weights(file: BinaryIO, weights: Weights) -> None:
    """Write a file that PaddleDetection loads too. Equal weights give equal bytes."""
    description = {
        "format": FORMAT_VERSION,
        "classes": weights.classes and [[int(id_), name] for id_, name in weights.classes],
        "config": shareable_config(weights.config),
        "adjusted": adjusted_keys(weights.config),
        "history": replace(weights.history, run_id=None).to_json(),
        "images_per_step": weights.images_per_step,
    }
    with_text_keys = json.loads(json.dumps(description, default=str))
    encoded = np.frombuffer(json.dumps(with_text_keys, sort_keys=True).encode(), np.uint8)
    buffer = io.BytesIO()
    write_pickle(buffer, dict(sorted(weights.arrays.items())) | {_DESCRIPTION: encoded})
    checksum = hashlib.sha256(buffer.getbuffer()).hexdigest()
    file.writelines((buffer.getbuffer(), _CHECKSUM_MARK, checksum.encode()))


def widened(array: NDArray[Any]) -> NDArray[Any]:
    """Half precision as float32. NumPy has no bfloat16, so Paddle hands that over as uint16."""
    if array.dtype == np.uint16:
        return np.asarray(array.astype(np.uint32) << np.uint32(16)).view(np.float32)
    return array.astype(np.float32) if array.dtype == np.float16 else array


def _read_entries(path: Path) -> tuple[dict[Any, Any], str]:
    """What the pickle holds, and its SHA-256, which is checked if the file states one."""
    try:
        with path.open("rb") as file:
            entries = load_pickle(file, path)
            size = file.seek(0, io.SEEK_END)
            file.seek(max(size - _CHECKSUM_BYTES, 0))
            _, mark, stated = file.read().partition(_CHECKSUM_MARK)
            file.seek(0)
            checksum = hashlib.sha256(file.read(size - len(mark + stated))).hexdigest()
    except OSError as cause:
        raise WeightsError(f"{path} cannot be read: {cause.strerror}. Check the path.") from None
    if mark and stated != checksum.encode():
        raise WeightsError(
            f"{path} is damaged: its checksum does not match. Copy or download it again."
        )
    if not isinstance(entries, dict):
        raise _not_weights(path, f"it holds a {type(entries).__name__}")
    return entries, checksum


def _described(encoded: Any, path: Path, header: Header | None) -> Weights:
    """All but the arrays."""
    if encoded is None:
        return Weights({}, source=str(path))
    description = json.loads(encoded.tobytes())
    if description["format"] > FORMAT_VERSION:
        raise WeightsError(
            f"{path} has format version {description['format']}, and this ppdet_lite reads up to "
            f"{FORMAT_VERSION}. Upgrade ppdet_lite."
        )
    adjusted, paths = description.get("adjusted", []), header.paths if header else {}
    return Weights(
        {},
        tuple(Category(*pair) for pair in description["classes"] or ()) or None,
        restored_config(description["config"], adjusted, paths, str(path)),
        str(path),
        history=History.from_json(description.get("history", {})),
        images_per_step=description.get("images_per_step"),
    )


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


def _not_weights(path: Path, reason: str) -> WeightsError:
    return WeightsError(f"{path} is not a model's weights: {reason}. Name a {_SUFFIX} file.")
