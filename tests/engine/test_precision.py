"""Paddle's real scaler, run in float32 by patching the two checks that disable it on a CPU."""

from unittest import mock

import numpy as np
import paddle
import pytest
from paddle.amp import grad_scaler
from paddle.amp.auto_cast import amp_global_state

from ppdet_lite.config.settings import AmpSettings
from ppdet_lite.engine.precision import Precision
from ppdet_lite.errors import ConfigError
from tests.engine.project import At, same_weights


@pytest.fixture
def scaler_on(monkeypatch):
    def as_on_a_gpu(settings, on_gpu):
        with mock.patch.object(grad_scaler, "_dygraph_tracer", mock.MagicMock()):
            precision = Precision(settings, on_gpu=True)
        if precision.loss_scale is not None:
            precision._scaler.set_incr_every_n_steps(4)
        precision.autocast = lambda: mock.patch.object(amp_global_state(), "amp_dtype", "float16")
        return precision

    monkeypatch.setattr("ppdet_lite.engine.device.Precision", as_on_a_gpu)


def overflow_in_step(step):
    hooks = []

    def poison(run, state):
        hooks.append(run.model.box_head.weight.register_hook(lambda grad: grad * float("inf")))

    return [At(step - 1, poison), At(step, lambda *_: hooks.pop().remove())]


def scales(project):
    return [row["loss_scale"] for row in project.rows("train")]


def test_gradients_are_unscaled_before_they_are_clipped_and_applied(project, scaler_on):
    options = ("OptimizerBuilder.clip_grad_by_norm=0.1", "TrainReader.batch_size=2")
    project.train(*options, "accumulate_steps=2", run="plain")
    project.train(*options, "accumulate_steps=2", "amp=true", "log_iter=1")
    assert scales(project) == [1024] * 4 + [2048] * 4 + [4096] * 4
    assert same_weights(project.weights(), project.weights(run="plain"))


def test_an_overflow_skips_the_step_and_halves_the_scale_without_a_warning(project, scaler_on):
    state = project.train("amp=true", "log_iter=1", callbacks=overflow_in_step(3))
    assert state.skipped_steps == 1
    assert scales(project) == [1024] * 3 + [512] * 4 + [1024] * 4 + [2048]
    assert all(np.isfinite(array).all() for array in project.weights().values())
    assert "Skipped step" not in project.log()


def test_the_scaler_is_resumed(project, scaler_on):
    project.train("amp=true", "log_iter=1", callbacks=overflow_in_step(3))
    uninterrupted = scales(project)
    project.train("amp=true", "log_iter=1", resume=project.folder() / "0")
    assert scales(project) == uninterrupted


def test_accumulated_master_gradients_are_refused_on_several_ranks(project, scaler_on, monkeypatch):
    monkeypatch.setattr("ppdet_lite.engine.strategy.Strategy.world_size", 2)
    with pytest.raises(ConfigError, match="master_grad: false"):
        project.train("amp=true", "amp_level=O2", "master_grad=true", "accumulate_steps=2")


def test_bfloat16_has_no_scaler_and_the_op_lists_reach_autocast():
    settings = AmpSettings(True, "O2", "bfloat16", custom_black_list=("exp",))
    precision = Precision(settings, on_gpu=True)
    with mock.patch.object(paddle.amp, "auto_cast") as auto_cast:
        precision.autocast()
    assert precision.loss_scale is None
    auto_cast.assert_called_once_with(
        custom_white_list=None, custom_black_list=("exp",), level="O2", dtype="bfloat16"
    )


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("level", ["O1", "O2"])
def test_mixed_precision_learns_and_resumes_on_a_gpu(project, level, dtype):
    options = ("use_gpu=true", "amp=true", f"amp_level={level}", f"amp_dtype={dtype}", "epoch=12")
    assert project.train(*options, validate=True).scores["bbox_ap50"] > 0.5
    assert {array.dtype for array in project.weights().values()} == {np.dtype("float32")}
    resumed = project.train(*options, validate=True, resume=project.folder() / "9")
    assert resumed.scores["bbox_ap50"] > 0.5
