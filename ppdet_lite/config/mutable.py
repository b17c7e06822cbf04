"""A config as a dict that a program edits in place, and the way back to an immutable one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ppdet_lite.config.values import Config, Origin, freeze, thaw
from ppdet_lite.errors import ConfigError


class MutableConfig(dict[str, Any]):
    """A dict whose keys are also attributes. What differs from its source is an override."""

    _source: Config

    def __init__(self, source: Config) -> None:
        _reset(self, source)

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(f"the config has no key '{key}'")
        return self[key]

    def __setattr__(self, key: str, value: Any) -> None:
        self[key] = value

    def __delattr__(self, key: str) -> None:
        getattr(self, key)
        del self[key]

    def copy(self) -> MutableConfig:
        """A copy that shares nothing with this one."""
        return MutableConfig(as_config(self))

    def override(self, changes: Mapping[str, Any], source: str = "override") -> MutableConfig:
        """A copy with `changes` applied in turn. A key may be a dotted path."""
        return MutableConfig(as_config(self).override(changes, source))


def merge_into(config: MutableConfig, changes: Mapping[str, Any], source: str) -> None:
    """Apply `changes` in place."""
    _reset(config, as_config(config).override(changes, source))


def as_config(mapping: Mapping[str, Any]) -> Config:
    """Any mapping as an immutable config. A plain dict counts as a file does."""
    if isinstance(mapping, Config):
        return mapping
    if isinstance(mapping, MutableConfig):
        return _with_edits(mapping._source, mapping, "cfg")
    return freeze(mapping, Origin("the config"))


class ConfigSnapshot:
    """`config` is a mapping as it was when the snapshot was taken."""

    def __init__(self, mapping: Mapping[str, Any]) -> None:
        self._mapping = mapping
        self.config = as_config(mapping)

    def refuse_changes(self) -> None:
        if changed := list(_changed_keys(self.config, as_config(self._mapping))):
            raise ConfigError(
                f"The config changed after this Trainer was made, so {', '.join(changed)} would "
                "have no effect. Change it first and then make the Trainer, or give each Trainer "
                "a config of its own: Trainer(cfg.copy())."
            )


def _reset(config: MutableConfig, source: Config) -> None:
    """Sections stay the same objects, since a program may hold on to them."""
    earlier = dict(config)
    values: dict[str, Any] = {"name": source.tag} if source.tag else {}
    vars(config)["_source"] = source
    for key, value in source.items():
        values[key] = old = earlier.get(key)
        if isinstance(old, MutableConfig) and isinstance(value, Config):
            _reset(old, value)
        elif not (isinstance(old, list | dict) and _same(old, value)):
            values[key] = _mutable(value)
    config.clear()
    config.update(values)


def _mutable(value: Any) -> Any:
    if isinstance(value, Config):
        return MutableConfig(value)
    return [_mutable(item) for item in value] if isinstance(value, tuple) else value


def _with_edits(source: Config, edited: Mapping[str, Any], path: str) -> Config:
    kept = source.without(*(source.keys() - edited.keys()))
    values, origins = {}, {}
    for key, value in edited.items():
        old = source.get(key, source.tag if key == "name" else None)
        if (key in source or old is not None) and _same(old, value):
            continue
        origins[key] = Origin(f"{path}.{key}", is_override=True)
        values[key] = _edited_value(value, origins[key])
    changes = Config(values, origins)
    return kept.inherited_by(changes).overlaid(changes)


def _edited_value(new: Any, origin: Origin) -> Any:
    if isinstance(new, MutableConfig):
        return _with_edits(new._source, new, origin.source)
    if isinstance(new, list | tuple):
        return tuple(_edited_value(item, origin) for item in new)
    return freeze(new, origin)


def _same(one: Any, other: Any) -> bool:
    one, other = (thaw(freeze(value, Origin(""))) for value in (one, other))
    return one is other or one == other


def _changed_keys(before: Config, after: Config, prefix: str = "") -> Iterator[str]:
    for key in {**before, **after}:
        old, new = before.get(key), after.get(key)
        if isinstance(old, Config) and isinstance(new, Config):
            yield from _changed_keys(old, new, f"{prefix}{key}.")
        elif not _same(old, new):
            yield f"{prefix}{key}"
    if before.tag != after.tag:
        yield f"{prefix}name"
