"""`ppdet-lite models`"""

from __future__ import annotations

import re
from argparse import ArgumentParser, Namespace
from itertools import groupby
from pathlib import Path

from ppdet_lite.config import bundled_configs
from ppdet_lite.errors import UserError, did_you_mean
from ppdet_lite.tables import format_table


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("word", nargs="?", default="", help="list only configs that mention this")


def run(args: Namespace) -> None:
    configs, word = sorted(bundled_configs().values(), key=_natural_order), args.word.lower()
    files = [file for file in configs if word in f"{file.stem} {_summary(file)}".lower()]
    if not files:
        families = {file.parent.name for file in configs}
        raise UserError(f"No model mentions '{args.word}'.{did_you_mean(args.word, families)}")
    for _, family in groupby(files, key=lambda file: file.parent):
        print(format_table([(file.stem, _summary(file)) for file in family], text_columns=2) + "\n")
    print("Pass a name to any command as -c NAME. `ppdet-lite config -c NAME` shows its settings.")


def _summary(file: Path) -> str:
    """The comment on a bundled config's first line."""
    return file.read_text("utf-8").partition("\n")[0].lstrip("# ").rstrip(":.")


def _natural_order(file: Path) -> tuple[str, str]:
    """A sort key that puts r34 before r101."""
    return file.parent.name, re.sub(r"\d+", lambda number: number[0].zfill(4), file.stem)
