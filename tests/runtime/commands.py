"""Helpers that run `predict` and read its output files."""

import json
import os
import subprocess
import sys
from pathlib import Path

import ppdet_lite


def records(name="output/bbox.json"):
    return json.loads(Path(name).read_text())


def visible_files(folder="output"):
    return sorted(path.name for path in Path(folder).glob("[!.]*"))


def start(*arguments, prelude="", **options):
    """Start a command in a subprocess, which first runs the Python code in `prelude`."""
    program = (
        "import signal, sys\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "signal.signal(signal.SIGHUP, signal.SIG_DFL)\n"
        f"{prelude}\n"
        "from ppdet_lite.cli import main\n"
        "sys.exit(main())"
    )
    root = Path(ppdet_lite.__file__).parents[1]
    environment = os.environ | {"PYTHONPATH": str(root), "PYTHONUNBUFFERED": ""}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, **options)
