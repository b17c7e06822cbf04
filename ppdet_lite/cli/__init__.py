"""The `ppdet-lite` command. Each command is a module with `add_arguments` and `run`."""

from __future__ import annotations

import argparse
import importlib
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from types import ModuleType
from typing import Any, NoReturn

from ppdet_lite import __version__
from ppdet_lite.cli.process import exit_on_signals, guard_stream
from ppdet_lite.config.registry import import_user_module
from ppdet_lite.errors import UserError, did_you_mean, naming_extras
from ppdet_lite.logs import package_log
from ppdet_lite.redaction import redacted

COMMANDS_BY_JOB = {
    "Start": {
        "demo": "train, evaluate, export and run a detector on drawn shapes",
        "doctor": "report versions, devices and fast paths, or check a GPU",
        "models": "list the bundled configs",
    },
    "Prepare data": {
        "check-data": "count and check a data set, draw samples, and find label errors",
        "fix-labels": "write a copy of a data set with the corrections that you accepted",
        "convert": "write a data set again, in another label format",
    },
    "Train": {
        "train": "train a model, or resume a run",
        "config": "print the merged config, with the origin of each value",
        "serve-data": "decode and augment training images for runs on other machines",
    },
    "Measure": {
        "eval": "score weights, an export or a bbox.json on labelled images",
        "compare": "compare the scores, curves and configs of runs",
        "benchmark": "measure speed and memory, optionally against PaddleDetection",
    },
    "Export": {
        "export": "write a model for deployment, in Paddle's format or ONNX",
        "quantize": "convert an ONNX export to INT8, and report its AP and speed",
    },
    "Run a model": {
        "infer": "run weights or an export on images, a video or a camera",
        "predict": "run an export, with the flags of PaddleDetection's deploy script",
        "track": "track and count objects in a video, and score the tracks",
        "serve": "answer HTTP requests with a model's detections",
    },
}
COMMANDS = {name: summary for job in COMMANDS_BY_JOB.values() for name, summary in job.items()}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. The work continues if printing fails."""
    with guard_stream(sys.stderr, redirect_stderr):
        try:
            with exit_on_signals(), guard_stream(sys.stdout, redirect_stdout) as errors:
                status = _run(list(sys.argv[1:] if argv is None else argv))
            if errors:
                raise UserError(
                    f"The standard output cannot be written: {errors[-1].strerror}. "
                    "Send it elsewhere."
                )
            return status
        except UserError as error:
            print(f"Error: {error}", file=sys.stderr)
            return 2
        except KeyboardInterrupt:
            return 130


def command_module(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name.replace('-', '_')}")


def _overview() -> str:
    lines = ["Object detection on PaddlePaddle."]
    for job, commands in COMMANDS_BY_JOB.items():
        lines += [f"\n{job}:", *(f"  {name:<12}{summary}" for name, summary in commands.items())]
    return "\n".join([*lines, "\n`ppdet-lite COMMAND --help` lists a command's flags."])


@naming_extras()
def _run(arguments: list[str]) -> int:
    args = _parse(arguments)
    with package_log(command=True):
        for name in getattr(args, "imports", ()):
            import_user_module(name)
        return command_module(args.command).run(args) or 0


def _parse(words: list[str]) -> argparse.Namespace:
    """Only the named command's module is imported."""
    name, *flags = words or ["--help"]
    if name not in COMMANDS:
        parser = _Parser(
            "ppdet-lite",
            usage="%(prog)s COMMAND [flags]",
            description=_overview(),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        parser.add_argument("--version", action="version", version=__version__)
        parser.parse_known_args([name])
        parser.error(f"There is no command '{name}'.{did_you_mean(name, COMMANDS)}")
    summary = COMMANDS[name]
    parser = _Parser(f"ppdet-lite {name}", description=f"{summary[0].upper()}{summary[1:]}.")
    parser.register("action", None, _StoreOnce)
    command_module(name).add_arguments(parser)
    args, unknown = parser.parse_known_args(flags, argparse.Namespace(command=name, words=words))
    if unknown and unknown[0].startswith("-"):
        flag, known = unknown[0].partition("=")[0], re.findall(r"--[\w-]+", parser.format_help())
        parser.error(f"{name} has no flag {flag}.{did_you_mean(flag, known)}")
    if unknown:
        parser.error(f"'{unknown[0]}' follows no flag that takes it")
    return args


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """One line, without argparse's list of all flags."""
        sentence = redacted(message) + "." * (message[-1] not in ".?")
        self.exit(2, f"Error: {sentence} See `{self.prog} --help`.\n")


class _StoreOnce(argparse.Action):
    """Store a flag's value. Refuse a different second value, which argparse would accept."""

    _is_given = False

    def __call__(
        self, parser: object, args: argparse.Namespace, value: Any, flag: str | None = None
    ) -> None:
        if self._is_given and value != (first := getattr(args, self.dest)):
            raise UserError(
                f"{flag} takes one value, but got '{first}' and '{value}'. Give it once."
            )
        self._is_given = True
        setattr(args, self.dest, value)
