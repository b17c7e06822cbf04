"""Access keys by dotted path, and tell who set them: the user, a bundled config or weights."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

from ppdet_lite.config.loading import bundled_configs
from ppdet_lite.config.values import Config, Origin, freeze, leaves, nest

_WEIGHTS_FILES = (".pdparams", ".pdema", ".pdparams.partial")


def value_at(config: Config, key: str) -> Any:
    """The value at a dotted path, or None if the config lacks it."""
    value: Any = config
    for part in key.split("."):
        value = value.get(part) if isinstance(value, Config) else None
    return value


def origin_at(config: Config, key: str) -> Origin | None:
    path, _, name = key.rpartition(".")
    section = value_at(config, path) if path else config
    return section.origin(name) if isinstance(section, Config) and name in section else None


def with_value(config: Config, key: str, value: Any, origin: Origin) -> Config:
    return config.merged(freeze(nest(key, value), origin))


def with_overrides_of(config: Config, other: Config) -> Config:
    """`config` with the overrides of `other` applied to it."""
    for key, value, origin in leaves(other):
        if origin.is_override:
            config = with_value(config, key, value, origin)
    return config


def is_overridden(config: Config, key: str) -> bool:
    """Whether `-o`, a flag or a program set this key or, for a section, any key in it."""
    value, origin = value_at(config, key), origin_at(config, key)
    if isinstance(value, Config) and value:
        return any(inner.is_override for _, _, inner in leaves(value))
    return origin is not None and origin.is_override


def is_bundled(origin: Origin) -> bool:
    return origin.line is not None and _bundled_folder() in Path(origin.source).resolve().parents


def is_from_weights(origin: Origin) -> bool:
    return not origin.is_override and origin.source.endswith(_WEIGHTS_FILES)


def is_set_by_user(origin: Origin | None) -> bool:
    """Whether a key is an override, or comes from a config file that is not bundled."""
    if origin is None or is_from_weights(origin):
        return False
    return origin.is_override or (origin.line is not None and not is_bundled(origin))


@cache
def _bundled_folder() -> Path:
    return next(iter(bundled_configs().values())).parents[1]
