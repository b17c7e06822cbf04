"""The `ppdet-lite` command. Each command is a module with `add_arguments` and `run`."""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from ppdet_lite import __version__
from ppdet_lite.cli.process import guarded_stderr, guarded_stdout, signals_as_exit
from ppdet_lite.errors import UserError
from ppdet_lite.logs import package_log
from ppdet_lite.redaction import redacted

COMMANDS = {
    "train": "train a detector",
    "eval": "score weights, or an exported model, on labelled images",
    "infer": "draw what a model's weights find in images",
    "export": "write a model for deployment",
    "predict": "run an exported model on images, a video or a camera",
    "quantize": "turn an ONNX export into INT8, and report its AP and speed",
    "check-data": "count and check a data set, and draw samples of it",
    "models": "list the bundled configs",
    "config": "print the merged config, with where each value came from",
    "benchmark": "measure speed and memory, alone or beside PaddleDetection",
    "doctor": "report versions, devices, cores and which fast paths are on",
    "demo": "train, evaluate, export and run a detector of drawn shapes",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    with guarded_stderr():
        try:
            with signals_as_exit(), guarded_stdout():
                return _run(arguments)
        except UserError as error:
            print(f"Error: {error}", file=sys.stderr)
            return 2
        except KeyboardInterrupt:
            return 130


def _run(arguments: list[str]) -> int:
    parser = _Parser("ppdet-lite", description="Object detection on PaddlePaddle.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary.capitalize() + ".")
        if arguments[:1] == [name]:
            module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
            command.register("action", None, _StoreOnce)
            module.add_arguments(command)
    args = parser.parse_args(arguments)
    with package_log(command=True):
        return module.run(args) or 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(redacted(message))


class _StoreOnce(argparse.Action):
    """Stores a flag's value, and refuses a second one where argparse would drop the first."""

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
