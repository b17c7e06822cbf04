"""`ppdet-lite export`"""

from __future__ import annotations

from argparse import ArgumentParser, BooleanOptionalAction, Namespace

from ppdet_lite.cli.options import add_config_arguments, config_from, refuse


def add_arguments(parser: ArgumentParser) -> None:
    add_config_arguments(parser)
    add = parser.add_argument
    add(
        "--output_dir",
        default="output_inference",
        help="holds the export, in a folder named like the config (default: %(default)s)",
    )
    add(
        "--format",
        choices=("paddle", "onnx"),
        default="paddle",
        help="onnx is the faster on a CPU, and runs without Paddle (default: %(default)s)",
    )
    add("--nms", action=BooleanOptionalAction, help="NMS in the graph, or else in the runtime")
    add("--overwrite", action="store_true", help="replace an export of other weights")
    refuse(parser, "--slim_config", "--export_serving_model", "--for_fd")


def run(args: Namespace) -> None:
    config = config_from(args, **{"export.nms": args.nms})
    from ppdet_lite import jobs

    jobs.export(config, args.output_dir, format=args.format, overwrite=args.overwrite)
