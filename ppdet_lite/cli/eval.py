"""`ppdet-lite eval`"""

from __future__ import annotations

import argparse

from ppdet_lite.cli.data_flags import add_data_arguments
from ppdet_lite.cli.options import add_config_arguments, config_from, refuse
from ppdet_lite.cli.slicing_flags import add_slicing_arguments, slicing_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add_data_arguments(parser)
    add = parser.add_argument
    add("--output_eval", metavar="DIR", help="the folder for bbox.json (default: this one)")
    add("--classwise", action="store_const", const=True, help="print each class's AP")
    add("--save_prediction_only", action="store_const", const=True, help="only write bbox.json")
    add("--amp", action="store_const", const=True, help="mixed precision, on a GPU")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--model_dir", metavar="DIR", help="score this exported model in place of weights")
    instead("--json_eval", action="store_true", help="score the bbox.json in --output_eval")
    add_slicing_arguments(parser)
    refuse(parser, "--slim_config", "--bias")


def run(args: argparse.Namespace) -> None:
    keys = ("output_eval", "classwise", "save_prediction_only", "amp")
    config = config_from(args, **{key: getattr(args, key) for key in keys})
    from ppdet_lite import jobs

    jobs.evaluate(
        *(config, args.data, args.data_format),
        split=args.split,
        model_dir=args.model_dir,
        from_json=args.json_eval,
        slicing=slicing_from(args),
    )
