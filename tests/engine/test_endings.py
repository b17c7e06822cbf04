"""What a run saves, reports and mirrors for each way in which it can end."""

import os
import signal
from contextlib import nullcontext

import pytest

from ppdet_lite.engine import StopTraining
from tests.engine.project import At


def raising(error):
    def action(run, state):
        raise error

    return action


def hang_up(run, state):
    os.kill(os.getpid(), signal.SIGHUP)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("callback", "error", "last", "has_results"),
    [
        (At(5, raising(StopTraining())), None, "model_final", True),
        (At(5, hang_up), SystemExit, "step_5", False),
        (At(5, raising(KeyboardInterrupt())), KeyboardInterrupt, "step_5", False),
        (At(5, raising(OSError())), OSError, "step_5", False),
        (At(8, raising(OSError()), "on_eval_end"), OSError, "step_8", False),
        (At(8, raising(OSError()), "on_train_end"), OSError, "model_final", True),
        (At(8, hang_up, "on_train_end"), SystemExit, "model_final", True),
    ],
)
def test_the_last_checkpoint_and_the_results_reach_the_mirror(
    project, callback, error, last, has_results
):
    options = ("epoch=2", "plot_results=true", "eval_report=true", f"mirror={project.root}/mirror")
    with pytest.raises(error) if error else nullcontext():
        project.train(*options, callbacks=[callback], validate=True)
    for run in ("output", "mirror"):
        assert project.checkpoints(run) == sorted(["0", "best_model", last])
        for name in ("results.png", "eval_report.html"):
            assert (project.folder(run) / name).exists() == has_results
    assert ("Finished at epoch" in project.log()) == (has_results and error is not OSError)
