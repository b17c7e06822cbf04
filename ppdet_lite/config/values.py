"""The immutable `Config`, which records the file and line of each key."""

from __future__ import annotations

import os
from collections.abc import Callable, ItemsView, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

from ppdet_lite.errors import ConfigError

_PACKAGE = Path(__file__).resolve().parents[1]
# In a wheel the configs are inside the package, and in a checkout beside it.
BUNDLED_FOLDER = (_PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent) / "configs"
_SCALARS = {str, int, float, bool, type(None)}  # most values; a test for Mapping is slow
_WEIGHTS_FILES = (".pdparams", ".pdema", ".pdparams.partial")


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

    @property
    def is_bundled(self) -> bool:
        return self.line is not None and BUNDLED_FOLDER in Path(self.source).resolve().parents

    @property
    def is_from_weights(self) -> bool:
        return not self.is_override and self.source.endswith(_WEIGHTS_FILES)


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

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def items(self) -> ItemsView[str, Any]:
        return self._values.items()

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

    def value_at(self, path: str) -> Any:
        """The value at a dotted path, or None if the config lacks it."""
        value: Any = self
        for key in path.split("."):
            value = value.get(key) if isinstance(value, Config) else None
        return value

    def origin_at(self, path: str) -> Origin | None:
        parent, _, key = path.rpartition(".")
        section = self.value_at(parent) if parent else self
        return section.origin(key) if isinstance(section, Config) and key in section else None

    def leaves(self, prefix: str = "") -> Iterator[tuple[str, Any, Origin]]:
        """Yield the dotted path, the value and the origin of each value that is not a section."""
        for key, value in self.items():
            if isinstance(value, Config) and value:
                yield from value.leaves(f"{prefix}{key}.")
            else:
                yield f"{prefix}{key}", value, self.origin(key)

    def is_overridden(self, path: str) -> bool:
        """Whether `-o`, a flag or a program set this key or, for a section, any key in it."""
        value, origin = self.value_at(path), self.origin_at(path)
        if isinstance(value, Config) and value:
            return any(inner.is_override for _, _, inner in value.leaves())
        return origin is not None and origin.is_override

    def builds_on_bundled(self) -> bool:
        """Whether a bundled config is among the bases. If not, this may be PaddleDetection's."""
        origins = {origin.source: origin for origin in self._origins.values()}
        return any(origin.is_bundled for origin in origins.values())

    def is_set_by_user(self, path: str) -> bool:
        """Whether a key is an override, or comes from a config file that is not bundled."""
        origin = self.origin_at(path)
        if origin is None or origin.is_from_weights:
            return False
        return origin.is_override or (origin.line is not None and not origin.is_bundled)

    def only(self, *keys: str) -> Config:
        return self.without(*(self.keys() - set(keys)))

    def without(self, *keys: str) -> Config:
        dropped = set(keys)
        kept = {key: value for key, value in self.items() if key not in dropped}
        return Config(kept, {key: self._origins[key] for key in kept}, self.tag)

    def without_at(self, path: str) -> Config:
        """The config without the key at a dotted path, which it need not have."""
        key, _, rest = path.partition(".")
        if not rest:
            return self.without(key)
        if not isinstance(section := self.get(key), Config):
            return self
        return self.overlaid(Config({key: section.without_at(rest)}, {key: self.origin(key)}))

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
            config = config.with_value(path, value, Origin(f"{source} {path}", is_override=True))
        return config

    def with_value(self, path: str, value: Any, origin: Origin) -> Config:
        return self.with_frozen_value(path, freeze(value, origin), origin)

    def with_frozen_value(self, path: str, value: Any, origin: Origin) -> Config:
        """The keys inside `value` keep their own origins."""
        for key in reversed(path.split(".")):
            value = Config({key: value}, {key: origin})
        return self.merged(value)

    def with_overrides_of(self, other: Config) -> Config:
        config = self
        for path, value, origin in other.leaves():
            if origin.is_override:
                config = config.with_frozen_value(path, value, origin)
        return config


def is_arguments_only(value: Any) -> bool:
    """Whether this is a mapping that names no class, by a tag, by `name` or as its only key."""
    if not isinstance(value, Config) or value.tag or "name" in value:
        return False
    return len(value) != 1 or not _is_class_name(next(iter(value)))


def _is_class_name(text: object) -> bool:
    return isinstance(text, str) and text.isidentifier() and text[0].isupper()


def freeze(value: Any, origin: Origin) -> Any:
    """Convert Python data, paths and NumPy values to config values with one origin."""
    if type(value) in _SCALARS:
        return value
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
    if type(value) in _SCALARS:
        return value
    if isinstance(value, Mapping):
        named = {"name": value.tag} if isinstance(value, Config) and value.tag else {}
        return named | {key: thaw(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [thaw(item) for item in value]
    return value


def edit_sections(value: Any, edit: Callable[[Config], Config]) -> Any:
    """Apply `edit` to each section at any depth, outer ones first."""
    if isinstance(value, tuple):
        return tuple(edit_sections(item, edit) for item in value)
    if not isinstance(value, Config):
        return value
    value = edit(value)
    items = {key: edit_sections(item, edit) for key, item in value.items()}
    return Config(items, value._origins, value.tag)


def as_config(mapping: Mapping[str, Any]) -> Config:
    """A mapping may convert itself, with `to_config`. A plain dict's keys are not overrides."""
    if isinstance(mapping, Config):
        return mapping
    to_config = getattr(type(mapping), "to_config", None)
    return to_config(mapping) if to_config else freeze(mapping, Origin("the config"))


def changed_values(old: Config, new: Config) -> dict[str, tuple[Any, Any]]:
    """The two values, or None, at each dotted path where they differ. A tag counts as `name`."""
    before, after = (
        {path: value for path, value, _ in as_config(thaw(one)).leaves()} for one in (old, new)
    )
    pairs = {path: (before.get(path), after.get(path)) for path in before | after}
    return {path: (a, b) for path, (a, b) in pairs.items() if a is not b and a != b}
