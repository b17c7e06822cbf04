"""Set the `NormalizeImage` of a config's readers to the one that the weights were trained with."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ppdet_lite.config import Config, Workspace
from ppdet_lite.config.values import freeze, thaw
from ppdet_lite.errors import ConfigError, WeightsError
from ppdet_lite.transforms.photometric import NormalizeImage
from ppdet_lite.weights.weights import Weights

logger = logging.getLogger(__name__)

_READERS = ("TrainReader", "EvalReader", "TestReader")


def with_normalization_of(config: Config, weights: Weights) -> Config:
    """Returns `config` itself if it already matches, or the weights' normalization is unknown."""
    wanted = weights.normalization or _training_normalization(weights.config)
    if wanted is None:
        return config
    changed = []
    for reader in filter(config.get, _READERS):
        found = list(_find_normalize(config, reader))
        if len(found) != 1:
            if weights.normalization:
                raise WeightsError(
                    f"{weights.source} expects `NormalizeImage: {thaw(wanted)}`. Put that in "
                    f"{reader} ({config.origin(reader)}) as its only NormalizeImage."
                )
            continue
        [(key, index, arguments)] = found
        if not np.allclose(_output_range(arguments), _output_range(wanted)):
            transforms = list(config[reader][key])
            origin = config[reader].origin(key)
            transforms[index] = freeze({"NormalizeImage": wanted}, origin)
            section = config[reader].overlaid(Config({key: tuple(transforms)}, {key: origin}))
            config = config.overlaid(Config({reader: section}, {reader: config.origin(reader)}))
            changed.append(reader)
    if changed:
        message = "Using `NormalizeImage: %s` in %s, as %s was trained with."
        logger.info(message, thaw(wanted), ", ".join(changed), weights.source)
    return config


def _training_normalization(config: Config | None) -> Mapping[str, Any] | None:
    found = list(_find_normalize(config, "TrainReader")) if config else []
    return found[0][2] if len(found) == 1 else None


def _find_normalize(config: Config, reader: str) -> Iterator[tuple[str, int, Mapping[str, Any]]]:
    """Yield the list's key, the index and the arguments of each `NormalizeImage` in a reader."""
    workspace = Workspace(config)
    for key in ("sample_transforms", "batch_transforms"):
        for index, entry in enumerate((config.get(reader) or {}).get(key) or ()):
            with suppress(ConfigError):  # a user's transform may not have been imported
                blueprint = workspace.blueprint(entry)
                if blueprint.cls is NormalizeImage:
                    yield key, index, blueprint.arguments


def _output_range(arguments: Mapping[str, Any]) -> Any:
    """The outputs for the pixel values 0 and 255. Equivalent arguments give the same range."""
    transform = NormalizeImage(**arguments)
    pixels = np.outer([0, 1 if transform.is_scale else 255], np.ones(3))
    return pixels if transform.norm_type == "none" else (pixels - transform.mean) / transform.std
