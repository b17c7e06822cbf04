"""Check that the keys which set up a config's readers take effect."""

from __future__ import annotations

import logging
from collections.abc import Collection
from typing import Any

from ppdet_lite.config import Blueprint, Config, Workspace, thaw
from ppdet_lite.config.checks import readers_of, root_blueprints
from ppdet_lite.config.registry import is_built_in
from ppdet_lite.errors import ConfigError

logger = logging.getLogger(__name__)


def check_readers(config: Config, needed: Collection[str]) -> Config:
    """`config` has passed `check_config`, with the same `needed` sections."""
    roots = list(root_blueprints(Workspace(config), needed))
    if config.get("eval_size") and config.is_overridden("eval_size"):
        _refuse_unused_size(config, roots)
    return _check_mixing_epochs(config, roots) if "TrainReader" in needed else config


def _check_mixing_epochs(config: Config, roots: list[Blueprint[Any]]) -> Config:
    """Report a transform that lacks the key that turns it on, and state that it is off."""
    readers = [root for root in roots if root.cls.__name__ == "TrainReader"]
    for part in (part for reader in readers for part in reader.walk()):
        name, origin = part.cls.__name__, part.origin
        path = f"TrainReader.{name.lower()}_epoch"
        if name not in ("Mixup", "Cutmix", "Mosaic") or config.value_at(path) is not None:
            continue
        message = (
            f"{name} never runs without {path}. Set that to 0 for all epochs, to 80% for most, "
            "or to -1 for none."
        )
        if origin is None or origin.is_override or config.builds_on_bundled():
            raise ConfigError(message, where=origin)
        logger.warning("%s: %s", origin, message)
        config = config.with_value(path, -1, origin)
    return config


def _refuse_unused_size(config: Config, roots: list[Blueprint[Any]]) -> None:
    """Among the built-in classes, only a Resize without a target_size uses eval_size."""
    parts = [part for root in roots for part in root.walk()]
    if not all(is_built_in(part.cls) for part in readers_of("eval_size", parts)):
        return
    readers = [root for root in roots if root.cls.__name__ in ("EvalReader", "TestReader")]
    resizes = readers_of("eval_size", [part for reader in readers for part in reader.walk()])
    size = thaw(config["eval_size"])
    if resizes and all(thaw(r.section.get("target_size")) not in (None, size) for r in resizes):
        raise ConfigError(
            f"this would have no effect, since {resizes[0].section.origin('target_size')} states "
            "the target_size of Resize. Remove that in EvalReader and TestReader, or change it.",
            where=config.origin("eval_size"),
        )
