"""`ppdet-lite infer`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from ppdet_lite.cli import options, prediction


def add_arguments(parser: ArgumentParser) -> None:
    options.add_config_arguments(parser)
    prediction.add_arguments(parser)
    options.add_unsupported_flags(
        parser, "--slim_config --use_vdl --vdl_log_dir --do_eval --rtn_im_file"
    )


def run(args: Namespace) -> None:
    prediction.run(args, options.config_from(args))
