"""Read weights by path or URL, and verify them against their checkpoint if they have one."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ppdet_lite.checkpoint.format import STATE_SUFFIX, read_header, read_verified_weights
from ppdet_lite.config import Config
from ppdet_lite.errors import CheckpointError, WeightsError
from ppdet_lite.redaction import redacted
from ppdet_lite.weights import Weights, is_url, locate_weights, read_pdparams
from ppdet_lite.weights.hub.config_check import check_required_arguments
from ppdet_lite.weights.hub.reading import read_hub_model


def read_weights(source: str | Path, config: Config | None = None) -> Weights:
    """Read our weights, a `paddle.save` state dict or a Hugging Face model from a path or URL.

    A Hugging Face model is refused if it needs a different network than `config` describes.
    """
    path = locate_weights(source)
    name = redacted(str(source)) if is_url(source) else str(path)
    weights = read_hub_model(path, name) if path.suffix == ".safetensors" else _read_verified(path)
    weights = replace(weights, source=name)
    if config is not None and weights.required_arguments:
        check_required_arguments(weights, config)
    if config is not None and weights.classifier and config["architecture"] == "Classifier":
        backbone = {f"backbone.{name}": array for name, array in weights.arrays.items()}
        weights = replace(weights, arrays=backbone | weights.classifier)
    return weights


def _read_verified(path: Path) -> Weights:
    header = None
    with suppress(CheckpointError):  # weights are usable without their checkpoint
        header = read_header(path.with_suffix(""))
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
