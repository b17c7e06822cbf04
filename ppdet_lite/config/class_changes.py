"""What a section keeps when a later file or an override names another class for it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ppdet_lite.config.arguments import signature_of
from ppdet_lite.config.values import Config
from ppdet_lite.errors import ConfigError

OPTIMIZER_KEYS = {
    "Momentum": ("momentum", "use_nesterov"),
    "SGD": (),
    "AdamW": ("beta1", "beta2", "epsilon", "weight_decay"),
    "Adam": ("beta1", "beta2", "epsilon"),
    "RMSProp": ("momentum", "rho", "epsilon", "centered"),
}
"""An optimizer is chosen by `type`, and is no registered class."""
_DATA_PATHS = ("anno_path", "image_dir", "label_list")  # each relative to dataset_dir


def without_leftovers(value: Any, registry: Mapping[str, type]) -> Any:
    """Config values, less the keys that were written for a class that has been replaced."""
    if isinstance(value, tuple):
        return tuple(without_leftovers(item, registry) for item in value)
    if not isinstance(value, Config):
        return value
    if any(value.origin(key).written_for for key in value):
        value = value.without(*_foreign_keys(value, registry))
        value = value.without(*_paths_of_old_data(value, registry))
    items = {key: without_leftovers(item, registry) for key, item in value.items()}
    return Config(items, {key: value.origin(key) for key in value}, value.tag)


def _foreign_keys(section: Config, registry: Mapping[str, type]) -> Iterator[str]:
    """A key that the earlier class lacks too is a mistake, and stays to be refused."""
    taken = _keys_of(section.get("name") or section.get("type"), registry)
    for key in section:
        if (earlier := section.origin(key).written_for) and taken is not None and key not in taken:
            known = _keys_of(earlier, registry)
            if known is None or key in known:
                yield key


def _keys_of(name: object, registry: Mapping[str, type]) -> set[str] | None:
    """None if any key may be one."""
    if cls := registry.get(str(name)):
        parameters, takes_any_key = signature_of(cls)
        return None if takes_any_key else set(parameters)
    return set(OPTIMIZER_KEYS[str(name)]) if str(name) in OPTIMIZER_KEYS else None


def _paths_of_old_data(section: Config, registry: Mapping[str, type]) -> Iterator[str]:
    """A data set of another format must not be put together from old paths and new ones."""
    if not isinstance(section.get("dataset_dir"), str):
        return
    folder_class = section.origin("dataset_dir").written_for
    for key in _DATA_PATHS:
        if not isinstance(section.get(key), str):
            continue
        path_class = section.origin(key).written_for
        if path_class and path_class != folder_class:
            if not _same_format(path_class, section.get("name"), registry):
                yield key
        elif folder_class and not path_class and _is_in_working_folder(section, key):
            yield "dataset_dir"


def _same_format(old: str, new: object, registry: Mapping[str, type]) -> bool:
    """Whether one class extends the other. A class that we lack is taken to."""
    first, second = registry.get(old), registry.get(str(new))
    if first is None or second is None:
        return True
    return first is not second and (issubclass(first, second) or issubclass(second, first))


def _is_in_working_folder(section: Config, key: str) -> bool:
    """Whether a new path starts from the working folder, and not from the earlier dataset_dir."""
    here = Path(section[key]).expanduser()
    there = Path(section["dataset_dir"]).expanduser() / here
    if here.exists() and there.exists() and not here.samefile(there):
        raise ConfigError(
            f"{key} could mean {here.absolute()} or {there.absolute()}, in the folder of the data "
            "set that this one replaces. State its dataset_dir.",
            where=section.origin(key),
        )
    return here.exists() and not there.exists()
