"""Compare a model's loss, gradients and boxes with the CPU's, and run it on blank images."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import paddle
from numpy.typing import NDArray

from ppdet_lite.cuda.check import convolution_fault
from ppdet_lite.doctor.checks import Outcome, Setup
from ppdet_lite.doctor.models import IMAGES, NO_RANDOMNESS, RandomModel, small_config
from ppdet_lite.hardware.device import seeded
from ppdet_lite.modeling.ops.native import without_kernels
from ppdet_lite.runtime.comparison import Difference, compare_detections
from ppdet_lite.structures import Detections, Sample
from ppdet_lite.weights import model_arrays

TOLERANCES = {"loss": 0.01, "gradients": 0.1, "boxes": 0.2}
"""The relative errors of the worst term and the worst tensor, and the boxes without a match."""

Arrays = Mapping[str, NDArray[Any]]


class _Results(NamedTuple):
    losses: Arrays
    gradients: Arrays
    detections: list[Detections]


def compare_with_cpu(setup: Setup, name: str) -> Outcome:
    """A near-tie in matching or NMS spoils one batch, and a wrong kernel all. So it tries others.

    In a card's place, Paddle's operators are compared with our CPU kernels.
    """
    reference = RandomModel(small_config(replace(setup, device="cpu"), name, NO_RANDOMNESS))
    weights = model_arrays(reference.model)
    tested = RandomModel(small_config(setup, name, NO_RANDOMNESS), weights)
    least = dict.fromkeys(TOLERANCES, math.inf)
    for first in range(0, IMAGES, 2):
        samples = reference.samples[first : first + 2]
        expected = _run(reference, weights, samples, paddle_seed=0)
        with without_kernels() if setup.device == "cpu" else nullcontext():
            actual = _run(tested, weights, samples, paddle_seed=1)
        errors = {
            "loss": _worst_error(expected.losses, actual.losses),
            "gradients": _worst_error(expected.gradients, actual.gradients),
            "boxes": unmatched_fraction(expected.detections, actual.detections),
        }
        least = {key: min(least[key], error) for key, error in errors.items()}
        if not (wrong := [key for key, error in least.items() if error > TOLERANCES[key]]):
            break
    template = "loss {loss:.1g}, gradients {gradients:.1g}, unmatched boxes {boxes:.0%}"
    detail = f"errors: {template.format(**least)}"
    if wrong:
        return Outcome("failed", f"unlike the CPU's in {' and '.join(wrong)}; {detail}")
    return Outcome("ok", detail)


def unmatched_fraction(expected: Sequence[Detections], actual: Sequence[Detections]) -> float:
    """Infinite if there is no box to compare."""
    difference = Difference.largest(map(compare_detections, expected, actual))
    print(f"Boxes differ by {difference}.")
    return difference.unmatched / difference.compared if difference.compared else math.inf


def run_on_blank_images(setup: Setup, *names: str) -> Outcome:
    """Without objects or detections, some of Paddle's kernels are launched on nothing."""
    for name in names:
        print(f"Trying {name}.")
        tested = RandomModel(small_config(setup, name, {"MultiClassNMS.score_threshold": 1}))
        samples = [_blank(sample) for sample in tested.samples[:2]]
        tested.detect(samples)
        with tested.hardware.in_use():
            loss = tested.losses(samples, epoch=0)["loss"]
            loss.backward()
            if not loss.isfinite():
                return Outcome("failed", f"the loss of {name} is {loss.item()}")
        if fault := convolution_fault(tested.hardware.device):  # CUDA reports a failed launch late
            return Outcome("failed", f"after {name}, {fault}")
    return Outcome("ok", f"{len(names)} families predict and train on images without objects")


def _blank(sample: Sample) -> Sample:
    no_objects = sample.objects.select(np.arange(0))
    return replace(sample, image=np.zeros_like(sample.image), objects=no_objects)


def _run(
    tested: RandomModel, weights: Arrays, samples: Sequence[Sample], paddle_seed: int
) -> _Results:
    """The loss is taken in the first epoch and the last, since heads may switch assigners."""
    tested.load(weights)
    detections = tested.detect(samples)
    with tested.hardware.in_use(), seeded(0):
        paddle.seed(paddle_seed)  # so that two CPUs draw different numbers, as two devices do
        with paddle.no_grad():
            early = tested.losses(samples, epoch=0)
        late = tested.losses(samples, epoch=tested.trainer.cfg["epoch"])
        tested.model.clear_gradients()
        late["loss"].backward()
        losses = late | {f"{name} in the first epoch": term for name, term in early.items()}
        gradients = {name: tensor.grad for name, tensor in tested.model.named_parameters()}
        return _Results(
            {name: term.numpy() for name, term in losses.items()},
            {name: tensor.numpy() for name, tensor in gradients.items() if tensor is not None},
            detections,
        )


def _worst_error(expected: Arrays, actual: Arrays) -> float:
    """The greatest relative error. Some true values are 0, so none counts as below the median."""
    norms = {name: np.linalg.norm(array) for name, array in expected.items()}
    floor = np.median([norm for norm in norms.values() if norm])
    errors = {
        name: float(np.linalg.norm(array - actual.get(name, 0)) / max(norms[name], floor))
        for name, array in expected.items()
    }
    errors = {name: math.inf if np.isnan(error) else error for name, error in errors.items()}
    worst = max(errors, key=errors.__getitem__)
    print(f"The greatest relative error is {errors[worst]:.2g}, in {worst}.")
    return errors[worst]
