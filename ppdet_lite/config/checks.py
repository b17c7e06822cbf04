"""Finding what nothing reads in a config, before anything is built."""

from __future__ import annotations

import difflib
import logging
from collections.abc import Collection, Iterator
from typing import Any

from ppdet_lite.config.arguments import signature_of
from ppdet_lite.config.settings import SETTING_KEYS, Settings
from ppdet_lite.config.values import Config
from ppdet_lite.config.workspace import UnknownComponentError, Workspace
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
    unread = [key for key in config if not _is_read(key, workspace, reached)]
    for key in unread:
        _report_unread(key, workspace, reached)
    if not isinstance(config.get("architecture"), str):
        raise ConfigError(
            "the config names no 'architecture'. Pass a model's config, not one of its bases.",
            where=config.origin("filename").source if "filename" in config else None,
        )
    workspace.blueprint(config["architecture"], config.origin("architecture"))
    if Settings.parse(config).run.callbacks and "TrainReader" in needed:
        for callback in config["callbacks"]:
            workspace.blueprint(callback, config.origin("callbacks"))
    for root in filter(config.get, ROOT_SECTIONS):
        try:
            workspace.blueprint(root)
        except UnknownComponentError:
            if root in needed:
                raise
    return config.without(*unread)


def check_settings(config: Config) -> Settings:
    """For a command that builds no model: an override of anything else would do nothing."""
    for key in config.keys() - SETTING_KEYS - set(ROOT_SECTIONS):
        if config.origin(key).is_override:
            hint = did_you_mean(key, {*SETTING_KEYS, *ROOT_SECTIONS})
            raise ConfigError(f"nothing reads '{key}' here.{hint}", where=config.origin(key))
    return Settings.parse(config)


def _reached_names(workspace: Workspace) -> set[str]:
    """Every name that the settings and the root sections lead to, directly or by a default."""
    config, reached = workspace.config, set()
    settings = [config.get(key) for key in ("architecture", "callbacks", "eval_datasets")]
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
            slots = [key for key in getattr(cls, "__inject__", ()) if key not in (section or ())]
            pending += _names_in(tuple(parameters[key].default for key in slots))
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


def _is_read(key: str, workspace: Workspace, reached: set[str]) -> bool:
    inline = {name for root in ROOT_SECTIONS for name in _inline_names(workspace.config.get(root))}
    return key in SETTING_KEYS or key in reached or key in _shared_keys(workspace, reached | inline)


def _inline_names(value: Any) -> Iterator[str]:
    """Components written as `- Name: {...}` or `!Name`, which share keys but read no section."""
    if isinstance(value, Config):
        yield from (*value, value.tag or "")
    if isinstance(value, tuple | Config):
        for item in value.values() if isinstance(value, Config) else value:
            yield from _inline_names(item)


def _report_unread(key: str, workspace: Workspace, reached: set[str]) -> None:
    origin = workspace.config.origin(key)
    components = {name for name in reached if name in workspace.registry or name in ROOT_SECTIONS}
    valid = SETTING_KEYS | _shared_keys(workspace, workspace.registry)
    hint = did_you_mean(key, valid | components)
    if isinstance(workspace.config[key], Config) and key[:1].isupper():
        misspelt = key not in workspace.registry and _is_slip_for(key, components)
        message = f"nothing in this config uses the section '{key}'."
        if origin.is_override or misspelt:
            raise ConfigError(message + hint, where=origin)
        if not origin.holds_anchor:
            logger.warning("%s: %s", origin, message)
    elif key in valid:
        if origin.is_override:
            raise ConfigError(f"no component of this config reads '{key}'.", where=origin)
    elif key in ("eval_height", "eval_width") and not origin.holds_anchor:
        raise ConfigError(
            f"'{key}' only holds a YAML anchor, so changing it here would change nothing. "
            "Set eval_size, and the target_size of the readers' Resize if they state one.",
            where=origin,
        )
    elif not origin.holds_anchor:
        raise ConfigError(f"nothing reads the key '{key}'.{hint}", where=origin)


def _is_slip_for(name: str, valid: Collection[str]) -> bool:
    """Whether a name is a letter or so away from a valid one, and not another class's name."""
    similar = [other.lower() for other in valid if abs(len(other) - len(name)) <= 1]
    return bool(difflib.get_close_matches(name.lower(), similar, cutoff=0.8))
