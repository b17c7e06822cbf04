"""Lists what users' programs may rely on. `python -m tests.release.surface` adds what is new."""

import argparse
import dataclasses
import importlib
import inspect
import sys
import typing
from pathlib import Path

import ppdet_lite.engine  # noqa: F401  Registers every component.
from ppdet_lite.cli import COMMANDS, command_module
from ppdet_lite.config import bundled_configs
from ppdet_lite.config.arguments import signature_of
from ppdet_lite.config.registry import REGISTRY
from ppdet_lite.config.settings import Settings
from tests.release.manual import words_in_code

PINNED = Path(__file__).with_name("surface.txt")

NAMES = {
    "": "load Model Result Evaluation SavedRun UserError",
    ".batches": "Batch Images Targets Losses Predictions",
    ".checkpoint": "load_pretrained read_weights",
    ".core.workspace": "load_config merge_config create register",
    ".engine": "Trainer Objective Callback ComposeCallback Every StopTraining State Run",
    ".engine.events": "Row Picture Saved",
    ".metrics": "Scores",
    ".modeling": "Detector ExportTraits ShapeSpec",
    ".modeling.layers": "per_class",
    ".optim": "Decay Warmup",
    ".runtime": "Predictor BackendOptions Slicing",
    ".structures": "Sample Objects Detections Column",
    ".columns": "Masks",
    ".tasks": "Task InstanceSegmentation",
    ".transforms": "Context",
}
"""Their members and arguments are public as far as the manual shows them."""

NOT_CONSTRUCTED_BY_USERS = {
    *("Model", "Result", "Evaluation", "SavedRun", "State", "Run", "Predictor"),
    *("Batch", "Images", "Targets", "Context"),
}
INTERNAL = {
    "BackendOptions": {"threads"},
    "Column": {"concat", "to_numpy"},
    "Detections": {"concat"},
    "Masks": {"concat", "to_numpy"},
    "Objective": {"train"},
    "Predictor": {"above", "batch_size", "classes", "history", "network", "slicing", "task"},
    "Run": {"settings"},
    "Sample": {"label"},
    "SavedRun": {"config", "rows"},
    "State": {"lower_is_better"},
    "Trainer": {"workspace"},
}
"""Members whose names the manual uses only for other things."""
SHOWN = words_in_code() | {"__call__"}


def _default(value):
    """Plain values are pinned. Of others, only that there is a default."""
    if value is inspect.Parameter.empty or value is dataclasses.MISSING:
        return ""
    is_plain = isinstance(value, str | int | float | tuple | None) and " at 0x" not in repr(value)
    return f" = {value!r}" if is_plain and value != sys.executable else " = ..."


def _arguments(name, function, internal=()):
    """A line for each argument, so that a new optional one changes no line."""
    yield name
    parameters = inspect.signature(function).parameters.values()
    for position, one in enumerate(one for one in parameters if one.name != "self"):
        if one.name in SHOWN and one.name not in internal:
            place = "keyword" if one.kind in (one.KEYWORD_ONLY, one.VAR_KEYWORD) else position
            yield f"{name}({one.name}) {place}{_default(one.default)}"


def _members(name, cls):
    yield name
    internal = INTERNAL.get(cls.__name__, ())
    has_constructor = "__init__" in vars(cls) or "_fields" in vars(cls)
    if has_constructor and cls.__name__ not in NOT_CONSTRUCTED_BY_USERS:
        yield from _arguments(name, cls, internal)
    fields = [f.name for f in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    for member in {*vars(cls), *fields} & SHOWN - {"__init__", *internal}:
        if inspect.isroutine(value := getattr(cls, member, None)) and callable(value):
            yield from _arguments(f"{name}.{member}", value)
        else:
            yield f"{name}.{member}"


def lines():
    for module, names in NAMES.items():
        for name in names.split():
            value = getattr(importlib.import_module(f"ppdet_lite{module}"), name)
            describe = _members if inspect.isclass(value) else _arguments
            yield from describe(f"python ppdet_lite{module}.{name}", value)
    for command in COMMANDS:
        parser = argparse.ArgumentParser()
        command_module(command).add_arguments(parser)
        for flag in parser._actions:
            if flag.help != argparse.SUPPRESS and flag.dest != "help":
                default = "" if flag.default is None else _default(flag.default)
                yield from (f"flag {command} {name}{default}" for name in flag.option_strings)
    yield from (f"config {name}" for name in bundled_configs())
    for group in typing.get_type_hints(Settings).values():
        yield from (f"key {key.name}{_default(key.default)}" for key in dataclasses.fields(group))
    for name, cls in REGISTRY.items():
        if cls.__module__.startswith("ppdet_lite."):
            keys = signature_of(cls).parameters
            yield f"key {name}"
            yield from (f"key {name}.{key}{_default(one.default)}" for key, one in keys.items())


if __name__ == "__main__":
    earlier = PINNED.read_text().splitlines() if PINNED.exists() else []
    PINNED.write_text("".join(f"{line}\n" for line in sorted({*earlier, *lines()})))
