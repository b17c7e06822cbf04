"""Lists what users' programs may rely on. `python -m tests.release.surface` adds what is new."""

import argparse
import dataclasses
import importlib
import inspect
import itertools
import re
from pathlib import Path

import ppdet_lite.engine  # noqa: F401  Registers every component.
from ppdet_lite.cli import COMMANDS
from ppdet_lite.config import bundled_configs
from ppdet_lite.config.arguments import signature_of
from ppdet_lite.config.registry import REGISTRY
from ppdet_lite.config.settings import SETTING_KEYS

PINNED = Path(__file__).with_name("surface.txt")

NAMES = {
    "": "load Model Result Evaluation UserError",
    ".core.workspace": "load_config merge_config create register",
    ".engine": "Trainer Callback ComposeCallback Every StopTraining State Run",
    ".engine.events": "Row Picture Saved",
    ".runtime": "Predictor BackendOptions Slicing",
    ".modeling": "Detector ExportTraits ShapeSpec",
    ".modeling.layers": "per_class",
    ".batches": "Batch Images Targets Losses Predictions",
    ".structures": "Sample Objects Detections",
    ".transforms": "Context",
    ".metrics": "Scores",
    ".optim": "Decay Warmup",
}
ONLY_GIVEN = {"Model", "Result", "Evaluation", "State", "Run", "Predictor", "Batch", "Context"}
"""Users get these from us, so their constructors are internal."""


INTERNAL = re.compile(
    r"ComposeCallback\.|Run\.(precision|settings)|Trainer\.workspace|Scores\.class_"
    r"|State\.(previous_seconds|schedule_step)|Slicing\.(combine|tiles)\b"
    r"|BackendOptions\.(threads|uses_tensorrt)|ComposeCallback\((is_main|stop)"
)


def _arguments(name, function):
    """A line an argument, so that a new optional one changes no line."""
    yield name
    for position, one in enumerate(inspect.signature(function).parameters.values()):
        if one.name not in ("self", "cls"):
            place = "keyword" if one.kind in (one.KEYWORD_ONLY, one.VAR_KEYWORD) else position
            yield f"{name}({one.name}) {place}{' optional' * (one.default is not one.empty)}"


def _members(name, cls):
    yield name
    if cls.__name__ not in ONLY_GIVEN and "__init__" in vars(cls):
        yield from _arguments(name, cls)
    fields = [f.name for f in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    for member in {*vars(cls), *fields} - {"count", "index"}:
        if member.startswith("_") and member != "__call__":
            continue
        if inspect.isroutine(value := getattr(cls, member, None)) and callable(value):
            yield from _arguments(f"{name}.{member}", value)
        else:
            yield f"{name}.{member}"


def lines():
    for module, names in NAMES.items():
        for name in names.split():
            value = getattr(importlib.import_module(f"ppdet_lite{module}"), name)
            describe = _members if inspect.isclass(value) else _arguments
            described = describe(f"python ppdet_lite{module}.{name}", value)
            yield from itertools.filterfalse(INTERNAL.search, described)
    for command in COMMANDS:
        parser = argparse.ArgumentParser()
        importlib.import_module(f"ppdet_lite.cli.{command.replace('-', '_')}").add_arguments(parser)
        flags = [action for action in parser._actions if action.help != argparse.SUPPRESS]
        yield from (f"flag {command} {flag}" for one in flags for flag in one.option_strings)
    yield from (f"config {name}" for name in bundled_configs())
    yield from (f"key {key}" for key in SETTING_KEYS)
    for name, cls in REGISTRY.items():
        if cls.__module__.startswith("ppdet_lite."):
            yield f"key {name}"
            yield from (f"key {name}.{key}" for key in signature_of(cls).parameters)


if __name__ == "__main__":
    earlier = PINNED.read_text().splitlines() if PINNED.exists() else []
    PINNED.write_text("".join(f"{line}\n" for line in sorted({*earlier, *lines()})))
