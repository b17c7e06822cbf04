"""A config as a dict that a program may edit in place, and its conversion back to `Config`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ppdet_lite.config.registry import REGISTRY
from ppdet_lite.config.values import Config, Origin, freeze, thaw


class MutableConfig(dict[str, Any]):
    """A dict whose keys are also attributes. Any difference from its source is an override."""

    _source: Config

    def __init__(self, source: Config) -> None:
        _reset(self, source)

    def __getattr__(self, key: str) -> Any:
        try:
            return self[key]
        except KeyError:
            raise AttributeError(f"the config has no key '{key}'") from None

    def __missing__(self, key: str) -> Any:
        """As in PaddleDetection, each registered class has a section that a program may fill."""
        if key not in REGISTRY or "filename" not in self:
            raise KeyError(key)
        return self.setdefault(key, MutableConfig(Config()))

    def __setattr__(self, key: str, value: Any) -> None:
        self[key] = value

    def __delattr__(self, key: str) -> None:
        getattr(self, key)
        del self[key]

    def to_config(self) -> Config:
        return _apply_edits(self._source, self, "cfg")

    def copy(self) -> MutableConfig:
        """A deep copy."""
        return MutableConfig(self.to_config())

    def override(self, changes: Mapping[str, Any], source: str = "override") -> MutableConfig:
        """A copy with `changes` applied in turn. A key may be a dotted path."""
        return MutableConfig(self.to_config().override(changes, source))


def merge_into(config: MutableConfig, changes: Mapping[str, Any], source: str) -> None:
    _reset(config, config.to_config().override(changes, source))


def _reset(config: MutableConfig, source: Config) -> None:
    """Refill `config` from `source`. Sections keep their identity, as a program may hold them."""
    previous = dict(config)
    values: dict[str, Any] = {"name": source.tag} if source.tag else {}
    vars(config)["_source"] = source
    for key, value in source.items():
        values[key] = old = previous.get(key)
        if isinstance(old, MutableConfig) and isinstance(value, Config):
            _reset(old, value)
        elif not (isinstance(old, list | dict) and _is_equal(old, value)):
            values[key] = _to_mutable(value)
    config.clear()
    config.update(values)


def _to_mutable(value: Any) -> Any:
    if isinstance(value, Config):
        return MutableConfig(value)
    return [_to_mutable(item) for item in value] if isinstance(value, tuple) else value


def _apply_edits(source: Config, edited: Mapping[str, Any], path: str) -> Config:
    kept = source.only(*edited)
    values, origins = {}, {}
    for key, value in edited.items():
        old = source.get(key, source.tag if key == "name" else None)
        if (key in source or old is not None) and _is_equal(old, value):
            continue
        origins[key] = Origin(f"{path}.{key}", is_override=True)
        values[key] = _freeze_edited(value, origins[key])
    changes = Config(values, origins)
    return kept.mark_replaced_class(changes).overlaid(changes)


def _freeze_edited(new: Any, origin: Origin) -> Any:
    if isinstance(new, MutableConfig):
        return _apply_edits(new._source, new, origin.source)
    if isinstance(new, list | tuple):
        return tuple(_freeze_edited(item, origin) for item in new)
    return freeze(new, origin)


def _is_equal(one: Any, other: Any) -> bool:
    one, other = (thaw(freeze(value, Origin(""))) for value in (one, other))
    return one is other or one == other
