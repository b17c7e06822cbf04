"""The `ppdet-lite` command. Each command is a module with `add_arguments` and `run`."""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from typing import Any, NoReturn

from ppdet_lite import __version__
from ppdet_lite.cli.process import exit_on_signals, guard_stream
from ppdet_lite.config.registry import import_user_module
from ppdet_lite.errors import UserError, naming_extras
from ppdet_lite.logs import package_log
from ppdet_lite.redaction import redacted

COMMANDS = {
    "train": "train a detector",
    "eval": "evaluate weights or an exported model on labelled images",
    "infer": "run a model's weights on images, a video or a camera",
    "export": "export a model for deployment",
    "predict": "run an exported model on images, a video or a camera",
    "track": "track and count objects in a video, and score the tracks",
    "serve": "answer HTTP requests with a model's detections",
    "serve-data": "decode and augment training images for runs on other machines",
    "quantize": "quantize an ONNX export to INT8, and report its AP and speed",
    "check-data": "check a data set, print its statistics and draw samples",
    "fix-labels": "write a copy of a data set with the corrections that you have accepted",
    "convert": "write a data set again, in another label format",
    "compare": "compare the scores, curves and configs of runs",
    "models": "list the bundled configs",
    "config": "print the merged config, with the origin of each value",
    "benchmark": "measure speed and memory, optionally against PaddleDetection",
    "doctor": "report versions, devices and fast paths, or check a GPU",
    "demo": "train, evaluate, export and run a detector on synthetic shapes",
}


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


@naming_extras()
def _run(arguments: list[str]) -> int:
    parser = _Parser("ppdet-lite", description="Object detection on PaddlePaddle.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        sentence = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(name, help=summary, description=sentence)
        if arguments[:1] == [name]:
            module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
            command.register("action", None, _StoreOnce)
            module.add_arguments(command)
    args = parser.parse_args(arguments, argparse.Namespace(words=arguments))
    with package_log(command=True):
        for name in getattr(args, "imports", ()):
            import_user_module(name)
        return module.run(args) or 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(redacted(message))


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
