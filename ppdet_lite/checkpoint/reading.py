"""Read weights by path or URL, and verify them against their checkpoint if they have one."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ppdet_lite.checkpoint.format import STATE_SUFFIX, Header, read_header, read_verified_weights
from ppdet_lite.config import Config
from ppdet_lite.errors import CheckpointError, WeightsError
from ppdet_lite.redaction import redacted
from ppdet_lite.weights import Weights, is_url, locate_weights, read_pdparams
from ppdet_lite.weights.hub.config_check import check_required_arguments
from ppdet_lite.weights.hub.reading import read_hub_model

_last_described: dict[object, Weights] = {}  # at most one entry, keyed by the file's version


def read_weights(source: str | Path, config: Config | None = None) -> Weights:
    """Read our weights, a `paddle.save` state dict or a Hugging Face model from a path or URL.

    A Hugging Face model is refused if it needs a different network than `config` describes.
    """
    return _read(source, config, keep=False)


def describe_weights(source: str | Path, config: Config | None = None) -> Weights:
    """Like `read_weights`, without the arrays.

    A command looks at the metadata before it builds the model. The arrays are kept for the next
    read, so that an unchanged file is read and hashed only once.
    """
    return replace(_read(source, config, keep=True), arrays={})


def _read(source: str | Path, config: Config | None, *, keep: bool) -> Weights:
    path, header = locate_weights(source), None
    name = redacted(str(source)) if is_url(source) else str(path)
    with suppress(CheckpointError):  # weights are usable without their checkpoint
        header = read_header(path.with_suffix(""))
    status = path.stat()
    version = name, status.st_ino, status.st_size, status.st_ctime_ns, repr(header)
    weights = _last_described.pop(version, None)
    _last_described.clear()
    weights = weights or replace(_read_file(path, name, header), source=name)
    if keep:
        _last_described[version] = weights
    if config is not None and weights.required_arguments:
        check_required_arguments(weights, config)
    return weights


def _read_file(path: Path, name: str, header: Header | None) -> Weights:
    if path.suffix == ".safetensors":
        return read_hub_model(path, name)
    if header is None or path.suffix not in header.checksums:
        return read_pdparams(path)
    try:
        return read_verified_weights(path.with_suffix(""), path.suffix, header)
    except CheckpointError:
        raise WeightsError(
            f"{path} is damaged or was replaced: its checksum is not the one in "
            f"{path.with_suffix(STATE_SUFFIX).name}. Restore it, or use another checkpoint. If you "
            "changed it on purpose, give it another name."
        ) from None
