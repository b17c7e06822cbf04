"""Drop the stale keys of a section when a later file or an override changes its class."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from ppdet_lite.config.arguments import signature_of
from ppdet_lite.config.registry import REGISTRY
from ppdet_lite.config.values import Config, edit_sections
from ppdet_lite.errors import ConfigError
from ppdet_lite.files import expand_home

OPTIMIZER_KEYS = {
    "Momentum": ("momentum", "use_nesterov"),
    "SGD": (),
    "AdamW": ("beta1", "beta2", "epsilon", "weight_decay"),
    "Adam": ("beta1", "beta2", "epsilon"),
    "RMSProp": ("momentum", "rho", "epsilon", "centered"),
}
"""The keys of each optimizer `type`. Optimizers are not registered classes."""
_DATA_PATHS = ("anno_path", "image_dir", "label_list")  # each relative to dataset_dir


def drop_stale_keys(config: Config) -> Config:
    """Remove, at every depth, the keys that were written for a class that has been replaced."""
    return edit_sections(config, _without_stale_keys)


def _without_stale_keys(section: Config) -> Config:
    if any(section.origin(key).replaced_class for key in section):
        section = section.without(*_keys_of_old_class(section))
        section = section.without(*_paths_of_old_data(section))
    return section


def _keys_of_old_class(section: Config) -> Iterator[str]:
    """A key that the old class lacks too is a mistake. It is kept, so that it is reported."""
    accepted = _accepted_keys(section.get("name") or section.get("type"))
    for key in section:
        old_class = section.origin(key).replaced_class
        if old_class and accepted is not None and key not in accepted:
            known = _accepted_keys(old_class)
            if known is None or key in known:
                yield key


def _accepted_keys(name: object) -> Collection[str] | None:
    """None if the class is unknown or accepts any key."""
    if cls := REGISTRY.get(str(name)):
        parameters, takes_any_key = signature_of(cls)
        return None if takes_any_key else parameters
    return OPTIMIZER_KEYS.get(str(name))


def _paths_of_old_data(section: Config) -> Iterator[str]:
    """The paths to drop, so that a data set of another format doesn't mix old and new ones."""
    if not isinstance(section.get("dataset_dir"), str):
        return
    folder_class = section.origin("dataset_dir").replaced_class
    for key in _DATA_PATHS:
        if not isinstance(section.get(key), str):
            continue
        path_class = section.origin(key).replaced_class
        if path_class and path_class != folder_class:
            if not _same_format(path_class, section.get("name")):
                yield key
        elif folder_class and not path_class and _is_relative_to_cwd(section, key):
            yield "dataset_dir"


def _same_format(old: str, new: object) -> bool:
    """Whether one class is a subclass of the other. True if either is unknown."""
    first, second = REGISTRY.get(old), REGISTRY.get(str(new))
    if first is None or second is None:
        return True
    return first is not second and (issubclass(first, second) or issubclass(second, first))


def _is_relative_to_cwd(section: Config, key: str) -> bool:
    """Whether a new path is relative to the working folder, and not to the old dataset_dir."""
    here = expand_home(section[key])
    there = expand_home(section["dataset_dir"]) / here
    if here.exists() and there.exists() and not here.samefile(there):
        raise ConfigError(
            f"{key} could mean {here.absolute()} or {there.absolute()}, in the folder of the data "
            "set that this one replaces. State its dataset_dir.",
            where=section.origin(key),
        )
    return here.exists() and not there.exists()
