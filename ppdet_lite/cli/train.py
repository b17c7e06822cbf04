"""`ppdet-lite train`"""

from __future__ import annotations

import argparse
import logging
import shlex
import sys
from contextlib import suppress

from ppdet_lite.cli.data_flags import add_path_arguments
from ppdet_lite.cli.options import add_config_arguments, boolean, config_from, refuse
from ppdet_lite.redaction import redacted

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add_path_arguments(parser)
    add = parser.add_argument
    add("--eval", action="store_true", help="evaluate while training, and keep the best model")
    add("-r", "--resume", metavar="CHECKPOINT", help="its path or URL, or 'auto' for the newest")
    add("--overwrite", action="store_true", help="replace an earlier run in the same folder")
    add("--seed", type=int, help="of weights, order and augmentation (default: 0)")
    add("--enable_ce", type=boolean, nargs="?", const=True, help="the same as --seed 0")
    add("--amp", action="store_const", const=True, help="mixed precision, on a GPU")
    add("--fleet", action="store_const", const=True, help="wrap the ranks with fleet")
    add("--to_static", action="store_const", const=True, help="train through a static graph")
    add("--use_vdl", type=boolean, nargs="?", const=True, help="write a VisualDL log")
    add("--vdl_log_dir", help="where to (default: the run's folder)")
    add(
        "--save_prediction_only",
        action="store_const",
        const=True,
        help="evaluations only write bbox.json",
    )
    add("--profiler_options", help='profile some steps, such as "batch_range=[10, 20]"')
    refuse(parser, "--slim_config", "--use_wandb", "--save_proposals", "--proposals_path")


def run(args: argparse.Namespace) -> int:
    keys = ("amp", "fleet", "to_static", "use_vdl", "vdl_log_dir", "save_prediction_only")
    config = config_from(
        args,
        seed=0 if args.enable_ce and args.seed is None else args.seed,
        profiler_options=args.profiler_options,
        **{key: getattr(args, key) for key in keys},
    )
    from ppdet_lite import jobs
    from ppdet_lite.engine.stopping import Interrupted

    launcher = _launcher_command()
    command = resume_command(launcher or sys.orig_argv)
    if launcher:  # which shows nothing more of its ranks' output once it has had a signal
        logger.info("SIGTERM or Ctrl-C stops this run with all work saved. To go on:\n%s", command)
    try:
        jobs.train(
            *(config, args.data, args.data_format),
            validate=args.eval,
            resume=args.resume,
            overwrite=args.overwrite,
        )
    except Interrupted as interruption:
        logger.warning("Stopped, with all work saved. To go on:\n%s", command)
        return interruption.status
    return 0


def resume_command(words: list[str]) -> str:
    """The same command with `-r auto` in place of how it began."""
    kept, is_value = [], False
    for word in words:
        flag = word.partition("=")[0]
        if not is_value and flag not in ("-r", "--resume", "--overwrite"):
            kept.append(word)
        is_value = word in ("-r", "--resume")
    shown = list(map(redacted, kept))
    note = "\nPut the full URL in place of each that has ***." * (shown != kept)
    return shlex.join([*shown, "-r", "auto"]) + note


def _launcher_command() -> list[str] | None:
    """What the user typed, if Paddle's launcher started this process."""
    import psutil

    with suppress(psutil.Error):
        parent = psutil.Process().parent()
        if parent and "paddle.distributed.launch" in parent.cmdline():
            return parent.cmdline()
    return None
