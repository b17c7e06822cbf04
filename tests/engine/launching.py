"""Running commands in other processes, and ranks through Paddle's launcher."""

import os
import shlex
import subprocess
import sys
import uuid
from typing import NamedTuple

import psutil

from tests.engine.project import ROOT
from tests.needs import require, unshare


class Finished(NamedTuple):
    status: int
    output: str
    orphans: list[psutil.Process]
    ending: str  # the last lines of the output and of each rank's log, for a failure's message


def run(command, cwd, **options):
    """`orphans` are the command's descendants that still run a few seconds after it ends."""
    mark = uuid.uuid4().hex
    environment = os.environ | {"PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": "lo", "MARK": mark}
    log = cwd / f"{mark}.out"
    with log.open("wb") as file:
        started = log.stat().st_mtime
        status = subprocess.run(
            command, cwd=cwd, env=environment, stdout=file, stderr=file, timeout=400, **options
        ).returncode
    marked = [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get("MARK") == mark
    ]
    _, alive = psutil.wait_procs(marked, timeout=10)
    orphans = [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]
    for process in orphans:
        process.kill()
    of_ranks = [one for one in cwd.glob("log*/workerlog.*") if one.stat().st_mtime >= started]
    logs = [*sorted(of_ranks), log]
    ending = "".join(last_lines(one, 36 // len(logs)) for one in logs)
    return Finished(status, log.read_text(errors="replace"), orphans, f"status {status}{ending}")


def last_lines(file, count):
    lines = [line[:160] for line in file.read_text(errors="replace").splitlines() if line.strip()]
    return "\n".join([f"\n==> the end of {file}", *lines[-count:]])


def namespace(kind):
    """The prefix that runs a command in a new network ("-n") or mount ("-m") namespace."""
    require("namespaces")
    return [*unshare(), kind]


def launcher(command, *flags):
    start = [sys.executable, "-m", "paddle.distributed.launch", "--host", "127.0.0.1"]
    return [*start, *flags, *command[1:]]


def on_loopback(*commands):
    """Run the commands together in a network namespace: Paddle listens on all interfaces."""
    started = "".join(f'{shlex.join(command)} & ids="$ids $!"; ' for command in commands)
    script = f"ip link set lo up || exit; {started}for id in $ids; do wait $id || exit; done"
    return [*namespace("-n"), "bash", "-c", script]


def on_two_ranks(command, cwd):
    return run(on_loopback(launcher(command, "--nproc_per_node", "2")), cwd)
