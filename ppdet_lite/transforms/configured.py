"""Read the transforms that a config names, without building them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ppdet_lite.config.values import Config

TRANSFORM_LISTS = ("sample_transforms", "batch_transforms")


def reader_steps(reader: Any) -> Iterator[tuple[str, Config]]:
    """The name and the arguments of each transform in a reader's section."""
    for key in TRANSFORM_LISTS if isinstance(reader, Config) else ():
        for step in reader.get(key) or ():
            yield name_and_arguments(step)


def name_and_arguments(step: Any) -> tuple[str, Config]:
    """For each way in which a config can name a component."""
    if not isinstance(step, Config):
        return str(step), Config()
    if step.tag or "name" in step or len(step) != 1:
        return str(step.tag or step.get("name")), step
    [(name, arguments)] = step.items()
    return name, arguments if isinstance(arguments, Config) else Config()
