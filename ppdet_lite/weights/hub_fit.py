"""Whether a config describes the model of some converted weights. Shapes alone do not tell."""

from __future__ import annotations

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

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Converted:
    """Another library's model under our names."""

    arrays: Arrays
    settings: Mapping[str, Mapping[str, Any]]  # what each component must be given
    classes: Classes | None = None
    normalization: Mapping[str, Any] | None = None  # the arguments of `NormalizeImage`


def check_fit(converted: Converted, config: Config, source: str) -> None:
    """Refuse a config that describes another network."""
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
