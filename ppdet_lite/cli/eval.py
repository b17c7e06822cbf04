"""`ppdet-lite eval`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from ppdet_lite.cli import options
from ppdet_lite.cli.options import SWITCH


def add_arguments(parser: ArgumentParser) -> None:
    options.add_config_arguments(parser)
    options.add_evaluation_data_arguments(parser)
    add = parser.add_argument
    add("--output_eval", metavar="DIR", help="the folder for bbox.json (default: the current one)")
    add("--classwise", **SWITCH, help="print each class's AP")
    add("--save_prediction_only", **SWITCH, help="only write bbox.json")
    add("--amp", **SWITCH, help="use mixed precision on a GPU")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--model_dir", metavar="DIR", help="evaluate this exported model instead of weights")
    add("--json_eval", action="store_true", help="evaluate the bbox.json in --output_eval")
    options.add_slicing_arguments(parser)
    options.add_unsupported_flags(parser, "--slim_config --bias")


def run(args: Namespace) -> None:
    from ppdet_lite.jobs.evaluation import evaluate

    evaluate(
        options.config_from(args),
        args.data,
        args.data_format,
        split=args.split,
        model_dir=args.model_dir,
        from_json=args.json_eval,
        slicing=options.slicing_from(args),
    )
