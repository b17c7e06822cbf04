"""The part of `check-data` that runs a model to find label errors."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ppdet_lite.cli import options
from ppdet_lite.config import Config
from ppdet_lite.errors import UserError
from ppdet_lite.tables import format_table

if TYPE_CHECKING:
    from ppdet_lite.datasets.sources import DataSources

_NEED_A_MODEL = ("split", "batch", "imgsz", "device", "cpu_threads", "slice_infer", "opt")
_MAX_PRINTED = 10


def model_config(args: Namespace) -> Config | None:
    """None if no model is named."""
    if options.names_model(args):
        return options.config_from(args)
    for flag in filter(vars(args).get, _NEED_A_MODEL):
        raise UserError(f"--{flag} is for finding label errors with a model. Add --weights FILE.")
    return None


def find(args: Namespace, config: Config, sources: DataSources) -> dict[str, Any]:
    """The keys that `--json` gains, for all sources together."""
    from ppdet_lite.jobs.label_errors import find_label_errors

    with redirect_stdout(sys.stderr):  # the model's log
        results = find_label_errors(
            config,
            sources,
            args.output_dir,
            split=args.split,
            model_dir=args.model_dir,
            slicing=options.slicing_from(args),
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
        rows = [("Image", "Kind", "Class", "Box", "Score"), *map(_row, suspects[:_MAX_PRINTED])]
        yield f"\n{format_table(rows, text_columns=4)}\n"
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
