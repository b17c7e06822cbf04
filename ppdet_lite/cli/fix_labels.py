"""`ppdet-lite fix-labels`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from ppdet_lite.cli import flags


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_data(parser, required=True, several=False)
    add = parser.add_argument
    add("--choices", required=True, metavar="FILE", help="the file that check-data's page saved")
    add("--output_dir", required=True, metavar="DIR", help="a new or empty folder")
    add("--to", **flags.WRITTEN_FORMAT, help="the format: %(choices)s (default: the data's)")


def run(args: Namespace) -> None:
    from ppdet_lite.jobs.conversion import fix_labels

    done = fix_labels(args.data, args.data_format, args.choices, args.output_dir, args.to)
    added, removed = sum(one.row is None for one in done), sum(one.name is None for one in done)
    print(
        f"Saved a corrected copy: {args.output_dir}\n"
        f"Objects: {added} added, {len(done) - added - removed} changed, {removed} removed."
    )
