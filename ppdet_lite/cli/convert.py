"""`ppdet-lite convert`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from ppdet_lite.cli.options import WRITTEN_FORMATS, add_data_arguments, data_from, format_choice


def add_arguments(parser: ArgumentParser) -> None:
    add_data_arguments(parser, required=True, several=True)
    add = parser.add_argument
    add(
        "--to",
        **format_choice(WRITTEN_FORMATS),
        required=True,
        help="the format to write: %(choices)s",
    )
    add("--output_dir", required=True, metavar="DIR", help="a new or empty folder")


def run(args: Namespace) -> None:
    from ppdet_lite.jobs.conversion import convert

    result = convert(data_from(args) or (), None, args.to, args.output_dir)
    objects = sum(len(one.annotations) for split in result.splits.values() for one in split)
    sizes = ", ".join(f"{len(images)} {split}" for split, images in result.splits.items())
    print(
        f"Saved {len(result.images)} images{'' if 'all' in result.splits else f' ({sizes})'} with "
        f"{objects} objects of {len(result.writer.classes)} classes: {args.output_dir}"
    )
