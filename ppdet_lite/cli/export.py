"""`ppdet-lite export`"""

from __future__ import annotations

from argparse import ArgumentParser, BooleanOptionalAction, Namespace

from ppdet_lite.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_config_arguments(parser)
    options.add_short_flags(parser, "imgsz", "device", "weights", "name")
    add = parser.add_argument
    add(
        "--output_dir",
        default="output_inference",
        metavar="DIR",
        help="the export goes to a sub-folder with the run's name (default: %(default)s)",
    )
    add(
        "--format",
        choices=("paddle", "onnx"),
        default="paddle",
        help="onnx is faster on a CPU, and runs without Paddle (default: %(default)s)",
    )
    add(
        "--nms",
        action=BooleanOptionalAction,
        help="put NMS in the graph, which is the default, or leave it to the runtime",
    )
    add(
        "--for_fd",
        action="store_true",
        help="for PaddleX and FastDeploy: name the files inference.*, and make no sub-folder",
    )
    add("--overwrite", action="store_true", help="replace another run's export, or an edited one")
    options.add_shared(parser, "slim_config")
    options.add_unsupported_flags(parser, "--export_serving_model")


def run(args: Namespace) -> None:
    from ppdet_lite.jobs.models import export

    export(
        options.config_from(args),
        args.output_dir,
        overwrite=args.overwrite,
        format=args.format,
        for_fd=args.for_fd,
        **({} if args.nms is None else {"nms": args.nms}),
    )
