"""The keys in which several configs differ."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from ppdet_lite.config.values import Config, thaw


def differing_keys(configs: Sequence[Config]) -> dict[str, list[Any]]:
    """Each config's value, or None, by dotted path. An empty config differs from no other."""
    flat = [dict(_leaves(thaw(config), "")) if config else {} for config in configs]
    paths = dict.fromkeys(path for leaves in flat for path in leaves)
    known = [leaves for leaves in flat if leaves]
    return {
        path: [leaves.get(path) for leaves in flat]
        for path in sorted(paths, key=lambda path: ("." in path, path))
        if any(leaves.get(path) != known[0].get(path) for leaves in known)
    }


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """A list of components, such as transforms, gives their names and then their arguments."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}.{key}" if path else str(key))
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        components, seen = list(map(_name_and_arguments, value)), Counter[str]()
        yield path, [name for name, _ in components]
        for name, arguments in components:
            seen[name] += 1
            yield from _leaves(arguments, f"{path}.{name}" + f"#{seen[name]}" * (seen[name] > 1))
    else:
        yield path, value


def _name_and_arguments(item: Any) -> tuple[str, Any]:
    if not isinstance(item, dict):
        return str(item), {}
    if "name" in item:
        return str(item["name"]), {key: item[key] for key in item if key != "name"}
    return next(iter(item.items())) if len(item) == 1 else ("item", item)
