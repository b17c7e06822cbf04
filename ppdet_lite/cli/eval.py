"""`ppdet-lite eval`"""

from __future__ import annotations

from argparse import SUPPRESS, ArgumentParser, Namespace
from functools import partial

from ppdet_lite.cli import flags, options
from ppdet_lite.cli.flags import SWITCH
from ppdet_lite.cli.gpus import parse_ids, run_on_gpus
from ppdet_lite.config import Config
from ppdet_lite.errors import UserError


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    flags.add_data(parser, split=True)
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
    add("--json_eval", action="store_true", help="score bbox.json and mask.json in --output_dir")
    flags.add_shared(parser, "gpus", "run_mode", "detector", "slim_config")
    flags.add_slicing(parser)
    flags.add_unsupported(parser, "--bias")


def run(args: Namespace) -> int:
    config, given = options.config_from(args), vars(args).get
    for flag in filter(given, ("model_dir", "gpus", "slice_infer")):
        if args.json_eval:
            raise UserError(f"--{flag} has no effect on saved results. Leave it out.")
    for flag in filter(given, ("model_dir", "detector", "slice_infer")):
        if args.gpus and len(parse_ids(args.gpus)) > 1:
            raise UserError(f"--{flag} runs on one GPU. Give --gpus one id.")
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
