"""Drop or refuse the keys of PaddleDetection that `upstream_keys` lists."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from ppdet_lite.config.arguments import signature_of
from ppdet_lite.config.hints import is_misspelling, near_misses
from ppdet_lite.config.registry import is_built_in
from ppdet_lite.config.settings import SETTING_KEYS
from ppdet_lite.config.values import Config, Origin, edit_sections, thaw
from ppdet_lite.config.yaml_text import dump_yaml
from ppdet_lite.errors import ConfigError
from ppdet_lite.upstream_keys import BY_CLASS, TAKE_ANY_KEY, UNREAD, UNREAD_IF_TRUE, Only, Rule


def apply_rule(rule: Rule, name: str, value: Any, origin: Origin) -> bool:
    """Refuse a value that we lack, or an override that nothing reads. True if nothing reads it."""
    if isinstance(rule, Only) and value is not None and thaw(value) != rule.value:
        stated = "" if isinstance(value, Config) else f": {dump_yaml(value, one_line=True)}"
        raise ConfigError(f"'{name}{stated}' is not supported. {rule.remedy}", where=origin)
    is_unread = rule == UNREAD or (rule == UNREAD_IF_TRUE and bool(value))
    if is_unread and origin.is_override:
        raise ConfigError(f"nothing reads the key '{name}'. Remove it.", where=origin)
    return is_unread


def drop_upstream_keys(section: Config, cls: type) -> tuple[Config, list[tuple[str, Origin]]]:
    """The section without PaddleDetection's keys that `cls` lacks, and the unread ones of them."""
    parameters, takes_any_key = signature_of(cls)
    bases = [base.__name__ for base in reversed(cls.__mro__) if is_built_in(base)]
    stated = {path: rule for base in bases for path, rule in BY_CLASS.get(base, {}).items()}
    rules = {path: rule for path, rule in stated.items() if rule and path not in parameters}
    if not takes_any_key and not TAKE_ANY_KEY.isdisjoint(bases):
        rules = dict.fromkeys(_stray_keys(section, parameters), UNREAD) | rules
    if "OptimizerBuilder" in bases and not section.builds_on_bundled():
        rules |= dict.fromkeys(_overruled_optimizer_keys(section), UNREAD)
    unread = []
    for path, rule in rules.items():
        if origin := section.origin_at(path):
            name = f"{cls.__name__}.{path}"
            if apply_rule(rule, name, section.value_at(path), origin):
                unread.append((name, origin))
            section = without_key(section, path.rpartition(".")[2], origin)
    return section, unread


def _stray_keys(section: Config, parameters: Collection[str]) -> Iterator[str]:
    """The unknown keys in a file that are not plainly mistakes."""
    for key in section:
        if key in parameters or section.origin(key).is_override or is_misspelling(key, parameters):
            continue
        is_misplaced = near_misses(key, [*parameters, *SETTING_KEYS])
        if not (is_misplaced and section.builds_on_bundled()):
            yield key


def _overruled_optimizer_keys(section: Config) -> Iterator[str]:
    """PaddleDetection ignores these for another key's sake, where `OptimizerBuilder` objects."""
    for path, is_overruled in (
        ("optimizer.weight_decay", section.value_at("optimizer.type") != "AdamW"),
        ("clip_grad_by_value", section.get("clip_grad_by_norm")),
    ):
        is_in_file = section.value_at(path) is not None and not section.is_overridden(path)
        if is_overruled and is_in_file:
            yield path


def without_key(config: Config, key: str, origin: Origin) -> Config:
    """Remove, at any depth, the key that was written at `origin`."""
    return edit_sections(
        config, lambda one: one.without(key) if key in one and one.origin(key) == origin else one
    )
