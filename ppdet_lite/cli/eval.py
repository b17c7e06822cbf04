"""`ppdet-lite eval`"""

from __future__ import annotations

from argparse import SUPPRESS, ArgumentParser, Namespace
from functools import partial

from ppdet_lite.cli import options
from ppdet_lite.cli.gpus import add_gpus_argument, parse_ids, run_on_gpus
from ppdet_lite.cli.options import SWITCH
from ppdet_lite.config import Config
from ppdet_lite.config.settings import RUN_MODES
from ppdet_lite.errors import UserError


def add_arguments(parser: ArgumentParser) -> None:
    options.add_config_arguments(parser)
    options.add_short_flags(parser, "batch", "imgsz", "device", "weights", "name")
    options.add_evaluation_data_arguments(parser, several=True)
    add_gpus_argument(parser)
    add = parser.add_argument
    add("--output_eval", metavar="DIR", help="the folder for bbox.json (default: the current one)")
    add("--classwise", **SWITCH, help="print each class's AP")
    # In PaddleDetection, these are short for --classwise.
    add("--cl", "--cla", "--clas", "--class", dest="classwise", **SWITCH, help=SUPPRESS)
    add("--save_prediction_only", **SWITCH, help="only write bbox.json")
    add("--amp", **SWITCH, help="use mixed precision on a GPU")
    add("--run_mode", choices=RUN_MODES, help="how an export runs, as in predict")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--model_dir", metavar="DIR", help="evaluate this exported model instead of weights")
    add("--json_eval", action="store_true", help="evaluate the bbox.json in --output_eval")
    options.add_detector_argument(parser)
    options.add_slicing_arguments(parser)
    parser.add_argument("--slim_config", metavar="FILE", help="accepted, if it is for distillation")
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
