"""`ppdet-lite infer`"""

from __future__ import annotations

import argparse

from ppdet_lite.cli.options import add_config_arguments, config_from, refuse
from ppdet_lite.cli.prediction import add_prediction_arguments, checked_source, run_prediction
from ppdet_lite.cli.slicing_flags import add_slicing_arguments, slicing_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add_prediction_arguments(parser)
    add_slicing_arguments(parser)
    refuse(parser, "--slim_config", "--use_vdl", "--vdl_log_dir", "--do_eval", "--rtn_im_file")


def run(args: argparse.Namespace) -> None:
    config, slicing, source = config_from(args), slicing_from(args), checked_source(args)
    from ppdet_lite import jobs

    run_prediction(jobs.predictor(config, slicing=slicing), source, args)
