"""A config as an immutable value whose keys remember where they were written."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from ppdet_lite.errors import ConfigError


@dataclass(frozen=True)
class Origin:
    """Where a key was written: a line of a file, a weights file, or an override.

    `is_over_bases` marks a top-level key of the file that the user named, if that has bases.
    `written_for` is the class that the key's section named at the time, if it names another now.
    """

    source: str
    line: int | None = None
    holds_anchor: bool = False
    is_override: bool = False
    is_over_bases: bool = False
    written_for: str | None = None

    def __str__(self) -> str:
        return self.source if self.line is None else f"{self.source}:{self.line}"


class Config(Mapping[str, Any]):
    """A mapping of keys to scalars, tuples and further Configs. `config.key` reads a key too.

    `tag` is the `X` of a YAML `!X {...}`, which is data here and names a component.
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
            f"This config does not change. Set '{key}' before you make the Trainer, or in a "
            f"copy: cfg = cfg.override({{{key!r}: {value!r}}})"
        )

    __setitem__ = __setattr__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mapping) and thaw(self) == thaw(other)

    def __repr__(self) -> str:
        return f"Config({thaw(self)!r})"

    def origin(self, key: str) -> Origin:
        return self._origins[key]

    def without(self, *keys: str) -> Config:
        dropped = set(keys)
        kept = {key: value for key, value in self.items() if key not in dropped}
        return Config(kept, {key: self._origins[key] for key in kept}, self.tag)

    def overlaid(self, other: Config) -> Config:
        """This config with the keys of `other` in place of its own, one level deep."""
        return Config(self._values | other._values, self._origins | other._origins, self.tag)

    def merged(self, other: Config) -> Config:
        """`other` over this config. Mappings merge; lists, scalars and tags replace."""
        values = dict(other)
        for key, new in other.items():
            old = self.get(key)
            if isinstance(old, Config) and isinstance(new, Config) and new.tag is None:
                # As in PaddleDetection, a file that names a class replaces a tagged value.
                replaces = old.tag and "name" in new and not new.origin("name").is_override
                values[key] = new if replaces else old.merged(new)
            elif isinstance(old, str) and _is_class_name(old) and holds_only_arguments(new):
                values[key] = Config({"name": old}, {"name": self.origin(key)}).overlaid(new)
        return self.inherited_by(other).overlaid(Config(values, other._origins))

    def inherited_by(self, changes: Config) -> Config:
        """This section, ready to take `changes`. If they name another class, its keys note theirs.

        Which keys the new class takes is not known until it is registered: see `class_changes`.
        """
        selector = "name" if self.tag or "name" in self else "type"
        old, new = self.get(selector, self.tag), changes.get(selector)
        if not isinstance(old, str) or not isinstance(new, str):
            return self
        origins = dict(self._origins)
        # Overrides count as written for the new class, so that their order does not matter.
        chose_old = selector in self and self.origin(selector).is_override
        for key, origin in self._origins.items():
            if old != new and not origin.written_for and (chose_old or not origin.is_override):
                origins[key] = replace(origin, written_for=old)
        return Config(self._values, origins)

    def override(self, changes: Mapping[str, Any], source: str = "override") -> Config:
        """A new config with `changes` applied in turn. A key may be a dotted path."""
        config = self
        for path, value in changes.items():
            for key in reversed(path.split(".")):
                value = {key: value}
            config = config.merged(freeze(value, Origin(f"{source} {path}", is_override=True)))
        return config


def holds_only_arguments(value: Any) -> bool:
    """Whether this is a mapping that names no class: by a tag, by `name` or as its only key."""
    if not isinstance(value, Config) or value.tag or "name" in value:
        return False
    return len(value) != 1 or not _is_class_name(next(iter(value)))


def _is_class_name(text: object) -> bool:
    return isinstance(text, str) and text.isidentifier() and text[0].isupper()


def freeze(value: Any, origin: Origin) -> Any:
    """Python data, paths and NumPy's values as config values, all from one origin."""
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
    """Config values as fresh dicts and lists. A tag becomes the `name` that means the same."""
    if isinstance(value, Mapping):
        named = {"name": value.tag} if isinstance(value, Config) and value.tag else {}
        return named | {key: thaw(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [thaw(item) for item in value]
    return value


def leaves(config: Config, prefix: str = "") -> Iterator[tuple[str, Any, Origin]]:
    """Each value that is not a mapping, with its dotted path and its origin."""
    for key, value in config.items():
        if isinstance(value, Config) and value:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value, config.origin(key)
