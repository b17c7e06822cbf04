"""Check a config for unknown components and for keys without effect, before anything is built."""

from __future__ import annotations

import difflib
import logging
from collections.abc import Collection, Iterator
from typing import Any

from ppdet_lite.config.arguments import UnknownKeyError, signature_of
from ppdet_lite.config.hints import is_misspelling, key_paths, near_misses, suggest_paths
from ppdet_lite.config.registry import REGISTRY, is_built_in
from ppdet_lite.config.settings import SETTING_KEYS, Settings, metric_class_name
from ppdet_lite.config.upstream import apply_rule, without_key
from ppdet_lite.config.values import Config, is_arguments_only
from ppdet_lite.config.workspace import Blueprint, UnknownComponentError, Workspace
from ppdet_lite.errors import ConfigError, did_you_mean
from ppdet_lite.upstream_keys import MISSING_CLASSES, TOP_LEVEL

logger = logging.getLogger(__name__)

ROOT_SECTIONS = (
    *(f"{mode}{part}" for mode in ("Train", "Eval", "Test") for part in ("Dataset", "Reader")),
    "LearningRate",
    "OptimizerBuilder",
)
_SIZE_ANCHORS = ("eval_height", "eval_width")


def check_config(workspace: Workspace, needed: Collection[str] = ROOT_SECTIONS) -> Config:
    """Refuse misspelt keys and unknown components. Return the config without its unread keys.

    A key that nothing reads gets a warning, unless it is an override or plainly a mistake.
    A root section that is not `needed` may name unknown components, so that a model trained with
    them elsewhere can still be evaluated.
    """
    config = workspace.config
    reachable, unread = _reachable_names(config), unread_keys(workspace)
    used = config.without(*unread)
    paths = [*SETTING_KEYS, *_shared_keys(reachable), *key_paths(used)]
    try:
        # The model comes first: its other keys mean nothing if we lack one of its classes.
        if has_model := isinstance(config.get("architecture"), str):
            workspace.require_classes(config["architecture"], config.origin("architecture"))
        for key in unread:
            _report_unread(key, config, reachable, paths)
        if not has_model:
            raise ConfigError(
                "the config names no 'architecture'. Pass a model's config, not one of its bases.",
                where=config.origin("filename").source if "filename" in config else None,
            )
        parts = [part for root in root_blueprints(workspace, needed) for part in root.walk()]
    except UnknownKeyError as error:
        raise _suggest_other_section(error, config, paths) from None
    for path, origin in dict.fromkeys(key for part in parts for key in part.unread):
        key = path.rpartition(".")[2]
        hint = suggest_paths(key, SETTING_KEYS, exact=True)
        logger.warning("%s: nothing reads the key '%s'.%s", origin, path, hint)
        used = without_key(used, key, origin)
    _check_overrides(used, parts, paths)
    return used


def unread_keys(workspace: Workspace) -> list[str]:
    """The top-level keys and sections that no setting and no used component reads."""
    config, reachable = workspace.config, _reachable_names(workspace.config)
    # A component written as `- Name: {...}` or `!Name` reads shared keys, but no section.
    sections = [v for v in _flatten(tuple(map(config.get, ROOT_SECTIONS))) if isinstance(v, Config)]
    inline = {name for section in sections for name in (*section, section.tag or "")}
    read = SETTING_KEYS | reachable | _shared_keys(reachable | inline)
    return [key for key in config if key not in read]


def root_blueprints(workspace: Workspace, needed: Collection[str]) -> Iterator[Blueprint[Any]]:
    """The model, and the other components that no component contains."""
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
    wrong = {path for path, _, origin in config.leaves() if origin == error.where}
    if any("Dataset." in path for path in wrong):  # don't suggest another data set's key
        paths = [path for path in paths if "Dataset." not in path]
    hint = suggest_paths(str(error.key), [path for path in paths if path not in wrong], exact=True)
    problem = f"{error.owner} has no key '{error.key}'."
    return ConfigError(problem + hint, where=error.where) if hint else error


def _reachable_names(config: Config) -> set[str]:
    """Every name that the settings and the root sections refer to, directly or by a default."""
    reachable = set()
    settings = map(config.get, ("architecture", "objective", "callbacks", "eval_datasets"))
    pending = [*ROOT_SECTIONS, *_names_in((*settings, metric_class_name(config.get("metric"))))]
    while pending:
        name = pending.pop()
        if name in reachable:
            continue
        reachable.add(name)
        section = config.get(name)
        pending += _names_in(section)
        if cls := REGISTRY.get(name):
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


def _shared_keys(names: Collection[str]) -> set[str]:
    return {key for name in names for key in getattr(REGISTRY.get(name), "__shared__", ())}


