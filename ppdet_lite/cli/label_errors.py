"""The part of `check-data` that runs a model: its flags, and what it prints."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from ppdet_lite.cli import options
from ppdet_lite.config import Config
from ppdet_lite.errors import UserError
from ppdet_lite.tables import format_table

_NEED_A_MODEL = ("split", "batch", "imgsz", "device", "slice_infer")
_MAX_PRINTED = 10


def add_arguments(parser: ArgumentParser) -> None:
    options.add_config_arguments(parser)
    options.add_short_flags(parser, "weights", "name", "batch", "imgsz", "device")
    group = parser.add_argument_group("label errors (with --weights or an export)")
    options.add_shared(group, "model_dir")
    options.add_shared(group, "split", help="the images to check (default: all)")
    options.add_slicing_arguments(parser)


def model_config(args: Namespace) -> Config | None:
    """None if no model is named."""
    if args.model_dir and args.weights:
        raise UserError("--model_dir and --weights both name the model. Leave one out.")
    if args.weights or args.name or args.model_dir or args.config or args.opt:
        return options.config_from(args)
    for flag in filter(vars(args).get, _NEED_A_MODEL):
        raise UserError(f"--{flag} is for finding label errors with a model. Add --weights FILE.")
    return None


def find(args: Namespace, config: Config) -> dict[str, Any]:
    """The keys that `--json` gains, for all sources together."""
    from ppdet_lite.jobs.label_errors import find_label_errors

    sources, slicing = options.data_from(args), options.slicing_from(args)
    assert sources
    with redirect_stdout(sys.stderr):  # the model's log
        results = find_label_errors(
            config,
            sources,
            args.output_dir,
            split=args.split,
            model_dir=args.model_dir,
            slicing=slicing,
        )
    suspects = [suspect for one in results for suspect in one.suspects]
    seen = [one.trained_on for one in results if one.trained_on is not None]
    return {
        "checked": sum(one.checked for one in results),
        "trained_on": sum(seen) if seen else None,
        "suspects": sorted(suspects, key=lambda suspect: -suspect["score"]),
        "notes": list(dict.fromkeys(note for one in results for note in one.notes)),
        "pages": [str(one.page) for one in results],
    }


def report_lines(found: dict[str, Any]) -> Iterator[str]:
    suspects = found["suspects"]
    kinds = Counter(one["kind"].replace("_", " ") for one in suspects).most_common()
    counts = ", ".join(f"{count} {kind}" for kind, count in kinds)
    yield f"\nSuspected label errors in {found['checked']} images: {counts or 'none'}."
    if suspects:
        rows = map(_row, suspects[:_MAX_PRINTED])
        yield (
            "\n"
            + format_table([("Image", "Kind", "Class", "Box", "Score"), *rows], text_columns=4)
            + "\n"
        )
    yield from found["notes"]
    yield from (f"Accept or reject them: {page}" for page in found["pages"] if suspects)


def _row(suspect: dict[str, Any]) -> tuple[str, ...]:
    names = dict.fromkeys(filter(None, (suspect["class"], suspect["suggested_class"])))
    return (
        Path(suspect["image"]).name,
        suspect["kind"].replace("_", " "),
        " -> ".join(names),
        "[{:.0f}, {:.0f}, {:.0f}, {:.0f}]".format(*suspect["box"]),
        f"{suspect['score']:.2f}",
    )
