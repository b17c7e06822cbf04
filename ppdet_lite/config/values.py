"""The immutable `Config`, which records the file and line of each key."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from ppdet_lite.errors import ConfigError


@dataclass(frozen=True)
class Origin:
    """Where a key was written: a line of a file, a weights file, or an override."""

    source: str
    line: int | None = None
    defines_anchor: bool = False  # the value has a YAML `&anchor`
    is_override: bool = False  # set by `-o`, a flag or a program
    overrides_bases: bool = False  # a top-level key of the main file, if that has a `_BASE_`
    replaced_class: str | None = None  # the section's class at the time, if it has changed

    def __str__(self) -> str:
        return self.source if self.line is None else f"{self.source}:{self.line}"


class Config(Mapping[str, Any]):
    """A mapping of keys to scalars, tuples and nested Configs. Keys are also attributes.

    `tag` is the `X` of a YAML `!X {...}`. It names a component, and is only data.
    """

    _values: dict[str, Any]
    _origins: dict[str, Origin]
    tag: str | None

    def __init__(
        self,
        values: Mapping[str, Any] | None = None,
        origins: Mapping[str, Origin] | None = None,
        tag: str | None = None,
    ) -> None:
        vars(self).update(_values=dict(values or {}), _origins=dict(origins or {}), tag=tag)

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __getattr__(self, key: str) -> Any:
        if not key.startswith("_") and key in self._values:
            return self._values[key]
        raise AttributeError(f"the config has no key '{key}'")

    def __setattr__(self, key: str, value: Any) -> NoReturn:
        raise ConfigError(
            f"This config is immutable. Set '{key}' before you make the Trainer, or in a "
            f"copy: cfg = cfg.override({{{key!r}: {value!r}}})"
        )

    __setitem__ = __setattr__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mapping) and thaw(self) == thaw(other)

    def __repr__(self) -> str:
        return f"Config({thaw(self)!r})"

    def origin(self, key: str) -> Origin:
        return self._origins[key]

    def only(self, *keys: str) -> Config:
        return self.without(*(self.keys() - set(keys)))

    def without(self, *keys: str) -> Config:
        dropped = set(keys)
        kept = {key: value for key, value in self.items() if key not in dropped}
        return Config(kept, {key: self._origins[key] for key in kept}, self.tag)

    def overlaid(self, other: Config) -> Config:
        """A shallow merge: each key of `other` replaces the same key here."""
        return Config(self._values | other._values, self._origins | other._origins, self.tag)

    def merged(self, other: Config) -> Config:
        """A deep merge of `other` into this config. Lists, scalars and tagged values replace."""
        values = dict(other)
        for key, new in other.items():
            old = self.get(key)
            if isinstance(old, Config) and isinstance(new, Config) and new.tag is None:
                # As in PaddleDetection, a file that names a class replaces a tagged value.
                replaces = old.tag and "name" in new and not new.origin("name").is_override
                values[key] = new if replaces else old.merged(new)
            elif isinstance(old, str) and _is_class_name(old) and is_arguments_only(new):
                values[key] = Config({"name": old}, {"name": self.origin(key)}).overlaid(new)
        return self.mark_replaced_class(other).overlaid(Config(values, other._origins))

    def mark_replaced_class(self, changes: Config) -> Config:
        """If `changes` name another class for this section, record the old one in its origins.

        `class_changes` drops the stale keys later, since the new class may not be registered yet.
        """
        selector = "name" if self.tag or "name" in self else "type"
        old, new = self.get(selector, self.tag), changes.get(selector)
        if not isinstance(old, str) or not isinstance(new, str):
            return self
        origins = dict(self._origins)
        # Overrides count as written for the new class, so that their order does not matter.
        chose_old = selector in self and self.origin(selector).is_override
        for key, origin in self._origins.items():
            if old != new and not origin.replaced_class and (chose_old or not origin.is_override):
                origins[key] = replace(origin, replaced_class=old)
        return Config(self._values, origins)

    def override(self, changes: Mapping[str, Any], source: str = "override") -> Config:
        """A new config with `changes` applied in turn. A key may be a dotted path."""
        config = self
        for path, value in changes.items():
            origin = Origin(f"{source} {path}", is_override=True)
            config = config.merged(freeze(nest(path, value), origin))
        return config


def nest(path: str, value: Any) -> Any:
    """`nest("a.b", 1)` is `{"a": {"b": 1}}`."""
    for key in reversed(path.split(".")):
        value = {key: value}
    return value


def is_arguments_only(value: Any) -> bool:
    """Whether this is a mapping that names no class, by a tag, by `name` or as its only key."""
    if not isinstance(value, Config) or value.tag or "name" in value:
        return False
    return len(value) != 1 or not _is_class_name(next(iter(value)))


def _is_class_name(text: object) -> bool:
    return isinstance(text, str) and text.isidentifier() and text[0].isupper()


def freeze(value: Any, origin: Origin) -> Any:
    """Convert Python data, paths and NumPy values to config values with one origin."""
    if isinstance(value, Mapping):
        values = {key: freeze(item, origin) for key, item in value.items()}
        tag = value.tag if isinstance(value, Config) else None
        return Config(values, dict.fromkeys(values, origin), tag)
    if isinstance(value, list | tuple):
        return tuple(freeze(item, origin) for item in value)
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        return freeze(value.tolist(), origin)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def thaw(value: Any) -> Any:
    """Convert config values to new dicts and lists. A tag becomes the equivalent `name` key."""
    if isinstance(value, Mapping):
        named = {"name": value.tag} if isinstance(value, Config) and value.tag else {}
        return named | {key: thaw(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [thaw(item) for item in value]
    return value


def leaves(config: Config, prefix: str = "") -> Iterator[tuple[str, Any, Origin]]:
    """Yield the dotted path, the value and the origin of each value that is not a section."""
    for key, value in config.items():
        if isinstance(value, Config) and value:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value, config.origin(key)
