"""Check short training runs: with AMP, and resumed."""

from __future__ import annotations

import os
import statistics
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import paddle
from numpy.typing import NDArray

from ppdet_lite.doctor.checks import Outcome, Setup
from ppdet_lite.doctor.models import NO_RANDOMNESS, RandomModel, small_config
from ppdet_lite.engine import Callback, State, Trainer
from ppdet_lite.engine.step import StepResult
from ppdet_lite.hardware.device import seeded
from ppdet_lite.weights import model_arrays

_AMP_TOLERANCE = 0.1  # of the loss; half precision also changes which boxes are matched
_RESUME_TOLERANCE = 0.05  # of the weights' change since the checkpoint


class Steps(Callback):
    """Records each step."""

    main_rank_only = False

    def __init__(self) -> None:
        self.results: list[StepResult] = []
        self.states: list[State] = []
        self.order: list[tuple[int, float, tuple[int, ...]]] = []

    def on_step_end(self, state: State) -> None:
        assert state.result
        self.results.append(state.result)
        self.states.append(replace(state, batches=()))
        self.order.append((state.step, state.learning_rate, state.batches[0].image_ids))

    def fault(self) -> str | None:
        for number, result in enumerate(self.results, start=1):
            if result.is_faulty:
                return f"not finite in step {number}: {', '.join(result.nonfinite)}"
        return None if any(one.applied for one in self.results) else "every step overflowed"

    def images_per_second(self) -> float:
        """Over the second half, since the first steps choose and load their kernels."""
        seconds = [state.step_seconds for state in self.states[len(self.states) // 2 :]]
        return self.results[-1].images / statistics.median(seconds)


class _WeightsAtEpochs(Callback):
    def __init__(self) -> None:
        self.at_start: list[NDArray[Any]] = []
        self.latest = np.zeros(0)

    def on_epoch_begin(self, state: State) -> None:
        self.at_start.append(flatten(model_arrays(self.run.model)))

    def on_epoch_end(self, state: State) -> None:
        self.latest = flatten(model_arrays(self.run.model))


def flatten(arrays: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
    """The weights without the batch statistics, which ranks do not share."""
    kept = (array for name, array in arrays.items() if not name.endswith(("._mean", "._variance")))
    return np.concatenate([array.ravel() for array in kept])


def train_with_amp(setup: Setup, name: str) -> Outcome:
    """A GPU gets enough steps for the loss scale to settle, and a CPU as few as will do."""
    # The search is slow, and few configs have the fixed size that turns it on. `resume` tries it.
    os.environ.setdefault("FLAGS_cudnn_exhaustive_search", "0")
    on_gpu = setup.device == "gpu"
    side, batch_size = (320, 4) if on_gpu else (128, 2)
    length = (
        {"TrainDataset.repeat": 8, "worker_num": 2} if on_gpu else {"TrainDataset.sample_num": 2}
    )
    changes = {"amp": "auto", "TrainReader.batch_size": batch_size, "snapshot_epoch": 2, **length}
    tested = RandomModel(small_config(setup, name, changes, side))
    error = _amp_error(tested)
    detail = f"the loss differs from float32's by {error:.1%}"
    if not error <= _AMP_TOLERANCE:
        return Outcome("failed", detail)
    tested.trainer.register_callbacks([steps := Steps()])
    tested.trainer.train()
    if fault := steps.fault():
        return Outcome("failed", fault)
    if not all(np.isfinite(found.boxes).all() for found in tested.detect(tested.samples[:2])):
        return Outcome("failed", "the predicted boxes are not finite")
    if not (on_gpu and tested.hardware.precision.settings.amp):
        detail = f"AMP is not tested, since this {setup.device.upper()} trains in float32"
    elif repeated := sum(result.loss_scale is None for result in steps.results):
        detail += f"; {repeated} steps needed float32"
    size = f"{len(steps.results)} steps of {batch_size} images at {side} px"
    return Outcome("ok", f"{size}; {detail}", steps.images_per_second())


def _amp_error(tested: RandomModel) -> float:
    with tested.hardware.in_use(), paddle.no_grad():
        with seeded(0):
            expected = tested.losses(tested.samples[:4], epoch=0)["loss"].item()
        with seeded(0), tested.hardware.precision.autocast():
            actual = tested.losses(tested.samples[:4], epoch=0)["loss"].item()
    return abs(actual / expected - 1)


def resume(setup: Setup, name: str) -> Outcome:
    """The state and the order of the data must be equal. The bits must be only on a CPU."""
    changes = {"snapshot_epoch": 1, "TrainDataset.sample_num": 4, "LearningRate.base_lr": 0.01}
    config = small_config(setup, name, NO_RANDOMNESS | changes)
    whole = RandomModel(config).trainer
    whole_steps, whole_weights = _train(whole)
    resumed = Trainer(config.override({"save_dir": str(setup.folder / "resumed")}))
    resumed.resume_weights(whole.settings.run.folder / "0")
    steps, weights = _train(resumed)
    if fault := whole_steps.fault() or steps.fault():
        return Outcome("failed", fault)
    if not np.array_equal(weights.at_start[0], whole_weights.at_start[1]):
        return Outcome("failed", "the checkpoint does not restore the weights")
    if steps.order != whole_steps.order[len(whole_steps.order) // 2 :]:
        return Outcome("failed", "the resumed run has other images or learning rates")
    change = np.linalg.norm(whole_weights.latest - weights.at_start[0])
    error = np.linalg.norm(weights.latest - whole_weights.latest) / change
    is_ok = error <= (_RESUME_TOLERANCE if setup.device == "gpu" else 0)
    detail = f"the same state and data order; the updates differ by {error:.1g}"
    return Outcome("ok" if is_ok else "failed", detail)


def _train(trainer: Trainer) -> tuple[Steps, _WeightsAtEpochs]:
    trainer.register_callbacks(callbacks := (Steps(), _WeightsAtEpochs()))
    trainer.train()
    return callbacks
