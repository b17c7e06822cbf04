"""Training the toy detector, in this process or as a command, and reading what it leaves."""

import json
import os
import pickle
import signal
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from ppdet_lite.config import load_config
from ppdet_lite.engine import Callback, Trainer
from ppdet_lite.metrics import Scores
from ppdet_lite.stopping import Interrupted
from tests.engine import toy

ROOT = Path(__file__).resolve().parents[2]

PLAIN = (
    *("Toy.plain=true", "OptimizerBuilder.optimizer.type=Momentum"),
    "TrainReader.batch_transforms=[NormalizeImage: {}, Permute: {}]",
)
"""Options under which an update does not depend on how its images are split into batches."""


class Project:
    """`options` are `KEY=VALUE` overrides, as after `-o`. Each `run` has its own `save_dir`."""

    def __init__(self, root):
        self.root = root
        self.data = root / "data"
        self.config_file = toy.write_project(root)

    def folder(self, run="output"):
        return self.root / run / "toy"

    def trainer(self, *options, mode="train", run="output"):
        options = [f"save_dir={self.root / run}", *options]
        return Trainer(load_config(self.config_file, options), mode)

    def train(
        self, *options, run="output", callbacks=(), resume=None, validate=False, scores=(), **more
    ):
        """`scores` turns evaluation on, and lists the values of the metric `mine` in turn."""
        trainer = self.trainer(*options, run=run)
        trainer.register_metrics([Scripted(scores)] if scores else [])
        trainer.register_callbacks(callbacks)
        if resume:
            trainer.resume_weights(resume)
        return trainer.train(validate or bool(scores), **more)

    def interrupt(self, step, *options, hook="on_step_end", callbacks=(), **more):
        terminate = At(step, lambda *_: os.kill(os.getpid(), signal.SIGTERM), hook)
        no_launcher = mock.patch("ppdet_lite.stopping._BURST_SECONDS", 0)
        with no_launcher, pytest.raises(Interrupted):
            self.train(*options, callbacks=[terminate, *callbacks], **more)

    def arguments(self, *options, run="output"):
        """The arguments after a command's name. More flags may follow."""
        imports = ["--import", "tests.engine.toy", "--import", "tests.engine.faults"]
        return [
            *imports,
            "-c",
            str(self.config_file),
            "-o",
            f"save_dir={self.root / run}",
            *options,
        ]

    def command(self, tool, *options, run="output"):
        script = ROOT / "tools" / f"{tool}.py"
        return [sys.executable, str(script), *self.arguments(*options, run=run)]

    def weights(self, name="model_final.pdparams", run="output"):
        arrays = pickle.loads((self.folder(run) / name).read_bytes())
        return {key: value for key, value in arrays.items() if "@@" not in key}

    def rows(self, kind=None, run="output"):
        lines = (self.folder(run) / "metrics.jsonl").read_text().splitlines()
        return [row for row in map(json.loads, lines) if kind in (None, row["kind"])]

    def checkpoints(self, run="output"):
        return sorted(file.stem for file in self.folder(run).glob("*.pdparams"))

    def log(self, run="output"):
        return (self.folder(run) / "train.log").read_text()


def same_weights(one, other):
    return one.keys() == other.keys() and all(np.array_equal(one[k], other[k]) for k in one)


class Scripted:
    def __init__(self, values):
        self.values = iter(values)

    def score(self, dataset, detections):
        return Scores({"mine": next(self.values)})


class Counter(Callback):
    steps = 0

    def on_step_end(self, state):
        self.steps += 1

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]


class At(Callback):
    """Calls `action(run, state)` in one hook of one step."""

    main_rank_only = False

    def __init__(self, step, action, hook="on_step_end"):
        setattr(self, hook, lambda state: action(self.run, state) if state.step == step else None)
