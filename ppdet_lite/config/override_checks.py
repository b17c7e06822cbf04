"""Refuse overrides of valid keys that would have no effect."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ppdet_lite.config.hints import suggest_paths
from ppdet_lite.config.registry import is_built_in
from ppdet_lite.config.settings import SETTING_KEYS
from ppdet_lite.config.values import Config, leaves, thaw
from ppdet_lite.config.workspace import Blueprint
from ppdet_lite.errors import ConfigError


def check_overrides(config: Config, roots: list[Blueprint[Any]], paths: Collection[str]) -> None:
    """`roots` are the top-level components, such as the model. `paths` are the valid keys."""
    parts = [part for root in roots for part in root.walk()]
    _refuse_shadowed(config, parts)
    overridden = {key for key in config if config.origin(key).is_override and config[key]}
    sets_group_norm = "norm_type" in overridden and config["norm_type"] == "gn"
    if sets_group_norm and not _readers_of("norm_type", parts):
        hint = suggest_paths("norm_type", [path for path in paths if "." in path], exact=True)
        where = config.origin("norm_type")
        raise ConfigError(f"no component of this config reads it.{hint}", where=where)
    size_readers = _readers_of("eval_size", parts)
    if "eval_size" in overridden and all(is_built_in(part.cls) for part in size_readers):
        _refuse_unused_size(config, roots)


def _readers_of(key: str, parts: list[Blueprint[Any]]) -> list[Blueprint[Any]]:
    return [part for part in parts if key in getattr(part.cls, "__shared__", ())]


def _refuse_shadowed(config: Config, parts: list[Blueprint[Any]]) -> None:
    """An argument stated where a class is used shadows the class's section and shared keys."""
    for name, value in config.items():
        if isinstance(value, Config):
            section, readers = value, [part for part in parts if part.cls.__name__ == name]
        elif name not in SETTING_KEYS:
            section, readers = config.only(name), _readers_of(name, parts)
        else:
            continue
        for key in section:
            origin = section.origin(key)
            shadowing = [part.section.origin(key) for part in readers if key in part.section]
            is_stated = origin.is_override and section[key] is not None
            if is_stated and shadowing and origin not in shadowing:
                stated = [path for path, _, where in leaves(config) if where == shadowing[0]]
                path = next((path for path in stated if path.endswith(f".{key}")), None)
                remedy = f"Set {path}." if path else "Give the whole list that holds it."
                raise ConfigError(
                    f"this would have no effect, since {shadowing[0]} states '{key}' too. {remedy}",
                    where=origin,
                )


def _refuse_unused_size(config: Config, roots: list[Blueprint[Any]]) -> None:
    """Among the built-in classes, only a Resize without a target_size uses eval_size."""
    readers = [root for root in roots if root.cls.__name__ in ("EvalReader", "TestReader")]
    resizes = _readers_of("eval_size", [part for reader in readers for part in reader.walk()])
    size = thaw(config["eval_size"])
    if resizes and all(thaw(r.section.get("target_size")) not in (None, size) for r in resizes):
        raise ConfigError(
            f"this would have no effect, since {resizes[0].section.origin('target_size')} states "
            "the target_size of Resize. Remove that in EvalReader and TestReader, or change it.",
            where=config.origin("eval_size"),
        )
