"""Prepare a config for storing, without its secrets and private paths, and restore it."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from typing import Any

from ppdet_lite.config.values import Config, Origin, freeze, thaw
from ppdet_lite.redaction import redacted, shareable_path

# Class names are kept, even if they look like paths.
_CLASS_LISTS = ("classes", "class_names", "keep_classes", "rename")
# A resume restates these sections, which must not change the file. Nothing reads their origins.
_RECIPE = ("LearningRate", "OptimizerBuilder")


def shareable_config(config: Config | None) -> Any:
    """The config as plain data, with secrets redacted and private paths shortened."""
    return _map_strings(
        thaw(config), lambda _, text: shareable_path(text) if _is_private(text) else redacted(text)
    )


def redact_config(config: Config) -> Config:
    """The config with secrets redacted. Paths are kept."""
    return freeze(_map_strings(thaw(config), lambda _, text: redacted(text)), Origin("the config"))


def private_paths(config: Config | None) -> dict[str, str]:
    """The paths that `shareable_config` shortens, by dotted key."""
    strings: dict[str, str] = {}
    _map_strings(thaw(config), strings.setdefault)
    return {key: text for key, text in strings.items() if _is_private(text)}


def adjusted_keys(config: Config | None) -> list[str]:
    """The keys that come from no file: set by `-o` or an argument, or derived from the data."""
    leaves = (config or Config()).without(*_RECIPE).leaves()
    return sorted(key for key, _, origin in leaves if origin.line is None)


def restore_config(
    stored: Mapping[str, Any] | None,
    adjusted: Collection[str],
    paths: Mapping[str, str],
    source: str,
) -> Config | None:
    """Rebuild a config from `shareable_config`, `adjusted_keys` and `private_paths`."""
    if stored is None:
        return None
    config = freeze(_map_strings(stored, paths.get), Origin(source, line=1))
    for key, value, _ in config.leaves():
        if key in adjusted:
            config = config.with_value(key, value, Origin(source))
    return config


def _is_private(text: str) -> bool:
    return os.path.isabs(text) or text.startswith(("~", "../", "..\\"))  # noqa: PTH117


def _map_strings(value: Any, change: Callable[[str, str], str], key: str = "") -> Any:
    """Replace each string in nested plain data with `change(dotted_key, string)`."""
    if isinstance(value, Mapping):
        return {
            name: item if name in _CLASS_LISTS else _map_strings(item, change, f"{key}.{name}")
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [_map_strings(item, change, f"{key}.{index}") for index, item in enumerate(value)]
    return change(key[1:], os.fspath(value)) if isinstance(value, str | os.PathLike) else value
