"""`ppdet-lite compare`"""

from __future__ import annotations

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Any

from ppdet_lite.cli import flags, options
from ppdet_lite.tables import format_table

_MAX_KEYS = 10  # of each run
_MAX_VALUE_LENGTH = 32


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "runs",
        nargs="+",
        metavar="RUN",
        help="a run's or an evaluation's folder; the first with a report is the baseline",
    )
    add("--json", action="store_true", help="print JSON in place of the table")
    flags.add_output_dir(parser, "for the page")
    flags.add_data(parser, split=True)
    flags.add_shared(parser, "import")


def run(args: Namespace) -> None:
    from ppdet_lite.jobs.comparison import compare

    with redirect_stdout(sys.stderr):  # the log of the evaluations
        comparison = compare(args.runs, args.output_dir, options.data_from(args), args.split)
    print(json.dumps(comparison, indent=1) if args.json else "\n\n".join(_paragraphs(comparison)))


def _paragraphs(comparison: dict[str, Any]) -> Iterator[str]:
    from ppdet_lite.metrics.report.comparison import shown_metrics
    from ppdet_lite.metrics.report.rendering import format_metric

    metrics = shown_metrics(runs := comparison["runs"])
    rows = [["Run", *metrics.values(), "Epochs", "Images", "AP difference (95% interval)", ""]]
    for one in runs:
        scores = (format_metric(one["metrics"].get(key)) for key in metrics)
        counts = (format_metric(one[key], 0) for key in ("epochs", "images"))
        ap = one["difference"] and one["difference"]["bbox_ap"]
        interval = "{value:+.3f} ({low:+.3f} to {high:+.3f})".format(**ap) if ap else ""
        rows.append([one["name"], *scores, *counts, interval, one["verdict"]])
    yield format_table(rows)
    if changes := [row for index in range(1, len(runs)) for row in _changes(comparison, index)]:
        yield format_table(
            [["Run", "Key", "Value", f"In {runs[0]['name']}"], *changes], text_columns=4
        )
    if comparison["notes"]:
        yield "\n".join(comparison["notes"])
    yield f"Page: {comparison['page']}"


def _changes(comparison: dict[str, Any], index: int) -> Iterator[list[str]]:
    """The keys in which a run differs from the first."""
    from ppdet_lite.metrics.report.comparison import value_text

    name, keys = comparison["runs"][index]["name"], comparison["keys"]
    changed = [key for key, values in keys.items() if values[index] != values[0]]
    for key in changed[:_MAX_KEYS]:
        yield [name, key, *(_cut(value_text(keys[key][n])) for n in (index, 0))]
    if len(changed) > _MAX_KEYS:
        yield [name, f"and {len(changed) - _MAX_KEYS} more"]


def _cut(text: str) -> str:
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[: _MAX_VALUE_LENGTH - 3]}..."
