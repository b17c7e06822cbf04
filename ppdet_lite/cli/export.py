"""`ppdet-lite export`"""

from __future__ import annotations

from argparse import ArgumentParser, BooleanOptionalAction, Namespace

from ppdet_lite.cli import flags, options


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_config(parser, "weights", "name", "imgsz", "device")
    flags.add_output_dir(parser, "the export is a sub-folder, named as the run", "output_inference")
    add = parser.add_argument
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
    flags.add_shared(parser, "slim_config")
    flags.add_unsupported(parser, "--export_serving_model")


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
