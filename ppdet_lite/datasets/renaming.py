"""Giving a model's classes other names."""

from __future__ import annotations

from collections.abc import Sequence

from ppdet_lite.datasets.findings import some_of
from ppdet_lite.errors import ConfigError
from ppdet_lite.structures import Category, Classes


def renamed(classes: Classes, names: Sequence[object], where: object) -> Classes:
    """The classes under `names`. A list that would swap their meanings is refused."""
    old, new = [name for _, name in classes], list(map(str, names))
    moved = any(name in old and name != was for was, name in zip(old, new, strict=False))
    if moved or len(new) != len(old):
        raise ConfigError(
            f"the model's classes are {some_of(old, 10)}. To rename them, give {len(old)} names "
            "in that order.",
            where=where,
        )
    return tuple(Category(id_, name) for (id_, _), name in zip(classes, new, strict=True))
