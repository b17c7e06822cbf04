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
        help="the export goes to OUTPUT_DIR/<config name> (default: %(default)s)",
    )
    add(
        "--format",
        choices=("paddle", "onnx"),
        default="paddle",
        help="onnx is faster on a CPU, and runs without Paddle (default: %(default)s)",
    )
    add("--nms", action=BooleanOptionalAction, help="put NMS in the graph")
    add(
        "--for_fd",
        action="store_true",
        help="for PaddleX and FastDeploy: write inference.* straight into OUTPUT_DIR",
    )
    add("--overwrite", action="store_true", help="replace an export of other weights")
    parser.add_argument("--slim_config", metavar="FILE", help="accepted, if it is for distillation")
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
