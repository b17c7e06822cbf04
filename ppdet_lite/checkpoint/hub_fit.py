"""Whether a config describes the model of some converted weights. Shapes alone do not tell."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.config import Blueprint, Config, Workspace
from ppdet_lite.config.arguments import signature_of
from ppdet_lite.config.workspace import UnknownComponentError
from ppdet_lite.errors import WeightsError
from ppdet_lite.structures import Classes

logger = logging.getLogger(__name__)

Arrays = dict[str, NDArray[Any]]

_IMAGENET_PIXELS = {
    "is_scale": True,
    "norm_type": "mean_std",
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
}


@dataclass(frozen=True)
class Converted:
    """Another library's model under our names. All were trained on ImageNet's normalisation."""

    arrays: Arrays
    settings: Mapping[str, Mapping[str, Any]]  # what each component must be given
    classes: Classes | None = None


def check_fit(converted: Converted, config: Config, source: str) -> None:
    """Refuse another network, and warn of other pixels."""
    parts = {part.cls.__name__: part for part in _parts(config, config["architecture"])}
    if not parts.keys() & converted.settings.keys():
        raise WeightsError(
            f"{source} is for a model with a {' or a '.join(converted.settings)}, and this one "
            f"has {', '.join(parts)}. Use other weights or another config."
        )
    overrides = [
        f"{name}.{key}={value}"
        for name, settings in converted.settings.items()
        if name in parts
        for key, value in _unmet(parts[name], settings).items()
    ]
    if overrides:
        raise WeightsError(
            f"{source} was trained in another network than the config describes, and would "
            f"compute something else in this one. Set `-o {' '.join(overrides)}`, or use other "
            "weights."
        )
    readers = [
        reader
        for reader in ("TrainReader", "EvalReader", "TestReader")
        for part in _parts(config, reader)
        if part.cls.__name__ == "NormalizeImage" and _unmet(part, _IMAGENET_PIXELS)
    ]
    if readers:
        logger.warning(
            "%s was trained on pixels standardised as `NormalizeImage: {}` does, which is not how "
            "%s normalise them. Use that, unless the model's batch norms are being trained.",
            source,
            " and ".join(readers),
        )


def _parts(config: Config, root: str) -> Iterator[Blueprint[Any]]:
    with suppress(UnknownComponentError):
        yield from Workspace(config).blueprint(root).walk()


def _unmet(part: Blueprint[Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    parameters = signature_of(part.cls).parameters
    return {
        key: value
        for key, value in settings.items()
        if key in parameters
        and not np.array_equal(part.arguments.get(key, parameters[key].default), value)
    }
