"""Writes the manual's reference from the code: `python -m tests.release.reference`."""

import argparse
import ast
import dataclasses
import inspect
import re
import typing
from collections import Counter
from functools import cache
from typing import NamedTuple

import ppdet_lite.engine  # noqa: F401  Registers every component.
from ppdet_lite.cli import COMMANDS, COMMANDS_BY_JOB, command_module
from ppdet_lite.config import dump_yaml
from ppdet_lite.config.arguments import signature_of
from ppdet_lite.config.registry import REGISTRY
from ppdet_lite.config.settings import Settings
from ppdet_lite.datasets.selection import Selection
from ppdet_lite.transforms.layout import NoOp
from tests.release.manual import COMMANDS_PAGE, KEYS_PAGE

REGENERATE = "python -m tests.release.reference"

PAGE_OF_COMMAND = {
    "doctor": "installation.md#checking-a-gpu",
    "models": "models.md",
    "check-data": "data.md#checking",
    "fix-labels": "improving.md#fixing-them",
    "convert": "data.md#converting",
    "train": "training.md",
    "config": "configuration.md",
    "serve-data": "scaling.md#data-servers",
    "eval": "evaluation.md",
    "compare": "evaluation.md#comparing-runs",
    "benchmark": "performance.md",
    "export": "deployment.md#export",
    "quantize": "deployment.md#int8",
    "infer": "prediction.md",
    "predict": "prediction.md",
    "track": "tracking.md",
    "serve": "serving.md",
}
TITLE_OF_SETTINGS = {
    "model": "Model and export",
    "run": "A run's folder",
    "train": "Training",
    "limits": "Finishing early",
    "snapshots": "Checkpoints",
    "evaluation": "Evaluation",
    "log": "Logs",
    "device": "Devices",
    "amp": "Mixed precision",
    "ema": "EMA",
}
_LOOKS_LIKE_CODE = r'--\w+|\b[\w/]+\.(?:json|txt|yml)\b|\binference\.\*|"\S+"|\S+=\S+|\b\w*_\w+'

COMMANDS_TEXT = """# Commands

`ppdet-lite COMMAND --help` says the same as this page, and `python -m ppdet_lite` is the same
program. Where a flag has two names, both work. A `BOOL` is `true` or `false`, and the flag alone
means true.
"""
EXIT_STATUS = """## Exit status

| Status | Meaning |
|---|---|
| 0 | Success |
| 1 | `check-data` or `doctor` found faults, or the watchdog ended the run. Otherwise a bug |
| 2 | A mistake that you can fix. The message names the file or the key, and the remedy |
| 128 + N | Signal N stopped the command, after it saved its work |
"""
KEYS_TEXT = """# Config keys

Set a key in [a config](configuration.md), after `-o`, or as an argument in [Python](python.md).
These defaults apply where the config states nothing. `ppdet-lite config -c NAME` prints what a
config does state, also for the parts of its model. Some of their keys default to a top-level key
of the same name, such as `eval_size`: the input's height and width in evaluation and prediction.
"""


def table(header, rows):
    lines = [header, *([cell.replace("|", r"\|") for cell in row] for row in rows)]
    first, *rest = (f"| {' | '.join(line)} |\n" for line in lines)
    return "".join([first, "|---" * len(header) + "|\n", *rest])


def code(words):
    return ", ".join(f"`{word}`" for word in words)


def capitalized(text):
    is_value = re.match(r"(true|false|cpu|onnx|nms|step)\b", text)
    return text if is_value else text[0].upper() + text[1:]


class Flag(NamedTuple):
    group: str
    name: str
    usage: str
    meaning: str


def _flag(action, group):
    assert action.help, f"{action.option_strings or action.dest} needs a help text"
    choices = list(action.choices or ())
    value = action.metavar or "|".join(choices) or action.dest.upper()
    value = value if isinstance(value, str) else " ".join(value)
    value = {0: "", "+": f"{value} ...", "*": f"{value} ..."}.get(action.nargs, value)
    name, *others = action.option_strings or [""]
    text = action.help % (vars(action) | {"choices": code(choices)})
    meaning = capitalized(re.sub(_LOOKS_LIKE_CODE, r"`\g<0>`", text))
    return Flag(group.title, name, code([f"{name} {value}".strip(), *others]), meaning)


@cache
def _parser(command):
    parser = argparse.ArgumentParser(add_help=False)
    command_module(command).add_arguments(parser)
    return parser


def _flags(command):
    return [
        _flag(action, group)
        for group in _parser(command)._action_groups
        for action in group._group_actions
        if action.help != argparse.SUPPRESS
    ]


def _shared_flags():
    """Those in a named group that several commands have, each in its commonest form."""
    in_order = sorted(COMMANDS, key=lambda name: name != "train")  # which has the most
    named = (one for name in in_order for one in _flags(name) if one.group != "options")
    counts, commonest = Counter(named), {}
    for flag, count in counts.most_common():
        if count > 1:
            commonest.setdefault((flag.group, flag.name), flag)
    return [flag for flag in counts if flag in commonest.values()]


def _by_group(flags):
    groups = {}
    for flag in flags:
        groups.setdefault(flag.group, []).append(flag)
    return groups


def _flag_table(flags):
    return table(("Flag", "Meaning"), [(flag.usage, flag.meaning) for flag in flags])


