"""Kill a run at random moments, resume it each time, and check that nothing is lost.

    python -m benchmarks.kills --kills 100

Every second kill comes during a save. The tests' toy model is saved after every step.
"""

from __future__ import annotations

import argparse
import logging
import multiprocessing
import os
import random
import re
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from ppdet_lite.checkpoint.store import BEST, CheckpointStore
from ppdet_lite.cli import main as command_line
from tests.engine.project import Project

OPTIONS = ("epoch=20", "snapshot_steps=1", "keep_last=1", "worker_num=1", "Toy.width=256")
RESULTS = ("model_final.pdparams", "model_final.pdema", "best_model.pdparams")


def start(project: Project, run: str) -> multiprocessing.process.BaseProcess:
    """Fork, so that each run need not import Paddle."""

    def train() -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        arguments = project.arguments(*OPTIONS, run=run)
        raise SystemExit(command_line(["train", *arguments, "--eval", "-r", "auto"]))

    process = multiprocessing.get_context("fork").Process(target=train)
    process.start()
    return process


def saved_names(project: Project, run: str) -> list[str]:
    log = project.log(run) if (project.folder(run) / "train.log").exists() else ""
    return re.findall(r"Save checkpoint: .*/(\w+)\n", log)


def is_saving(folder: Path) -> bool:
    return any(folder.glob("*.pd*.partial"))


def kill_once(project: Project, run: str, rng: random.Random, during_save: bool) -> bool:
    """Return False if the run finished before the kill."""
    folder, earlier = project.folder(run), len(saved_names(project, run))
    process = start(project, run)
    wanted = earlier + rng.randrange(during_save, 4)
    while process.is_alive() and len(saved_names(project, run)) < wanted:
        time.sleep(0.002)
    while process.is_alive() and during_save and not is_saving(folder):
        time.sleep(0.0002)
    time.sleep(rng.uniform(0, 0.004 if during_save else 0.15))
    workers = psutil.Process(process.pid).children() if process.is_alive() else []
    process.kill()
    process.join()
    assert process.exitcode in (0, -9), f"the run failed with status {process.exitcode}"
    _, alive = psutil.wait_procs(workers, timeout=10)
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in alive), "a worker survived"
    return process.exitcode != 0


def check_nothing_is_lost(project: Project, run: str) -> None:
    store, reported = CheckpointStore(project.folder(run)), saved_names(project, run)
    steps = [int(name.removeprefix("step_")) for name in reported if name.startswith("step_")]
    newest = store.newest()
    assert not steps or (newest and newest[1].header.step >= max(steps)), "a saved step is lost"
    assert BEST not in reported or store.read_if_valid(BEST), "best_model is lost"
    assert not store.damaged, f"damaged: {store.damaged}"


def finish_and_compare(project: Project, run: str) -> None:
    (process := start(project, run)).join()
    assert process.exitcode == 0
    for name in RESULTS:
        ours, expected = (project.folder(one) / name for one in (run, "uninterrupted"))
        assert ours.read_bytes() == expected.read_bytes(), f"{name} differs"
    steps = [
        [(r["kind"], r["step"]) for r in project.rows(run=one)] for one in (run, "uninterrupted")
    ]
    assert steps[0] == steps[1], "metrics.jsonl has a gap or a repeat"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    logging.getLogger("ppdet_lite").setLevel(logging.INFO)
    rng, seen = random.Random(args.seed), Counter[str]()
    with tempfile.TemporaryDirectory() as root:
        project = Project(Path(root))
        start(project, "uninterrupted").join()
        while seen["kills"] < args.kills:
            run = f"run{seen['runs']}"
            while seen["kills"] < args.kills and kill_once(
                project, run, rng, seen["kills"] % 2 == 0
            ):
                seen.update(kills=1, in_save=is_saving(project.folder(run)))
                check_nothing_is_lost(project, run)
            finish_and_compare(project, run)
            seen.update(runs=1)
    print(
        f"{seen['kills']} kills, {seen['in_save']} of them during a save, lost nothing. "
        f"{seen['runs']} run(s) ended bit-identical to the uninterrupted one."
    )


if __name__ == "__main__":
    main()
