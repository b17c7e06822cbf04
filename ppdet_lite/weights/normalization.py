"""Making a config's readers normalise pixels as its weights expect."""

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
from ppdet_lite.weights.files import Weights

logger = logging.getLogger(__name__)

_READERS = ("TrainReader", "EvalReader", "TestReader")


def with_normalization_of(config: Config, weights: Weights) -> Config:
    """`config` with the `NormalizeImage` that the weights were trained with, if that is known."""
    wanted = weights.normalization or _normalization_in_training(weights.config)
    if wanted is None:
        return config
    changed = []
    for reader in filter(config.get, _READERS):
        found = list(_normalizations(config, reader))
        if len(found) != 1:
            if weights.normalization:
                raise WeightsError(
                    f"{weights.source} expects `NormalizeImage: {thaw(wanted)}`. Put that in "
                    f"{reader} ({config.origin(reader)}) as its only NormalizeImage."
                )
            continue
        [(key, index, arguments)] = found
        if not np.allclose(_black_and_white(arguments), _black_and_white(wanted)):
            transforms = list(config[reader][key])
            origin = config[reader].origin(key)
            transforms[index] = freeze({"NormalizeImage": wanted}, origin)
            section = config[reader].overlaid(Config({key: tuple(transforms)}, {key: origin}))
            config = config.overlaid(Config({reader: section}, {reader: config.origin(reader)}))
            changed.append(reader)
    if changed:
        logger.info(
            "Using `NormalizeImage: %s` in %s, as %s was trained with.",
            *(thaw(wanted), ", ".join(changed), weights.source),
        )
    return config


def _normalization_in_training(config: Config | None) -> Mapping[str, Any] | None:
    found = list(_normalizations(config, "TrainReader")) if config else []
    return found[0][2] if len(found) == 1 else None


def _normalizations(config: Config, reader: str) -> Iterator[tuple[str, int, Mapping[str, Any]]]:
    """The list, the index and the arguments of each `NormalizeImage` of a reader."""
    workspace = Workspace(config)
    for key in ("sample_transforms", "batch_transforms"):
        for index, entry in enumerate((config.get(reader) or {}).get(key) or ()):
            with suppress(ConfigError):  # a user's own transform need not be imported here
                blueprint = workspace.blueprint(entry)
                if blueprint.cls is NormalizeImage:
                    yield key, index, blueprint.arguments


def _black_and_white(arguments: Mapping[str, Any]) -> Any:
    """What becomes of the values 0 and 255, which is the same for equivalent arguments."""
    transform = NormalizeImage(**arguments)
    pixels = np.outer([0, 1 if transform.is_scale else 255], np.ones(3))
    return pixels if transform.norm_type == "none" else (pixels - transform.mean) / transform.std
