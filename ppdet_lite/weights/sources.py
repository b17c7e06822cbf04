"""Resolve a path or URL to a local weights file."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from ppdet_lite.errors import WeightsError, did_you_mean
from ppdet_lite.files import expand_home
from ppdet_lite.weights.hub.download import HUB_SCHEME, download_hub_model
from ppdet_lite.weights.hub.reading import TENSORS_FILE
from ppdet_lite.weights.pdparams import WEIGHTS_SUFFIX

_EXPORT_SUFFIXES = {".onnx", ".pdiparams", ".pdmodel"}


def is_url(source: object) -> bool:
    """True for any scheme, since a URL treated as a path could leak its password in messages."""
    return isinstance(source, str) and re.match(r"\s*[\w+:]+://", source) is not None


def locate_weights(source: str | Path) -> Path:
    """The local file for a URL, a folder, or a path with or without `.pdparams`."""
    if is_url(source):
        from ppdet_lite.weights.cache import cached_download  # `requests` is slow to import

        url = str(source)
        return download_hub_model(url) if url.startswith(HUB_SCHEME) else cached_download(url)
    path = expand_home(source)
    try:
        inside = (path / f"model{WEIGHTS_SUFFIX}", path / TENSORS_FILE)
        for candidate in (Path(f"{path}{WEIGHTS_SUFFIX}"), path, *inside):
            if candidate.is_file():
                _refuse_export(path, [candidate])
                return candidate
        _refuse_export(path, path.glob("*"))
        folder = path if path.is_dir() else path.parent
        hint = did_you_mean(path.name, (file.name for file in folder.glob(f"*{WEIGHTS_SUFFIX}")))
        if not hint and (inner := min(path.glob(f"*/*{WEIGHTS_SUFFIX}"), default=None)):
            hint = f" Did you mean the run {inner.parent}?"
    except OSError as cause:
        raise WeightsError(f"{path.absolute()} cannot be read: {cause.strerror}.") from None
    raise WeightsError(
        f"There is no weights file {path.absolute()}, with or without {WEIGHTS_SUFFIX}."
        f"{hint or ' Check the path.'}"
    )


def _refuse_export(path: Path, files: Iterable[Path]) -> None:
    suffixes = {file.suffix.lower() for file in files}
    if suffixes & _EXPORT_SUFFIXES and WEIGHTS_SUFFIX not in suffixes:
        raise WeightsError(
            f"{path} is an export, not weights. Name the weights that it was made from. To run "
            "the export, use the command predict or eval with --model_dir, or load(EXPORT)."
        )
