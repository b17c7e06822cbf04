"""`ppdet-lite convert`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from ppdet_lite.cli import flags
from ppdet_lite.cli.options import data_from
from ppdet_lite.errors import counted


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_data(parser, required=True)
    add = parser.add_argument
    add("--to", **flags.WRITTEN_FORMAT, required=True, help="the format to write: %(choices)s")
    add("--output_dir", required=True, metavar="DIR", help="a new or empty folder")
    add(
        "--complete_labels",
        action="store_true",
        help="of several --data, each has no objects of the classes that only the others label",
    )


def run(args: Namespace) -> None:
    from ppdet_lite.jobs.conversion import convert

    data = data_from(args) or ()
    result = convert(data, None, args.to, args.output_dir, complete_labels=args.complete_labels)
    objects = sum(len(one.annotations) for split in result.splits.values() for one in split)
    sizes = ", ".join(f"{len(images)} {split}" for split, images in result.splits.items())
    splits = "" if "all" in result.splits else f" ({sizes})"
    print(
        f"Saved {counted(len(result.images), 'image')}{splits} with {counted(objects, 'object')} "
        f"of {counted(len(result.writer.classes), 'class')}: {args.output_dir}"
    )
