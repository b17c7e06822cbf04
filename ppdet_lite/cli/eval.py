"""`ppdet-lite eval`"""

from __future__ import annotations

from argparse import SUPPRESS, ArgumentParser, Namespace
from functools import partial

from ppdet_lite.cli import options
from ppdet_lite.cli.gpus import add_gpus_argument, parse_ids, run_on_gpus
from ppdet_lite.cli.options import SWITCH
from ppdet_lite.config import Config
from ppdet_lite.errors import UserError


def add_arguments(parser: ArgumentParser) -> None:
    options.add_config_arguments(parser)
    options.add_short_flags(parser, "batch", "imgsz", "device", "weights", "name")
    options.add_data_arguments(parser, several=True, split=True)
    add_gpus_argument(parser)
    add = parser.add_argument
    add(
        "--output_dir",
        "--output_eval",
        dest="output_eval",
        metavar="DIR",
        help="for bbox.json and the report (default: the current folder)",
    )
    add("--classwise", **SWITCH, help="print each class's AP")
    # In PaddleDetection, these are short for --output_eval and --classwise.
    add("--out", "--output", dest="output_eval", help=SUPPRESS)
    add("--cl", "--cla", "--clas", "--class", dest="classwise", **SWITCH, help=SUPPRESS)
    add("--save_prediction_only", **SWITCH, help="only write bbox.json")
    add("--amp", **SWITCH, help="use mixed precision on a GPU")
    in_place_of_weights = parser.add_mutually_exclusive_group()
    options.add_shared(in_place_of_weights, "model_dir")
    in_place_of_weights.add_argument(
        "--json_eval", action="store_true", help="score the bbox.json and mask.json in --output_dir"
    )
    options.add_shared(parser, "run_mode")
    options.add_shared(parser, "detector")
    options.add_slicing_arguments(parser)
    options.add_shared(parser, "slim_config")
    options.add_unsupported_flags(parser, "--bias")


def run(args: Namespace) -> int:
    config = options.config_from(args)
    if args.gpus is not None and args.json_eval:
        raise UserError("--gpus has no effect on saved results. Leave it out.")
    if (
        args.gpus
        and (args.model_dir or args.slice_infer or args.detector)
        and len(parse_ids(args.gpus)) > 1
    ):
        flag = (
            "--model_dir" if args.model_dir else "--detector" if args.detector else "--slice_infer"
        )
        raise UserError(f"{flag} runs on one GPU. Give --gpus one id.")
    return run_on_gpus(args, config, partial(_evaluate, args), uses_paddle=not args.model_dir)


def _evaluate(args: Namespace, config: Config) -> int:
    from ppdet_lite.jobs.evaluation import evaluate

    evaluate(
        config,
        options.data_from(args),
        split=args.split,
        model_dir=args.model_dir,
        from_json=args.json_eval,
        slicing=options.slicing_from(args),
    )
    return 0
