"""Run each side of a benchmark in its own process, and collect timings and peak memory."""

from __future__ import annotations

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from ppdet_lite.benchmark.probe import RESULT_PREFIX, Job, Measurements
from ppdet_lite.errors import UserError

_TUNING_VARIABLES = ("MKL_DEBUG_CPU_TYPE", "OMP_NUM_THREADS", "OPENCV_IPP")


@dataclass(frozen=True)
class Side:
    name: str
    command: tuple[str, ...]
    folder: Path | None = None
    variables: Mapping[str, str] = field(default_factory=dict)

    def measure(self, job: Job) -> Measurements:
        environment = {k: v for k, v in os.environ.items() if k not in _TUNING_VARIABLES}
        if job["task"] == "operations":  # count what a GPU would run
            environment["PPDET_LITE_NO_KERNELS"] = "1"
        process = psutil.Popen(
            [*self.command, json.dumps(job)],
            cwd=self.folder,
            env=environment | dict(self.variables),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        last_lines: deque[str] = deque(maxlen=20)
        with process:
            try:
                for line in process.stdout:
                    if line.startswith(RESULT_PREFIX):
                        return json.loads(line.removeprefix(RESULT_PREFIX)) | _peak_memory(process)
                    last_lines.append(line)
            finally:
                with suppress(psutil.Error):
                    for member in (*process.children(recursive=True), process):
                        member.kill()
        raise UserError(f"{self.name} ended without a result:\n{''.join(last_lines)}")


def compare(job: Job, rounds: int, peer: Path | None, python: str) -> dict[str, dict[str, float]]:
    """Run the sides in turn. Return the median of each measurement for each side, ours first."""
    sides = [Side("ours", (sys.executable, "-m", "ppdet_lite.benchmark.ours"))]
    if peer:
        as_shipped, tuned = _peer_sides(peer, python, job.get("threads", 1))
        sides += [as_shipped, tuned] if job["task"] in ("step", "inference") else [as_shipped]
    values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for side in sides * rounds:
        for name, value in side.measure(job).items():
            values[name][side.name].append(value)
    return {
        name: {side: statistics.median(runs) for side, runs in by_side.items()}
        for name, by_side in values.items()
    }


def _peer_sides(folder: Path, python: str, threads: int) -> list[Side]:
    """PaddleDetection as shipped, and tuned with the MKL setting and the threads that we use."""
    if not (interpreter := shutil.which(python)):
        raise UserError(f"--peer_python: there is no program {python}. Check the path.")
    if not (folder / "ppdet").is_dir():
        raise UserError(
            f"{folder.absolute()} has no folder 'ppdet'. Name a PaddleDetection checkout."
        )
    command = (str(Path(interpreter).absolute()), str(Path(__file__).with_name("peer.py")))
    tuned = {"MKL_DEBUG_CPU_TYPE": "5", "OMP_NUM_THREADS": str(threads), "BENCHMARK_TUNED": "1"}
    return [Side("as shipped", command, folder), Side("tuned", command, folder, tuned)]


def _peak_memory(process: psutil.Process) -> Measurements:
    """The main process's peak RSS plus its workers' unshared memory. Linux only."""
    status = Path(f"/proc/{process.pid}/status")
    if not status.exists() or not (peak := re.search(r"VmHWM:\s*(\d+)", status.read_text())):
        return {}
    workers = 0
    for worker in process.children(recursive=True):
        with suppress(psutil.Error):
            workers += worker.memory_full_info().uss
    return {"peak memory, MiB": int(peak[1]) / 2**10 + workers / 2**20}