def _report_unread(key: str, config: Config, reachable: set[str], paths: list[str]) -> None:
    origin = config.origin(key)
    components = {name for name in reachable if name in REGISTRY or name in ROOT_SECTIONS}
    if key in TOP_LEVEL:
        apply_rule(TOP_LEVEL[key], key, config[key], origin)
    elif isinstance(config[key], Config) and key[:1].isupper() and "." not in key:
        misspelt = key not in {*REGISTRY, *MISSING_CLASSES} and _is_typo_of(key, components)
        message = f"nothing in this config uses the section '{key}'."
        if origin.is_override or misspelt or _looks_intended(key, config):
            hint = did_you_mean(key, components)
            raise ConfigError(f"{message}{hint} Remove it, or refer to it by name.", where=origin)
        if not origin.defines_anchor:
            logger.warning("%s: %s", origin, message)
    elif key in _shared_keys(REGISTRY):
        if origin.is_override:
            hint = suggest_paths(key, paths, exact=True)
            raise ConfigError(f"no component of this config reads '{key}'.{hint}", where=origin)
    elif origin.defines_anchor:
        return
    elif key in _SIZE_ANCHORS:
        _check_size_anchor(key, config)
    else:
        _report_stray_key(key, config, [*paths, *components])


def _report_stray_key(key: str, config: Config, paths: list[str]) -> None:
    """PaddleDetection ignores a real key in the wrong place, so its users' files hold some."""
    origin, message = config.origin(key), f"nothing reads the key '{key}'."
    is_near_miss = bool(near_misses(key, paths))
    if is_near_miss or origin.is_override:
        message += suggest_paths(key, paths)
    is_mistake = is_misspelling(key, paths) or (is_near_miss and config.builds_on_bundled())
    if origin.is_override or is_mistake:
        raise ConfigError(message, where=origin)
    logger.warning("%s: %s", origin, message)


def _check_size_anchor(key: str, config: Config) -> None:
    """A config that a program has written, as PaddleX does, keeps the key but not its anchor."""
    size, origin = config.get("eval_size"), config.origin(key)
    sides = dict(zip(_SIZE_ANCHORS, size, strict=False)) if isinstance(size, tuple) else {}
    if origin.is_override or sides.get(key) != config[key]:
        raise ConfigError(
            f"'{key}' only holds a YAML anchor, so changing it here would change nothing. "
            "Set eval_size, and the target_size of the readers' Resize if they state one.",
            where=origin,
        )


def _looks_intended(name: str, config: Config) -> bool:
    """Whether a file built on a bundled config sets up this built-in class, and no `-o` swaps one.

    Other unused sections can be harmless: a base's section remains when a later file names another
    class, PaddleDetection ignores them, and a program may `create` a class of its own.
    """
    origin = config.origin(name)
    if not (origin.overrides_bases and config[name]) or origin.defines_anchor:
        return False
    if not config.builds_on_bundled():
        return False
    swaps_class = any(
        (value is None and "." in path) or not REGISTRY.keys().isdisjoint(_names_in(value))
        for path, value, where in config.leaves()
        if where.is_override
    )
    return name in REGISTRY and is_built_in(REGISTRY[name]) and not swaps_class


def _is_typo_of(name: str, valid: Collection[str]) -> bool:
    """Whether a name differs from a valid one by about one letter."""
    similar = [other.lower() for other in valid if abs(len(other) - len(name)) <= 1]
    return bool(difflib.get_close_matches(name.lower(), similar, cutoff=0.8))


def _check_overrides(config: Config, parts: list[Blueprint[Any]], paths: Collection[str]) -> None:
    """Refuse overrides that would have no effect. `parts` are all the components."""
    _refuse_shadowed(config, parts)
    sets_group_norm = config.is_overridden("norm_type") and config["norm_type"] == "gn"
    if sets_group_norm and not readers_of("norm_type", parts):
        hint = suggest_paths("norm_type", [path for path in paths if "." in path], exact=True)
        where = config.origin("norm_type")
        raise ConfigError(f"no component of this config reads it.{hint}", where=where)


def readers_of(key: str, parts: list[Blueprint[Any]]) -> list[Blueprint[Any]]:
    return [part for part in parts if key in getattr(part.cls, "__shared__", ())]


def _refuse_shadowed(config: Config, parts: list[Blueprint[Any]]) -> None:
    """An argument stated where a class is used shadows the class's section and shared keys."""
    for name, value in config.items():
        if isinstance(value, Config):
            section, readers = value, [part for part in parts if part.cls.__name__ == name]
        elif name not in SETTING_KEYS:
            section, readers = config.only(name), readers_of(name, parts)
        else:
            continue
        for key in section:
            origin = section.origin(key)
            shadowing = [part.section.origin(key) for part in readers if key in part.section]
            is_stated = origin.is_override and section[key] is not None
            if is_stated and shadowing and origin not in shadowing:
                stated = [path for path, _, where in config.leaves() if where == shadowing[0]]
                path = next((path for path in stated if path.endswith(f".{key}")), None)
                remedy = f"Set {path}." if path else "Give the whole list that holds it."
                raise ConfigError(
                    f"this would have no effect, since {shadowing[0]} states '{key}' too. {remedy}",
                    where=origin,
                )
