"""Names to classes. The registry holds no values, so every Trainer can share it."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, TypeVar

from ppdet_lite.errors import ConfigError

T = TypeVar("T", bound=type)

_classes: dict[str, type] = {}
REGISTRY: Mapping[str, type] = MappingProxyType(_classes)


def register(cls: T) -> T:
    """Let configs name this class. Its constructor's arguments are the keys of its section.

    `__shared__` lists arguments that default to the top-level key of the same name.
    `__inject__` lists arguments that name other components, which are built first.
    `from_config(section, **context)` may derive arguments from what the owner knows.
    """
    earlier = _classes.get(cls.__name__)
    if earlier is not None and earlier.__module__ != cls.__module__:
        raise ConfigError(
            f"'{cls.__name__}' is already registered, by {earlier.__module__}. "
            f"Rename the class in {cls.__module__}."
        )
    _classes[cls.__name__] = cls
    return cls


def component(name: str) -> Any:
    """The default of an `__inject__` argument: the component to build when a config names none."""
    return name
