"""`ppdet-lite models`"""

from __future__ import annotations

import argparse
import re
from itertools import groupby
from pathlib import Path

from ppdet_lite.errors import UserError, did_you_mean


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("word", nargs="?", default="", help="list only those that mention this")


def run(args: argparse.Namespace) -> None:
    from ppdet_lite.config import bundled_configs

    configs = bundled_configs()
    files = [file for file in configs.values() if _mentions(file, args.word)]
    if not files:
        families = {file.parent.name for file in configs.values()}
        raise UserError(f"No model mentions '{args.word}'.{did_you_mean(args.word, families)}")
    width = max(len(file.stem) for file in files)
    for _, family in groupby(sorted(files, key=_natural_order), key=lambda file: file.parent):
        for file in family:
            print(f"{file.stem:<{width}}  {_summary(file)}")
        print()
    print("Pass a name to any command as -c NAME. `ppdet-lite config -c NAME` shows all it sets.")


def _summary(file: Path) -> str:
    """Each of our configs begins with a comment that says what it is."""
    return file.read_text("utf-8").partition("\n")[0].lstrip("# ").rstrip(":.")


def _mentions(file: Path, word: str) -> bool:
    return word.lower() in f"{file.stem} {_summary(file)}".lower()


def _natural_order(file: Path) -> tuple[str, str]:
    """So that r34 comes before r101."""
    return file.parent.name, re.sub(r"\d+", lambda number: number[0].zfill(4), file.stem)
