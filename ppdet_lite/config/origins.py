"""Keys by their dotted paths, and who stated them: the user, one of our configs, or weights."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

from ppdet_lite.config.loading import bundled_configs
from ppdet_lite.config.values import Config, Origin, freeze, leaves

_WEIGHTS_FILES = (".pdparams", ".pdema", ".pdparams.partial")


def value_at(config: Config, key: str) -> Any:
    """None where the config lacks the key."""
    value: Any = config
    for part in key.split("."):
        value = value.get(part) if isinstance(value, Config) else None
    return value


def origin_at(config: Config, key: str) -> Origin | None:
    path, _, name = key.rpartition(".")
    section = value_at(config, path) if path else config
    return section.origin(name) if isinstance(section, Config) and name in section else None


def with_value(config: Config, key: str, value: Any, origin: Origin) -> Config:
    for part in reversed(key.split(".")):
        value = {part: value}
    return config.merged(freeze(value, origin))


def with_overrides_of(config: Config, other: Config) -> Config:
    """`config` with the keys that `-o` or an argument set in `other`."""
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
    return origin.line is not None and Path(origin.source).resolve().is_relative_to(_our_configs())


def is_from_weights(origin: Origin) -> bool:
    return not origin.is_override and origin.source.endswith(_WEIGHTS_FILES)


def is_users(origin: Origin | None) -> bool:
    """Whether a key is an override, or stands in a config file that is not one of ours."""
    if origin is None or is_from_weights(origin):
        return False
    return origin.is_override or (origin.line is not None and not is_bundled(origin))


@cache
def _our_configs() -> Path:
    return next(iter(bundled_configs().values())).parents[1]
