"""Check a config for unknown keys and components before anything is built."""

from __future__ import annotations

import difflib
import logging
from collections.abc import Collection, Iterator
from typing import Any

from ppdet_lite.config.arguments import UnknownKeyError, signature_of
from ppdet_lite.config.hints import key_paths, suggest_paths
from ppdet_lite.config.override_checks import check_overrides
from ppdet_lite.config.registry import is_built_in
from ppdet_lite.config.settings import SETTING_KEYS, Settings, metric_class_name
from ppdet_lite.config.values import Config, is_arguments_only, leaves
from ppdet_lite.config.workspace import Blueprint, UnknownComponentError, Workspace
from ppdet_lite.errors import ConfigError, did_you_mean

logger = logging.getLogger(__name__)

ROOT_SECTIONS = (
    *(f"{mode}{part}" for mode in ("Train", "Eval", "Test") for part in ("Dataset", "Reader")),
    "LearningRate",
    "OptimizerBuilder",
)


def check_config(workspace: Workspace, needed: Collection[str] = ROOT_SECTIONS) -> Config:
    """Refuse misspelt keys and unknown components. Return the config without its unread keys.

    A root section that is not `needed` may name unknown components, so that a model trained with
    them elsewhere can still be evaluated.
    """
    config, registry = workspace.config, workspace.registry
    reachable, unread = _reachable_names(workspace), unread_keys(workspace)
    used = config.without(*unread)
    paths = [*SETTING_KEYS, *_shared_keys(workspace, reachable), *key_paths(used, registry)]
    for key in unread:
        _report_unread(key, workspace, reachable, paths)
    if not isinstance(config.get("architecture"), str):
        raise ConfigError(
            "the config names no 'architecture'. Pass a model's config, not one of its bases.",
            where=config.origin("filename").source if "filename" in config else None,
        )
    try:
        roots = list(_root_blueprints(workspace, needed))
    except UnknownKeyError as error:
        raise _suggest_other_section(error, config, paths) from None
    check_overrides(used, roots, paths)
    return used


def unread_keys(workspace: Workspace) -> list[str]:
    """The top-level keys and sections that no setting and no used component reads."""
    config, reachable = workspace.config, _reachable_names(workspace)
    # A component written as `- Name: {...}` or `!Name` reads shared keys, but no section.
    sections = [v for v in _flatten(tuple(map(config.get, ROOT_SECTIONS))) if isinstance(v, Config)]
    inline = {name for section in sections for name in (*section, section.tag or "")}
    read = SETTING_KEYS | reachable | _shared_keys(workspace, reachable | inline)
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


def _suggest_other_section(error: UnknownKeyError, config: Config, paths: list[str]) -> ConfigError:
    """If the key is valid in another section or at the top level, say so in the error."""
    wrong = {path for path, _, origin in leaves(config) if origin == error.where}
    if any("Dataset." in path for path in wrong):  # don't suggest another data set's key
        paths = [path for path in paths if "Dataset." not in path]
    hint = suggest_paths(str(error.key), [path for path in paths if path not in wrong], exact=True)
    problem = f"{error.owner} has no key '{error.key}'."
    return ConfigError(problem + hint, where=error.where) if hint else error


def _reachable_names(workspace: Workspace) -> set[str]:
    """Every name that the settings and the root sections refer to, directly or by a default."""
    config, reachable = workspace.config, set()
    settings = map(config.get, ("architecture", "objective", "callbacks", "eval_datasets"))
    pending = [*ROOT_SECTIONS, *_names_in((*settings, metric_class_name(config.get("metric"))))]
    while pending:
        name = pending.pop()
        if name in reachable:
            continue
        reachable.add(name)
        section = config.get(name)
        pending += _names_in(section)
        if cls := workspace.registry.get(name):
            parameters = signature_of(cls).parameters
            stated = section if isinstance(section, Config) else Config()
            for key in getattr(cls, "__inject__", ()):
                if key not in stated or is_arguments_only(stated[key]):
                    pending += _names_in(parameters[key].default)
    return reachable


def _flatten(value: Any) -> Iterator[Any]:
    """Yield a value and all the values nested in it."""
    yield value
    if isinstance(value, tuple | Config):
        for item in value.values() if isinstance(value, Config) else value:
            yield from _flatten(item)


def _names_in(value: Any) -> list[str]:
    return [item for item in _flatten(value) if isinstance(item, str)]


def _shared_keys(workspace: Workspace, names: Collection[str]) -> set[str]:
    classes = [workspace.registry[name] for name in names if name in workspace.registry]
    return {key for cls in classes for key in getattr(cls, "__shared__", ())}


def _report_unread(key: str, workspace: Workspace, reachable: set[str], paths: list[str]) -> None:
    origin = workspace.config.origin(key)
    components = {name for name in reachable if name in workspace.registry or name in ROOT_SECTIONS}
    if isinstance(workspace.config[key], Config) and key[:1].isupper() and "." not in key:
        misspelt = key not in workspace.registry and _is_typo_of(key, components)
        message = f"nothing in this config uses the section '{key}'."
        if origin.is_override or misspelt or _looks_intended(key, workspace):
            hint = did_you_mean(key, components)
            raise ConfigError(f"{message}{hint} Remove it, or refer to it by name.", where=origin)
        if not origin.defines_anchor:
            logger.warning("%s: %s", origin, message)
    elif key in _shared_keys(workspace, workspace.registry):
        if origin.is_override:
            hint = suggest_paths(key, paths, exact=True)
            raise ConfigError(f"no component of this config reads '{key}'.{hint}", where=origin)
    elif key in ("eval_height", "eval_width") and not origin.defines_anchor:
        raise ConfigError(
            f"'{key}' only holds a YAML anchor, so changing it here would change nothing. "
            "Set eval_size, and the target_size of the readers' Resize if they state one.",
            where=origin,
        )
    elif not origin.defines_anchor:
        hint = suggest_paths(key, [*paths, *components])
        raise ConfigError(f"nothing reads the key '{key}'.{hint}", where=origin)


def _looks_intended(name: str, workspace: Workspace) -> bool:
    """Whether the user's own file sets up this built-in class, and no override swaps a class.

    Other unused sections can be harmless: a base's section remains when a later file names another
    class, and a program may `create` a class of its own.
    """
    config, registry = workspace.config, workspace.registry
    origin = config.origin(name)
    if not (origin.overrides_bases and config[name]) or origin.defines_anchor:
        return False
    swaps_class = any(
        (value is None and "." in path) or not registry.keys().isdisjoint(_names_in(value))
        for path, value, where in leaves(config)
        if where.is_override
    )
    return name in registry and is_built_in(registry[name]) and not swaps_class


def _is_typo_of(name: str, valid: Collection[str]) -> bool:
    """Whether a name differs from a valid one by about one letter."""
    similar = [other.lower() for other in valid if abs(len(other) - len(name)) <= 1]
    return bool(difflib.get_close_matches(name.lower(), similar, cutoff=0.8))
