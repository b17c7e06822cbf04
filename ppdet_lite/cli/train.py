"""`ppdet-lite train`"""

from __future__ import annotations

import logging
import shlex
import subprocess
import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from contextlib import suppress
from functools import partial

import psutil

from ppdet_lite.autoconfig.flags import FLAGS
from ppdet_lite.cli import flags, options
from ppdet_lite.cli.flags import BOOLEAN, SWITCH
from ppdet_lite.cli.gpus import run_on_gpus
from ppdet_lite.cli.launcher import is_our_rank
from ppdet_lite.config import Config
from ppdet_lite.redaction import redacted

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_config(parser, *FLAGS)
    flags.add_data(parser)
    flags.add_shared(parser, "gpus")
    add = parser.add_argument
    add("--eval", action="store_true", help="evaluate while training, and keep the best model")
    add("-r", "--resume", metavar="CHECKPOINT", help="a path or URL; auto is the run's newest")
    add("--r", "--re", dest="resume", help=SUPPRESS)  # in PaddleDetection, short for --resume
    add("--overwrite", action="store_true", help="replace an earlier run in the same folder")
    add("--seed", type=int, metavar="N", help="seed all that is random in training (default: 0)")
    add("--enable_ce", **BOOLEAN, help="make the seed 0")
    add("--amp", **SWITCH, help="use mixed precision, on a GPU or a processor with bfloat16")
    add("--fleet", **SWITCH, help="use Paddle's fleet API for distributed training")
    add("--to_static", **SWITCH, help="train the backbone and the neck as static graphs")
    add("--use_vdl", **BOOLEAN, help="write a VisualDL log")
    add("--vdl_log_dir", metavar="DIR", help="the folder for that log (default: the run's folder)")
    add("--save_prediction_only", **SWITCH, help="in evaluation, only write bbox.json")
    add("--profiler_options", metavar="TEXT", help='trace some steps: "batch_range=[10,20]"')
    add("--teacher", metavar="WEIGHTS", help="also learn from this detector of the same classes")
    flags.add_shared(parser, "slim_config")
    flags.add_unsupported(parser, "--use_wandb --save_proposals --proposals_path")


def run(args: Namespace) -> int:
    if args.enable_ce and args.seed is None:
        args.seed = 0
    return run_on_gpus(args, options.config_from(args), partial(_train, args))


def _train(args: Namespace, config: Config) -> int:
    from ppdet_lite.jobs.training import train
    from ppdet_lite.stopping import Interrupted

    launcher = None if is_our_rank() else _launcher_command()
    command = resume_command(launcher or sys.orig_argv)
    if launcher:  # after a signal, the launcher hides its ranks' output
        logger.info("SIGTERM or Ctrl-C stops this run with all work saved. To resume:\n%s", command)
    try:
        train(
            config,
            options.data_from(args),
            validate=args.eval,
            resume=args.resume,
            overwrite=args.overwrite,
        )
    except Interrupted as interruption:
        logger.warning("Stopped, with all work saved. To resume:\n%s", command)
        return interruption.status
    return 0


def resume_command(words: list[str]) -> str:
    """The same command line with `-r auto` instead of any `-r` or `--overwrite`."""
    kept, is_value = [], False
    for word in words:
        flag = word.partition("=")[0]
        if not is_value and flag not in ("-r", "--resume", "--overwrite"):
            kept.append(word)
        is_value = word in ("-r", "--resume")
    shown = list(map(redacted, kept))
    note = "\nReplace each URL that contains *** with the full URL." if shown != kept else ""
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return join([*shown, "-r", "auto"]) + note


def _launcher_command() -> list[str] | None:
    """The command line of Paddle's launcher, if it started this process."""
    with suppress(psutil.Error):
        parent = psutil.Process().parent()
        if parent and "paddle.distributed.launch" in parent.cmdline():
            return parent.cmdline()
    return None
