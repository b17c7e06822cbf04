"""`ppdet-lite check-data`"""

from __future__ import annotations

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from ppdet_lite.cli import flags, label_errors
from ppdet_lite.cli.options import data_from
from ppdet_lite.errors import counted
from ppdet_lite.tables import format_table

if TYPE_CHECKING:
    from ppdet_lite.datasets.survey import Survey

_MAX_CLASSES = 100


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_data(parser, required=True)
    add = parser.add_argument
    add("--json", action="store_true", help="print JSON, with every case of every finding")
    flags.add_output_dir(parser, "for pictures and pages")
    flags.add_shared(parser, "split", help="where a model looks for label errors (default: all)")
    flags.add_model(parser)
    flags.add_slicing(parser)


def run(args: Namespace) -> int:
    """Return 1 if labelled images are missing or damaged, or their labels do not fit."""
    from ppdet_lite.datasets.findings import MalformedFilesError
    from ppdet_lite.jobs.data_check import check_data

    config, sources = label_errors.model_config(args), data_from(args)
    assert sources
    try:
        result, sheet, error = check_data(sources, args.output_dir)
    except MalformedFilesError as refusal:
        if args.json:
            print(json.dumps({"malformed": refusal.errors}, indent=1))
        raise
    if error:
        print(f"Warning: the sample pictures are not drawn. {error}", file=sys.stderr)
    statistics = result.statistics | {"sheet": sheet and str(sheet)}
    if not args.json:
        print(*_report_lines(result), f"\nSample pictures: {sheet or 'not drawn'}", sep="\n")
    if config is not None:
        statistics |= (found := label_errors.find(args, config, sources))
        statistics["notes"] = [*result.statistics["notes"], *found["notes"]]
        if not args.json:
            print(*label_errors.report_lines(found), sep="\n")
    if args.json:
        print(json.dumps(statistics, indent=1))
    return int(result.has_errors)


def _report_lines(result: Survey) -> Iterator[str]:
    stats = result.statistics
    nouns = {"images": "image", "boxes": "box", "classes": "class"}
    totals = [counted(stats[key], noun) for key, noun in nouns.items() if key in stats]
    yield f"{stats['path']} ({stats['format']}): {', '.join(totals)}"
    if stats["columns"]:
        yield f"The objects also have {' and '.join(stats['columns'])}."
    splits = stats["splits"]
    unit, keys = ("boxes", ["images", "background"]) if "boxes" in stats else ("images", ["images"])
    images = [(key, [split[key] for split in splits.values()]) for key in keys]
    yield _count_table("", splits, images)
    if sources := stats.get("sources"):
        rows = [
            (name, [source["splits"].get(split, {}).get("images", 0) for split in splits])
            for name, source in sources.items()
        ]
        yield _count_table("Images", splits, rows)
    rows = [(name, list(counts.values())) for name, counts in stats[f"{unit}_by_class"].items()]
    rows.sort(key=lambda row: -sum(row[1]))
    yield _count_table(unit.capitalize(), splits, rows[:_MAX_CLASSES])
    if len(rows) > _MAX_CLASSES:
        yield f"and {len(rows) - _MAX_CLASSES} rarer classes"
    yield ""
    if "box_sizes" in stats:
        yield (
            "Box sizes: {small} small, {medium} medium, {large} large. Sides from {least:g} to "
            "{greatest:g} pixels, median {median:g}.".format(**stats["box_sizes"])
        )
    sizes = list(stats["image_sizes"].items())[:3]
    yield "Most common image sizes: " + ", ".join(f"{size} ({count})" for size, count in sizes)
    yield "\nFindings (--json lists every case):" if stats["findings"] else "\nNo faults found."
    yield from (f"- {sentence}" for sentence in result.findings.sentences())
    if stats["notes"]:
        yield "\nNotes:"
        yield from (f"- {note}" for note in stats["notes"])
    if stats["refusal"]:
        yield f"\nTraining or evaluation would stop: {stats['refusal']}"


def _count_table(title: str, splits: Iterable[str], rows: list[tuple[str, list[int]]]) -> str:
    with_totals = [(name, *counts, sum(counts)) for name, counts in rows]
    return "\n" + format_table([(title, *splits, "all"), *with_totals])
