"""Finding what nothing reads in a config, before anything is built."""

from __future__ import annotations

import difflib
import logging
from collections.abc import Collection, Iterator
from typing import Any

from ppdet_lite.config.arguments import UnknownKeyError, signature_of
from ppdet_lite.config.effects import refuse_overrides_without_effect
from ppdet_lite.config.hints import key_paths, suggestion
from ppdet_lite.config.registry import is_built_in
from ppdet_lite.config.settings import SETTING_KEYS, Settings, metric_class_name
from ppdet_lite.config.values import Config, holds_only_arguments, leaves
from ppdet_lite.config.workspace import Blueprint, UnknownComponentError, Workspace
from ppdet_lite.errors import ConfigError, did_you_mean

logger = logging.getLogger(__name__)

ROOT_SECTIONS = (
    *(f"{mode}{part}" for mode in ("Train", "Eval", "Test") for part in ("Dataset", "Reader")),
    "LearningRate",
    "OptimizerBuilder",
)


def check_config(workspace: Workspace, needed: Collection[str] = ROOT_SECTIONS) -> Config:
    """Refuse misspelt keys and unknown components, and return the config less what is unread.

    A root section that is not `needed` may name components that we lack, so that a model trained
    with them elsewhere can still be evaluated.
    """
    config = workspace.config
    reached = _reached_names(workspace)
    unread = unread_keys(workspace)
    used = config.without(*unread)
    paths = [*SETTING_KEYS, *_shared_keys(workspace, reached), *key_paths(used, workspace.registry)]
    for key in unread:
        _report_unread(key, workspace, reached, paths)
    if not isinstance(config.get("architecture"), str):
        raise ConfigError(
            "the config names no 'architecture'. Pass a model's config, not one of its bases.",
            where=config.origin("filename").source if "filename" in config else None,
        )
    try:
        roots = list(_root_blueprints(workspace, needed))
    except UnknownKeyError as error:
        raise _with_right_place(error, config, paths) from None
    refuse_overrides_without_effect(used, roots, paths)
    return used


def unread_keys(workspace: Workspace) -> list[str]:
    """The top-level keys and sections that no setting and no used component reads."""
    config, reached = workspace.config, _reached_names(workspace)
    inline = {name for root in ROOT_SECTIONS for name in _inline_names(config.get(root))}
    read = SETTING_KEYS | reached | _shared_keys(workspace, reached | inline)
    return [key for key in config if key not in read]


def _root_blueprints(workspace: Workspace, needed: Collection[str]) -> Iterator[Blueprint[Any]]:
    config = workspace.config
    yield workspace.blueprint(config["architecture"], config.origin("architecture"))
    if Settings.parse(config).run.callbacks and "TrainReader" in needed:
        for callback in config["callbacks"]:
            yield workspace.blueprint(callback, config.origin("callbacks"))
    if config.get("objective") and "TrainReader" in needed:
        yield workspace.blueprint(config["objective"], config.origin("objective"))
    for root in filter(config.get, ROOT_SECTIONS):
        try:
            yield workspace.blueprint(root)
        except UnknownComponentError:
            if root in needed:
                raise


def _with_right_place(error: UnknownKeyError, config: Config, paths: list[str]) -> ConfigError:
    """The error, naming the other section or the top level if the key is valid there."""
    wrong = {path for path, _, origin in leaves(config) if origin == error.where}
    if any("Dataset." in path for path in wrong):  # another data set's key is of no help
        paths = [path for path in paths if "Dataset." not in path]
    hint = suggestion(str(error.key), [path for path in paths if path not in wrong], exact=True)
    fault = f"{error.owner} has no key '{error.key}'."
    return ConfigError(fault + hint, where=error.where) if hint else error


def _reached_names(workspace: Workspace) -> set[str]:
    """Every name that the settings and the root sections lead to, directly or by a default."""
    config, reached = workspace.config, set()
    keys = ("architecture", "objective", "callbacks", "eval_datasets")
    settings = [config.get(key) for key in keys]
    settings.append(metric_class_name(config.get("metric")))
    pending = [*ROOT_SECTIONS, *_names_in(tuple(settings))]
    while pending:
        name = pending.pop()
        if name in reached:
            continue
        reached.add(name)
        section = config.get(name)
        pending += _names_in(section)
        if cls := workspace.registry.get(name):
            parameters = signature_of(cls).parameters
            stated = section if isinstance(section, Config) else Config()
            for key in getattr(cls, "__inject__", ()):
                if key not in stated or holds_only_arguments(stated[key]):
                    pending += _names_in(parameters[key].default)
    return reached


def _names_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, tuple | Config):
        for item in value.values() if isinstance(value, Config) else value:
            yield from _names_in(item)


def _shared_keys(workspace: Workspace, names: Collection[str]) -> set[str]:
    classes = [workspace.registry[name] for name in names if name in workspace.registry]
    return {key for cls in classes for key in getattr(cls, "__shared__", ())}


def _inline_names(value: Any) -> Iterator[str]:
    """Components written as `- Name: {...}` or `!Name`, which share keys but read no section."""
    if isinstance(value, Config):
        yield from (*value, value.tag or "")
    if isinstance(value, tuple | Config):
        for item in value.values() if isinstance(value, Config) else value:
            yield from _inline_names(item)


def _report_unread(
    key: str, workspace: Workspace, reached: set[str], paths: Collection[str]
) -> None:
    origin = workspace.config.origin(key)
    components = {name for name in reached if name in workspace.registry or name in ROOT_SECTIONS}
    if isinstance(workspace.config[key], Config) and key[:1].isupper() and "." not in key:
        misspelt = key not in workspace.registry and _is_slip_for(key, components)
        message = f"nothing in this config uses the section '{key}'."
        if origin.is_override or misspelt or _was_meant_to_apply(key, workspace):
            hint = did_you_mean(key, components)
            raise ConfigError(f"{message}{hint} Remove it, or name it in a slot.", where=origin)
        if not origin.holds_anchor:
            logger.warning("%s: %s", origin, message)
    elif key in _shared_keys(workspace, workspace.registry):
        if origin.is_override:
            hint = suggestion(key, paths, exact=True)
            raise ConfigError(f"no component of this config reads '{key}'.{hint}", where=origin)
    elif key in ("eval_height", "eval_width") and not origin.holds_anchor:
        raise ConfigError(
            f"'{key}' only holds a YAML anchor, so changing it here would change nothing. "
            "Set eval_size, and the target_size of the readers' Resize if they state one.",
            where=origin,
        )
    elif not origin.holds_anchor:
        hint = suggestion(key, [*paths, *components])
        raise ConfigError(f"nothing reads the key '{key}'.{hint}", where=origin)


def _was_meant_to_apply(name: str, workspace: Workspace) -> bool:
    """Whether the user's own file sets up a built-in class, and no override can have replaced it.

    A base's section is left over when a later file names another class, and a program may
    `create` a class of its own.
    """
    config, registry = workspace.config, workspace.registry
    origin = config.origin(name)
    if not (origin.is_over_bases and config[name]) or origin.holds_anchor:
        return False
    swaps_class = any(
        (value is None and "." in path) or not registry.keys().isdisjoint(_names_in(value))
        for path, value, where in leaves(config)
        if where.is_override
    )
    return name in registry and is_built_in(registry[name]) and not swaps_class


def _is_slip_for(name: str, valid: Collection[str]) -> bool:
    """Whether a name is a letter or so away from a valid one, and not another class's name."""
    similar = [other.lower() for other in valid if abs(len(other) - len(name)) <= 1]
    return bool(difflib.get_close_matches(name.lower(), similar, cutoff=0.8))
