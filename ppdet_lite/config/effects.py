"""Refusing overrides of valid keys that no component would act on."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ppdet_lite.config.hints import suggestion
from ppdet_lite.config.registry import is_built_in
from ppdet_lite.config.settings import SETTING_KEYS
from ppdet_lite.config.values import Config, leaves, thaw
from ppdet_lite.config.workspace import Blueprint
from ppdet_lite.errors import ConfigError


def refuse_overrides_without_effect(
    config: Config, roots: list[Blueprint[Any]], paths: Collection[str]
) -> None:
    """`roots` are the config's model and readers and the like, and `paths` are its valid keys."""
    parts = [part for root in roots for part in root.walk()]
    _refuse_shadowed(config, parts)
    overridden = {key for key in config if config.origin(key).is_override and config[key]}
    if (
        "norm_type" in overridden
        and config["norm_type"] == "gn"
        and not _sharing("norm_type", parts)
    ):
        hint = suggestion("norm_type", [path for path in paths if "." in path], exact=True)
        raise ConfigError(
            f"no component of this config reads it.{hint}", where=config.origin("norm_type")
        )
    if "eval_size" in overridden and all(is_built_in(p.cls) for p in _sharing("eval_size", parts)):
        _refuse_unused_size(config, roots)


def _sharing(key: str, parts: list[Blueprint[Any]]) -> list[Blueprint[Any]]:
    return [part for part in parts if key in getattr(part.cls, "__shared__", ())]


def _refuse_shadowed(config: Config, parts: list[Blueprint[Any]]) -> None:
    """A shared key or a class's section yields to what is stated where the class is used."""
    for name, value in config.items():
        if isinstance(value, Config):
            section, readers = value, [part for part in parts if part.cls.__name__ == name]
        elif name not in SETTING_KEYS:
            section = Config({name: value}, {name: config.origin(name)})
            readers = _sharing(name, parts)
        else:
            continue
        for key in section:
            origin = section.origin(key)
            winners = [part.section.origin(key) for part in readers if key in part.section]
            is_stated = origin.is_override and section[key] is not None
            if is_stated and winners and origin not in winners:
                stated = [path for path, _, where in leaves(config) if where == winners[0]]
                path = next((one for one in stated if one.endswith(f".{key}")), None)
                remedy = f"Set {path}." if path else "Give the whole list that holds it."
                raise ConfigError(
                    f"this would have no effect, since {winners[0]} states '{key}' too. {remedy}",
                    where=origin,
                )


def _refuse_unused_size(config: Config, roots: list[Blueprint[Any]]) -> None:
    """Of the built-in classes, only a Resize that states no target_size acts on eval_size."""
    readers = [root for root in roots if root.cls.__name__ in ("EvalReader", "TestReader")]
    resizes = _sharing("eval_size", [part for reader in readers for part in reader.walk()])
    size = thaw(config["eval_size"])
    if resizes and all(thaw(one.section.get("target_size")) not in (None, size) for one in resizes):
        raise ConfigError(
            f"this would have no effect, since {resizes[0].section.origin('target_size')} states "
            "the target_size of Resize. Remove that in EvalReader and TestReader, or change it.",
            where=config.origin("eval_size"),
        )
