"""Deciding a model's classes, finding its weights, and freezing its parts."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from paddle import nn

from ppdet_lite.checkpoint import Weights, is_url, locate_weights
from ppdet_lite.checkpoint.store import BEST, FINAL, CheckpointStore
from ppdet_lite.config import Config
from ppdet_lite.config.settings import Settings
from ppdet_lite.datasets import Dataset
from ppdet_lite.engine.normalization import BATCH_NORMS
from ppdet_lite.errors import ConfigError, WeightsError
from ppdet_lite.structures import Category, Classes

logger = logging.getLogger(__name__)


def checked_classes(config: Config, classes: Classes, source: object) -> Classes:
    """These classes, unless the config's `num_classes` says otherwise."""
    stated = config.get("num_classes")
    if stated not in (None, len(classes)):
        names = ", ".join(name for _, name in classes[:6]) + (", ..." if len(classes) > 6 else "")
        raise ConfigError(
            f"num_classes is {stated}, but {source} has {len(classes)} ({names}). "
            f"Set num_classes to {len(classes)}.",
            where=config.origin("num_classes"),
        )
    return classes


def classes_to_predict(config: Config, weights: Weights | None, dataset: Dataset | None) -> Classes:
    """The names in the weights; else the config's, by `class_names` or its data; else indices."""
    if weights and weights.classes:
        return checked_classes(config, weights.classes, weights.source)
    count = config.get("num_classes")
    listed = tuple(Category(*pair) for pair in enumerate(config.get("class_names") or ()))
    for classes in (dataset.classes if dataset is not None else (), listed):
        if classes and count in (None, len(classes)):
            return classes
    if dataset is not None and dataset.classes:
        return checked_classes(config, dataset.classes, dataset.source)
    if count is None:
        raise ConfigError("Neither the weights nor the config know the classes. Set num_classes.")
    logger.warning(
        "Neither the weights nor the config name the classes, so they are shown as numbers. "
        "Set class_names to name them."
    )
    return tuple(Category(index, str(index)) for index in range(count))


def find_weights(source: str | Path | None, config: Config, settings: Settings) -> str | Path:
    """What to evaluate. A config file's `weights` is also looked for in the run's own folder."""
    folder = settings.run.folder
    if not source:
        found = [name for name in (BEST, FINAL) if name in CheckpointStore(folder).weights_names()]
        if not found:
            raise WeightsError(f"There are no weights in {folder}. Pass -o weights=FILE.")
        return folder / found[0]
    if is_url(source) or source != config.get("weights") or config.origin("weights").is_override:
        return source
    try:
        return locate_weights(source)
    except WeightsError as error:
        try:
            beside_run = locate_weights(folder / Path(source).name)
        except WeightsError:
            raise WeightsError(f"{config.origin('weights')}: {error}") from None
        logger.info("%s does not exist; using %s.", source, beside_run)
        return beside_run


def warn_if_frozen_at_random(model: nn.Layer) -> None:
    """A backbone's frozen stages and norms are meant to keep what was pretrained."""
    backbone = getattr(model, "backbone", None)
    frozen = [
        name
        for name, parameter in (backbone.named_parameters() if backbone else ())
        if parameter.stop_gradient and name.endswith("weight")
    ]
    if frozen:
        logger.warning(
            "Training starts from scratch, but %d of the backbone's tensors, such as %s, are "
            "frozen and stay random. Set pretrain_weights, or thaw them: for a ResNet, "
            "-o ResNet.freeze_at=-1 ResNet.freeze_norm=false.",
            *(len(frozen), frozen[0]),
        )


def freeze(model: nn.Layer, config: Config, patterns: Sequence[str]) -> None:
    """Stop training each parameter whose path a pattern finds, with its running statistics."""
    parameters = dict(model.named_parameters())
    frozen: set[int] = set()
    for pattern in patterns:
        try:
            matches = [one for name, one in parameters.items() if re.search(pattern, name)]
        except re.error as error:
            raise ConfigError(
                f"freeze: '{pattern}' is no regular expression: {error}.",
                where=config.origin("freeze"),
            ) from None
        if not matches:
            parts = ", ".join(dict.fromkeys(name.partition(".")[0] for name in parameters))
            raise ConfigError(
                f"freeze: '{pattern}' matches no parameter. Their paths begin with: {parts}.",
                where=config.origin("freeze"),
            )
        frozen.update(map(id, matches))
        for parameter in matches:
            parameter.stop_gradient = True
    for layer in model.sublayers():
        if isinstance(layer, BATCH_NORMS) and id(layer.weight) in frozen:
            layer._use_global_stats = True
    if frozen:
        if all(parameter.stop_gradient for parameter in parameters.values()):
            raise ConfigError("freeze leaves nothing to train.", where=config.origin("freeze"))
        logger.info("Froze %d of %d tensors.", len(frozen), len(parameters))
