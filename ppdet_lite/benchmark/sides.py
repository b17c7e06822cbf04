"""Running one measurement in a process of its own, and reading its peak memory."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from ppdet_lite.benchmark.probe import MARK, Figures, Job
from ppdet_lite.errors import UserError

_TUNING = ("MKL_DEBUG_CPU_TYPE", "OMP_NUM_THREADS", "OPENCV_IPP")


@dataclass(frozen=True)
class Side:
    name: str
    command: tuple[str, ...]
    folder: Path | None = None
    variables: Mapping[str, str] = field(default_factory=dict)

    def measure(self, job: Job) -> Figures:
        untuned = {key: value for key, value in os.environ.items() if key not in _TUNING}
        counting = (
            {"PPDET_LITE_NO_KERNELS": "1"} if job["task"] == "operations" else {}
        )  # as on a GPU
        process = psutil.Popen(
            [*self.command, json.dumps(job)],
            cwd=self.folder,
            env=untuned | counting | dict(self.variables),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        latest: deque[str] = deque(maxlen=20)
        with process:
            try:
                for line in process.stdout:
                    if line.startswith(MARK):
                        return json.loads(line.removeprefix(MARK)) | _peak_memory(process)
                    latest.append(line)
            finally:
                with suppress(psutil.Error):
                    for member in (*process.children(recursive=True), process):
                        member.kill()
        raise UserError(f"{self.name} ended without figures:\n{''.join(latest)}")


OURS = Side("ours", (sys.executable, "-m", "ppdet_lite.benchmark.ours"))


def peer_sides(folder: Path, python: str, threads: int) -> list[Side]:
    """As shipped, and with what helps us and would help it too: the MKL switch and the threads."""
    if not (interpreter := shutil.which(python)):
        raise UserError(f"--peer_python: there is no program {python}. Check the path.")
    if not (folder / "ppdet").is_dir():
        raise UserError(
            f"{folder.absolute()} has no folder 'ppdet'. Name a PaddleDetection checkout."
        )
    command = (str(Path(interpreter).absolute()), str(Path(__file__).with_name("peer.py")))
    tuned = {"MKL_DEBUG_CPU_TYPE": "5", "OMP_NUM_THREADS": str(threads), "BENCHMARK_TUNED": "1"}
    return [Side("as shipped", command, folder), Side("tuned", command, folder, tuned)]


def _peak_memory(process: psutil.Process) -> Figures:
    """The main process at its peak, and what its workers do not share with it. Linux only."""
    status = Path(f"/proc/{process.pid}/status")
    if not status.exists() or not (peak := re.search(r"VmHWM:\s*(\d+)", status.read_text())):
        return {}
    workers = 0
    for worker in process.children(recursive=True):
        with suppress(psutil.Error):
            workers += worker.memory_full_info().uss
    return {"peak memory, MiB": int(peak[1]) / 2**10 + workers / 2**20}
