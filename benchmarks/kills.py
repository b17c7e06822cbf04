"""Kill runs at random moments, resume them each time, and check that nothing is lost.

    python -m benchmarks.kills --kills 1000

The kills are shared among all tasks and objectives, on the tests' toy models, which are saved after
every step. A third come during a save, and the others while the run starts, steps or evaluates.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import json
import multiprocessing
import os
import random
import re
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import psutil

import tests.engine.objectives  # Registers MeanTeacher.
import tests.tasks.test_contract  # noqa: F401  Registers a toy model for each task.
from ppdet_lite.checkpoint.store import BEST, CheckpointStore
from ppdet_lite.cli import main as command_line
from ppdet_lite.config import dump_yaml
from tests.classification.colours import CLASSIFIER, MOCO, write_classes
from tests.distillation.test_training import WIDER, new_project
from tests.engine.project import Project
from tests.keypoints.figures import TOP_DOWN, write_figures
from tests.tasks.plugins import use_architecture

OPTIONS = ("snapshot_steps=1", "keep_last=1", "worker_num=1", "use_ema=true")
RESULTS = ("model_final.pdparams", "model_final.pdema", "best_model.pdparams")
MAX_EPOCHS = 8
STAGED = "*.pd*.partial"
SLIM = "slim: Distill\nslim_method: PPYOLOEDistill\ndistill_loss: DistillPPYOLOELoss\n"

Arguments = list[str]
"""Those of `train`. They end with the values of `-o`, so that more may follow."""


def toy(root: Path, architecture: str = "Toy", options: Sequence[str] = ()) -> Arguments:
    project = Project(root)
    use_architecture(project, architecture)
    return ["--eval", *project.arguments(*options)]


def top_down(root: Path) -> Arguments:
    data, batch = write_figures(root / "data"), "TrainReader.batch_size=3"
    return ["--eval", "-c", "tinypose_128x96", "--data", str(data), "-o", *TOP_DOWN, batch]


def colours(root: Path, config: str, settings: dict, *flags: str) -> Arguments:
    write_classes(root / "data/train", 8)
    write_classes(root / "data/val", 2)
    settings = settings | {"TrainReader.batch_size": 6, "eval_report": False}
    options = [f"{key}={dump_yaml(value, one_line=True)}" for key, value in settings.items()]
    return [*flags, "-c", config, "--data", str(root / "data"), "-o", *options]


def distillation(root: Path, slim: bool = False) -> Arguments:
    project = new_project(root)
    Run(project.arguments(WIDER), root / "teacher", epochs=1).finish()
    teacher = next(root.glob("teacher/*/model_final.pdparams"))
    if not slim:
        return ["--eval", "--teacher", str(teacher), *project.arguments()]
    (root / "slim.yml").write_text(f"{SLIM}pretrain_weights: {teacher}\n")
    return ["--eval", "--slim_config", str(root / "slim.yml"), *project.arguments()]


KINDS: dict[str, Callable[[Path], Arguments]] = {
    "boxes": partial(toy, options=["Toy.width=256"]),
    "masks": partial(toy, architecture="ToyWithMasks"),
    "rotated": partial(toy, architecture="ToyWithCorners"),
    "keypoints": partial(toy, architecture="ToyWithKeypoints"),
    "top_down": top_down,
    "classification": lambda root: colours(root, "lcnet_cls", CLASSIFIER, "--eval"),
    "moco": lambda root: colours(root, "moco_v2_lcnet", MOCO),
    "distillation": distillation,
    "slim_config": partial(distillation, slim=True),
    "own_objective": partial(toy, options=["objective=MeanTeacher"]),
}


class Run:
    """A training that is started again and again with `-r auto`."""

    def __init__(self, arguments: Arguments, save_dir: Path, epochs: int) -> None:
        self.save_dir = save_dir
        options = [*OPTIONS, f"epoch={epochs}", f"save_dir={save_dir}"]
        self.command = ["train", "-r", "auto", *arguments, *options]
        self.output: list[str] = []

    @property
    def folder(self) -> Path:
        return next(self.save_dir.glob("*/"), self.save_dir)

    def start(self) -> None:
        """Fork, so that each start need not import Paddle."""
        reader, writer = os.pipe()
        self.leftovers = set(self.folder.glob(STAGED))  # of the last kill

        def train() -> None:
            sys.stdout = sys.stderr = os.fdopen(writer, "w", buffering=1)
            status = command_line(self.command)
            (self.save_dir.parent / "modules.json").write_text(json.dumps(list(sys.modules)))
            raise SystemExit(status)

        self.process = multiprocessing.get_context("fork").Process(target=train)
        self.process.start()
        os.close(writer)
        self.pipe = os.fdopen(reader)

    def wait_for_saves(self, count: int) -> None:
        while count and (line := self.pipe.readline()):
            self.output.append(line)
            if "Save checkpoint" in line:
                count, self.leftovers = count - 1, set()

    def wait_until_saving(self) -> None:
        while self.process.is_alive() and not self.is_saving():
            time.sleep(0.0005)

    def is_saving(self) -> bool:
        staged = set(self.folder.glob(STAGED))
        self.leftovers &= staged
        return bool(staged - self.leftovers)

    def kill(self) -> bool:
        """Return False if the run had finished."""
        workers = psutil.Process(self.process.pid).children() if self.process.is_alive() else []
        self.process.kill()
        self.process.join()
        deadline = time.monotonic() + 30
        while any(map(is_running, workers)):
            assert time.monotonic() < deadline, "a worker survived"
            time.sleep(0.01)
        return self.join() == -signal.SIGKILL

    def join(self) -> int:
        with self.pipe:
            self.output += self.pipe.readlines()
        self.process.join()
        assert self.process.exitcode in (0, -signal.SIGKILL), "".join(self.output[-30:])
        return self.process.exitcode

    def finish(self) -> None:
        self.start()
        assert self.join() == 0

    def check_nothing_is_lost(self) -> None:
        reported = re.findall(r"Save checkpoint: .*/(\w+)\n", "".join(self.output))
        steps = [int(name.removeprefix("step_")) for name in reported if name.startswith("step_")]
        assert steps == sorted(set(steps)), "a saved step was trained again"
        store = CheckpointStore(self.folder)
        newest = store.newest()
        assert not steps or (newest and newest[1].header.step >= steps[-1]), "a saved step is lost"
        assert BEST not in reported or store.read_if_valid(BEST), "best_model is lost"
        assert not store.damaged, f"damaged: {store.damaged}"

    def results(self) -> dict[str, object]:
        files = [self.folder / name for name in RESULTS]
        rows = map(json.loads, (self.folder / "metrics.jsonl").read_text().splitlines())
        steps = {"metrics.jsonl": [(row["kind"], row["step"]) for row in rows]}
        return steps | {file.name: file.read_bytes() for file in files if file.exists()}


def is_running(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def import_as_the_last_run_did(root: Path) -> None:
    """Spare the later runs their late imports."""
    for name in json.loads((root / "modules.json").read_text()):
        with contextlib.suppress(ImportError):
            importlib.import_module(name)


def kill_runs(kind: str, root: Path, kills: int, rng: random.Random) -> Counter[str]:
    """Kill runs of one kind, each until it ends, and compare them with an uninterrupted one."""
    arguments, epochs = KINDS[kind](root), min(max(kills, 2), MAX_EPOCHS)
    whole = Run(arguments, root / "uninterrupted", epochs)
    whole.finish()
    import_as_the_last_run_did(root)
    expected, seen = whole.results(), Counter[str]()
    start_seconds = step_seconds = 0.1
    while seen["kills"] < kills:
        run = Run(arguments, root / f"run{seen['runs']}", epochs)
        while seen["kills"] < kills:
            saves, began = rng.randrange(5), time.monotonic()
            run.start()
            if saves:
                run.wait_for_saves(1)
                start_seconds, began = time.monotonic() - began, time.monotonic()
            if saves > 1:
                run.wait_for_saves(saves - 1)
                step_seconds = (time.monotonic() - began) / (saves - 1)
            if seen["kills"] % 3 == 0:
                run.wait_until_saving()
                time.sleep(rng.uniform(0, 0.002))
            else:
                time.sleep(rng.uniform(0, 2 * step_seconds if saves else start_seconds))
            if not run.kill():
                break
            seen.update({"kills": 1, "during a save": run.is_saving()})
            run.check_nothing_is_lost()
        run.finish()
        run.check_nothing_is_lost()
        found = run.results()
        differing = [name for name in expected if found.get(name) != expected[name]]
        assert not differing, f"{differing} differ from the uninterrupted run's"
        seen.update(runs=1)
    return seen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng, total = random.Random(args.seed), Counter[str]()
    for number, kind in enumerate(args.kinds):
        kills = len(range(number, args.kills, len(args.kinds)))
        with tempfile.TemporaryDirectory() as root:
            seen = kill_runs(kind, Path(root), kills, rng)
        print(f"{kind}: {describe(seen)}", flush=True)
        total += seen
    print(f"In all, {describe(total)}. No saved step was lost.")
    print(f"That took {sum(os.times()[:4]):.0f} CPU seconds.")


def describe(seen: Counter[str]) -> str:
    return (
        f"{seen['kills']} kills, {seen['during a save']} of them during a save; "
        f"{seen['runs']} run(s) ended bit-identical to an uninterrupted one"
    )


if __name__ == "__main__":
    main()
