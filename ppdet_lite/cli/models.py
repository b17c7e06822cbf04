"""`ppdet-lite models`"""

from __future__ import annotations

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from ppdet_lite.cli.catalog import BY_NEED, HEADER, read_catalog
from ppdet_lite.config import bundled_configs
from ppdet_lite.errors import UserError, did_you_mean
from ppdet_lite.tables import format_table

_METHOD = """\
APs are the authors' published ones, on COCO unless marked. CPU ms is one image on one thread,
without NMS, on a busy {processor}. It is rough, and says nothing of a GPU."""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("word", nargs="?", default="", help="list only configs that mention this")


def run(args: Namespace) -> None:
    summaries, (processor, figures) = _summaries(args.word), read_catalog()
    if not args.word:
        needs = [(need, ", ".join(names)) for need, names in BY_NEED.items()]
        _print_table(("Need", "Start with"), needs)
    measured = [
        (name, summaries[name].partition(", starting from")[0], *one.cells())
        for name, one in figures.items()
        if name in summaries
    ]
    if measured:
        _print_table(("Config", "Published detector", *HEADER), measured)
        print(_METHOD.format(processor=processor) + "\n")
    if others := [row for row in summaries.items() if row[0] not in figures]:
        _print_table(("Config", "Description"), others)
    print("Pass a name to any command as -c NAME. `ppdet-lite config -c NAME` shows its settings.")


def _print_table(header: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> None:
    print(format_table([header, *rows], text_columns=2) + "\n")


def _summaries(word: str) -> dict[str, str]:
    """By name, the comment on the first line of each bundled config that mentions `word`."""
    files, found = sorted(bundled_configs().values(), key=_natural_order), {}
    for file in files:
        summary = file.read_text("utf-8").partition("\n")[0].lstrip("# ").rstrip(":.")
        if word.lower() in f"{file.stem} {summary}".lower():
            found[file.stem] = summary
    if not found:
        families = {file.parent.name for file in files}
        raise UserError(f"No model mentions '{word}'.{did_you_mean(word, families)}")
    return found


def _natural_order(file: Path) -> tuple[str, str]:
    """A sort key that puts r34 before r101."""
    return file.parent.name, re.sub(r"\d+", lambda number: number[0].zfill(4), file.stem)