def _command(name, shared):
    page = f" [More]({PAGE_OF_COMMAND[name]})." if name in PAGE_OF_COMMAND else ""
    needed = [one.option_strings[0] for one in _parser(name)._actions if _is_required_flag(one)]
    needs = f" It needs {code(needed)}." if needed else ""
    yield f"### {name}\n\n{capitalized(COMMANDS[name])}.{needs}{page}\n"
    if own := [flag for flag in _flags(name) if flag not in shared]:
        yield _flag_table(own)
    links = []
    for group, flags in _by_group(flag for flag in _flags(name) if flag in shared).items():
        anchor = re.sub(r"[^\w ]", "", group).replace(" ", "-")
        some = "" if flags == _by_group(shared)[group] else f": {code(one.name for one in flags)}"
        links.append(f"[{group}](#{anchor}){some}")
    if links:
        yield f"Shared flags: {'; '.join(links)}.\n"


def _is_required_flag(action):
    return action.required and action.option_strings


def commands_page():
    shared = _shared_flags()
    yield COMMANDS_TEXT
    links = (", ".join(f"[`{one}`](#{one})" for one in job) for job in COMMANDS_BY_JOB.values())
    yield table(("Job", "Commands"), zip(COMMANDS_BY_JOB, links, strict=True))
    yield "## Each command\n"
    for name in COMMANDS:
        yield from _command(name, shared)
    yield "## Shared flags\n"
    for group, flags in _by_group(shared).items():
        yield f"### {capitalized(group)}\n\n{_flag_table(flags)}"
    yield EXIT_STATUS


def _default(value):
    return re.sub(r"(\.\d{4})\d{8,}", r"\1", dump_yaml(value, one_line=True))  # 1/3 as 0.3333


def _default_cell(field, annotation):
    if field.default in (None, (), dataclasses.MISSING):
        return ""
    choices = typing.get_args(annotation) if typing.get_origin(annotation) is typing.Literal else ()
    others = code(_default(one) for one in choices if one != field.default)
    return f"`{_default(field.default)}`" + (f" (or {others})" if others else "")


def _key_rows(cls, prefix=""):
    """A row for each docstring in the body of a dataclass, with the fields since the last."""
    fields, hints = {one.name: one for one in dataclasses.fields(cls)}, typing.get_type_hints(cls)
    names = []
    for node in ast.parse(inspect.getsource(cls)).body[0].body:
        if isinstance(node, ast.AnnAssign) and (name := node.target.id) in fields:
            kinds = (hints[name], *typing.get_args(hints[name]))
            if nested := next(filter(dataclasses.is_dataclass, kinds), None):
                yield from _key_rows(nested, f"{prefix}{name}.")
            elif name not in getattr(cls, "__shared__", ()):
                names.append(name)
        elif isinstance(node, ast.Expr) and names:
            cells = [_default_cell(fields[name], hints[name]) for name in names]
            cells = cells[:1] if len(set(cells)) == 1 else [cell or "none" for cell in cells]
            text = " ".join(node.value.value.split()).removesuffix(".")
            yield code(prefix + name for name in names), ", ".join(cells), text
            names = []
    assert not names, f"{cls.__name__}.{names[0]} needs a docstring"


def _key_table(*classes):
    return table(("Key", "Default", "Meaning"), [row for cls in classes for row in _key_rows(cls)])


def _registered(package):
    return [cls for cls in REGISTRY.values() if cls.__module__.startswith(f"ppdet_lite.{package}")]


def _keys(cls):
    """Without those that follow a top-level key."""
    return [
        f"{key}: {_default(one.default)}" if one.default not in (None, (), one.empty) else key
        for key, one in signature_of(cls).parameters.items()
        if key not in getattr(cls, "__shared__", ())
    ]


def _class_table(classes):
    rows = []
    for cls in sorted(classes, key=lambda cls: (cls.__module__, cls.__name__)):
        text = ast.get_docstring(ast.parse(inspect.getsource(cls)).body[0])
        assert text, f"{cls.__name__} needs a docstring"
        base = cls.__base__
        is_as_base = REGISTRY.get(base.__name__) is base and _keys(base) == _keys(cls)
        keys = f"Those of `{base.__name__}`" if is_as_base else code(_keys(cls))
        rows.append((f"`{cls.__name__}`", " ".join(text.split()).removesuffix("."), keys))
    return table(("Class", "Meaning", "Keys and defaults"), rows)


def keys_page():
    groups = typing.get_type_hints(Settings)
    assert groups.keys() == TITLE_OF_SETTINGS.keys()
    yield KEYS_TEXT
    yield "## Top-level keys\n"
    for name, title in TITLE_OF_SETTINGS.items():
        yield f"### {title}\n\n{_key_table(groups[name])}"
    train, test = REGISTRY["TrainReader"], REGISTRY["TestReader"]
    yield "## Readers\n\n`TrainReader`, `EvalReader` and `TestReader` all take these.\n"
    yield _key_table(train.__base__)
    yield f"### TrainReader\n\n{_key_table(train)}"
    yield f"### TestReader\n\n{_key_table(test)}"
    yield f"## Data sets\n\n{_class_table(_registered('datasets'))}"
    yield table(("Key", "Meaning"), [(key, text) for key, _, text in _key_rows(Selection)])
    transforms = _registered("transforms")
    idle = sorted(cls.__name__ for cls in transforms if issubclass(cls, NoOp))
    yield f"## Transforms\n\n{_class_table(cls for cls in transforms if cls.__name__ not in idle)}"
    yield "These are accepted and do nothing, since every batch has one layout, and each loss makes"
    yield f"its own targets: {code(idle)}.\n"
    yield f"## Schedulers\n\n{_class_table(_registered('optim.schedulers'))}"


def pages():
    note = f"<!-- Do not edit. To write it again from the code: {REGENERATE} -->\n"
    parts = {COMMANDS_PAGE: commands_page(), KEYS_PAGE: keys_page()}
    return {page: "\n".join([note, *text]) for page, text in parts.items()}


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text)
