"""The `ppdet-lite` command. Each command is a module with `add_arguments` and `run`."""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Sequence

from ppdet_lite import __version__
from ppdet_lite.errors import UserError
from ppdet_lite.logs import log_to_console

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
    parser = argparse.ArgumentParser("ppdet-lite", description="Object detection on PaddlePaddle.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary.capitalize() + ".")
        if arguments[:1] == [name]:
            module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
            module.add_arguments(command)
    args = parser.parse_args(arguments)
    log_to_console(alone=True)
    try:
        return module.run(args) or 0
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
