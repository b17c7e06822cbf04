"""Checkpoints pass between Paddle's versions. `make test-paddle2` names the other interpreter."""

import os

import numpy as np
import pytest

from tests.engine.launching import run
from tests.engine.project import PLAIN

OTHER = os.environ.get("PPDET_LITE_OTHER_PYTHON")


@pytest.mark.needs("other_paddle")
@pytest.mark.parametrize("optimizer", ["Momentum", "AdamW"])
def test_a_run_goes_to_the_other_paddle_and_comes_back(project, optimizer):
    options = (*PLAIN, f"OptimizerBuilder.optimizer.type={optimizer}")
    project.train(*options, run="unbroken")
    project.interrupt(3, *options)
    _, *command = project.command("train", *options, "callbacks=[SendSignal: {step: 7}]")
    finished = run([OTHER, *command, "-r", "auto"], project.root)
    assert finished.status == 143, finished.ending
    project.train(*options, resume="auto")
    assert "step 8," in project.log() and "lacks" not in project.log()
    for name, array in project.weights(run="unbroken").items():
        np.testing.assert_allclose(project.weights()[name], array, atol=1e-4)
