"""The config as a weights file holds it: without secrets, and without private paths."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from ppdet_lite.config.origins import with_value
from ppdet_lite.config.values import Config, Origin, freeze, leaves, thaw
from ppdet_lite.redaction import redacted, shareable

_CLASS_LISTS = ("classes", "class_names")  # a class's name is text, even if it looks like a path


def shareable_config(config: Config | None) -> Any:
    """The config as plain data that may be handed to others."""
    return _with_texts(
        thaw(config), lambda _, text: shareable(text) if _is_private(text) else redacted(text)
    )


def redacted_config(config: Config) -> Config:
    """The config with its paths, but without secrets."""
    return freeze(_with_texts(thaw(config), lambda _, text: redacted(text)), Origin("the config"))


def private_paths(config: Config | None) -> dict[str, str]:
    """The paths that `shareable_config` shortens, by their keys."""
    texts: dict[str, str] = {}
    _with_texts(thaw(config), texts.setdefault)
    return {key: text for key, text in texts.items() if _is_private(text)}


def adjusted_keys(config: Config | None) -> list[str]:
    """The keys that no file states: those of `-o`, of arguments, and those fitted to the data."""
    return sorted(key for key, _, origin in leaves(config or Config()) if origin.line is None)


def restored_config(
    stored: Mapping[str, Any] | None, adjusted: list[str], paths: Mapping[str, str], source: str
) -> Config | None:
    """The config again, from `shareable_config`, `adjusted_keys` and `private_paths`."""
    if stored is None:
        return None
    config = freeze(_with_texts(stored, paths.get), Origin(source, line=1))
    for key, value, _ in leaves(config):
        if key in adjusted:
            config = with_value(config, key, value, Origin(source))
    return config


def _is_private(text: str) -> bool:
    return os.path.isabs(text) or text.startswith(("~", "../", "..\\"))  # noqa: PTH117


def _with_texts(value: Any, change: Callable[[str, str], str], key: str = "") -> Any:
    """Plain data with `change(dotted key, text)` in the place of each text."""
    if isinstance(value, Mapping):
        return {
            name: item if name in _CLASS_LISTS else _with_texts(item, change, f"{key}.{name}")
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [_with_texts(item, change, f"{key}.{index}") for index, item in enumerate(value)]
    return change(key[1:], os.fspath(value)) if isinstance(value, str | os.PathLike) else value
