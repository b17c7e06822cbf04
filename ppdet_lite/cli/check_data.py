"""`ppdet-lite check-data`"""

from __future__ import annotations

import json
import logging
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ppdet_lite.cli.data_flags import add_path_arguments

if TYPE_CHECKING:
    from ppdet_lite.datasets.survey import Survey

_MOST_CLASSES = 100


def add_arguments(parser: ArgumentParser) -> None:
    add_path_arguments(parser, required=True)
    add = parser.add_argument
    add("--json", action="store_true", help="print JSON, with every case of every finding")
    add("--output_dir", default="output", help="where the sheet goes (default: %(default)s)")


def run(args: Namespace) -> int:
    """The status is 1 if labelled images are missing or damaged, or their labels do not fit."""
    from ppdet_lite.datasets.survey import survey
    from ppdet_lite.outputs import OutputError

    logging.disable(logging.WARNING)  # the readers' warnings are this command's output
    try:
        result = survey(args.data, args.data_format)
        sheet = _write_sheet(result, Path(args.output_dir).expanduser().resolve())
    except OutputError as error:
        sheet = None
        print(f"Warning: the sample pictures are not drawn. {error}", file=sys.stderr)
    finally:
        logging.disable(logging.NOTSET)
    if args.json:
        print(json.dumps(result.figures | {"sheet": sheet and str(sheet)}, indent=1))
    else:
        text, encoding = "\n".join(_lines(result, sheet)), sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding))
    return int(result.needs_mending)


def _write_sheet(result: Survey, folder: Path) -> Path:
    from ppdet_lite.outputs import OutputError, OutputFiles
    from ppdet_lite.runtime.sheet import sample_sheet
    from ppdet_lite.tasks.drawing import encode_image

    root, files = Path(result.figures["path"]), OutputFiles()
    if folder.is_relative_to(root):
        raise OutputError(f"{folder} lies inside the data's folder. Choose another --output_dir.")
    path = folder / f"{root.name}_samples.jpg"
    files.check([path])
    files.write(path, encode_image(path, sample_sheet(result.splits)))
    return path


def _lines(result: Survey, sheet: Path | None) -> Iterable[str]:
    figures = result.figures
    yield "{path} ({format}): {images} images, {boxes} boxes, {classes} classes".format(**figures)
    splits = figures["splits"]
    rows = {key: [split[key] for split in splits.values()] for key in ("images", "background")}
    yield from _table("", splits, rows)
    counts = {name: list(one.values()) for name, one in figures["boxes_by_class"].items()}
    commonest = sorted(counts, key=lambda name: -sum(counts[name]))
    yield from _table("Boxes", splits, {name: counts[name] for name in commonest[:_MOST_CLASSES]})
    if len(counts) > _MOST_CLASSES:
        yield f"and {len(counts) - _MOST_CLASSES} rarer classes"
    yield (
        "\nBox sizes: {small} small, {medium} medium, {large} large. Sides from {least:g} to "
        "{greatest:g} pixels, median {median:g}.".format(**figures["box_sizes"])
    )
    sizes = list(figures["image_sizes"].items())[:3]
    yield "Commonest image sizes: " + ", ".join(f"{size} ({count})" for size, count in sizes)
    yield "\nFindings (--json lists every case):" if figures["findings"] else "\nNo faults found."
    yield from (f"- {sentence}" for sentence in result.findings.sentences())
    if figures["notes"]:
        yield "\nNotes:"
        yield from (f"- {note}" for note in figures["notes"])
    if figures["refusal"]:
        yield f"\nTraining or evaluation would stop: {figures['refusal']}"
    yield f"\nSample pictures: {sheet or 'not drawn'}"


def _table(title: str, columns: Iterable[str], rows: dict[str, list[Any]]) -> Iterable[str]:
    from rich.cells import set_cell_size

    yield ""
    totalled: list[tuple[str, list[Any]]] = [
        (name, [*values, sum(values)]) for name, values in rows.items()
    ]
    totalled.insert(0, (title, [*columns, "all"]))
    for name, values in totalled:
        yield set_cell_size(name, 30) + "".join(f"{value:>9}" for value in values)
