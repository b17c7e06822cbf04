"""The registry of classes by name. It holds no config values, so all Trainers share it."""

from __future__ import annotations

import importlib.util
import logging
import sys
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, TypeVar

from ppdet_lite.errors import ConfigError, UserError

logger = logging.getLogger(__name__)

T = TypeVar("T", bound=type)

_classes: dict[str, type] = {}
_replaced: set[str] = set()
REGISTRY: Mapping[str, type] = MappingProxyType(_classes)


def register(cls: T) -> T:
    """Let configs name this class. Its constructor's arguments are the keys of its section.

    `__shared__` lists arguments that default to the top-level key of the same name.
    `__inject__` lists arguments that name other components, which are built first.
    `from_config(section, **context)` may derive arguments from its parent's `context`.
    A constructor with `**inherited` also takes the keys of its base class, or of `keys_from`.
    A user's class replaces a built-in one of the same name, whichever is imported first.
    """
    name, winner = cls.__name__, cls
    earlier = _classes.get(name, cls)
    if is_built_in(earlier) != is_built_in(cls):
        winner = cls if is_built_in(earlier) else earlier  # type: ignore[assignment]
        _replaced.add(name)
        logger.warning("The class %s of %s replaces the built-in one.", name, winner.__module__)
    elif earlier.__module__ != cls.__module__:
        raise ConfigError(
            f"'{name}' is already registered, by {earlier.__module__}. "
            f"Rename the class in {cls.__module__}."
        )
    _classes[name] = winner
    return cls


def is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("ppdet_lite.")


def replaces_built_in(cls: type) -> bool:
    """Whether this is a user's class with the name of a built-in one."""
    return cls.__name__ in _replaced and not is_built_in(cls)


def component(name: str) -> Any:
    """Mark the default of an `__inject__` argument: the class to build if a config names none."""
    return name


def import_user_module(module: str) -> None:
    """Import a value of `--import`, a module's name or a file, so that it registers its classes."""
    path = Path(module)
    if path.suffix == ".py":
        if not path.is_file():
            raise UserError(f"--import: {path.absolute()} does not exist.")
        module = path.stem
    sys.path.append(str(path.absolute().parent))
    try:
        spec = importlib.util.find_spec(module)
    except ModuleNotFoundError:
        spec = None
    if spec is None:
        raise UserError(f"--import: there is no module '{module}'. Give its file's path.")
    if path.suffix == ".py" and Path(spec.origin or "").resolve() != path.resolve():
        raise UserError(f"--import: another module is named '{module}'. Rename {path}.")
    importlib.import_module(module)
