"""Paddle's real scaler, run in float32 by patching the two checks that disable it on a CPU."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import paddle
import pytest
from paddle.amp import grad_scaler
from paddle.amp.auto_cast import amp_global_state

from ppdet_lite.config.settings import AmpSettings
from ppdet_lite.errors import ConfigError, TrainingError
from ppdet_lite.hardware.memory import OutOfMemoryError
from ppdet_lite.hardware.precision import Precision
from ppdet_lite.jobs.batch_trial import largest_batch_size
from tests.engine import toy
from tests.engine.project import At, same_weights


@pytest.fixture
def scaler_on(monkeypatch):
    def as_on_a_gpu(settings, on_gpu):
        with mock.patch.object(grad_scaler, "_dygraph_tracer", mock.MagicMock()):
            precision = Precision(settings, on_gpu=True)
        if precision.loss_scale is not None:
            precision._scaler.set_incr_every_n_steps(4)
        precision.autocast = autocast
        return precision

    @contextmanager
    def autocast():
        with (
            mock.patch.object(amp_global_state(), "amp_dtype", "float16"),
            mock.patch.object(toy.Toy, "is_half", True, create=True),
        ):
            yield

    for module in "hardware.device", "jobs.batch_trial":
        monkeypatch.setattr(f"ppdet_lite.{module}.Precision", as_on_a_gpu)


@pytest.fixture
def forward(monkeypatch, scaler_on):
    """Records the dtype of each forward pass. `spoils` says which of them overflow."""
    forward, loss = mock.Mock(dtypes=[], spoils=lambda dtype: False), toy.Toy.loss

    def spoilt(model, batch):
        forward.dtypes.append(dtype := "float16" if hasattr(model, "is_half") else "float32")
        factor = float("inf") if forward.spoils(dtype) else 1
        images = batch.images._replace(image=batch.images.image * factor)
        return loss(model, batch._replace(images=images))

    monkeypatch.setattr(toy.Toy, "loss", spoilt)
    return forward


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


def test_an_overflow_skips_the_step_and_halves_the_scale_silently(project, scaler_on, capsys):
    state = project.train("amp=true", "log_iter=1", callbacks=overflow_in_step(3))
    assert state.skipped_steps == 1
    assert scales(project) == [1024] * 3 + [512] * 4 + [1024] * 4 + [2048]
    assert all(np.isfinite(array).all() for array in project.weights().values())
    assert "Skipped step" not in project.log() and "Found inf" not in capsys.readouterr().out


def test_auto_repeats_in_float32_a_step_that_float16_cannot_hold(project, forward):
    project.train("Toy.plain=true", run="plain")
    forward.dtypes.clear()
    forward.spoils = lambda dtype: len(forward.dtypes) == 3
    assert project.train("Toy.plain=true", "amp=auto").skipped_steps == 0
    assert forward.dtypes == ["float16"] * 3 + ["float32"] + ["float16"] * 9
    assert same_weights(project.weights(), project.weights(run="plain"))


def test_auto_leaves_float16_if_it_keeps_overflowing(project, forward):
    forward.spoils = lambda dtype: dtype == "float16"
    trainer = project.trainer("amp=auto", "epoch=5")
    assert trainer.train().skipped_steps == 0
    assert forward.dtypes == ["float16", "float32"] * 10 + ["float32"] * 10
    assert project.log().count("goes on in float32") == 1
    assert trainer.hardware.precision.loss_scale.item() == 4096, "it grows only while it is used"
    assert all(np.isfinite(array).all() for array in project.weights().values())


@pytest.mark.parametrize(("amp", "passes"), [("auto", 20), ("true", 10)])
def test_a_run_stops_if_float32_does_not_help_or_is_not_allowed(project, forward, amp, passes):
    forward.spoils = lambda dtype: True
    with pytest.raises(TrainingError, match="10 steps in a row"):
        project.train(f"amp={amp}")
    assert len(forward.dtypes) == passes


def test_a_step_is_skipped_if_float32_does_not_fit_the_memory(project, forward):
    forward.spoils = mock.Mock(side_effect=[True, MemoryError, *[False] * 11])
    assert project.train("amp=auto").skipped_steps == 1


@pytest.mark.slow
def test_the_batch_trial_leaves_room_for_float32(project, forward):
    forward.spoils = mock.Mock(side_effect=[False, False, OutOfMemoryError(""), *[False] * 4])
    assert largest_batch_size(project.trainer("amp=auto")) == 2
    assert forward.dtypes[-4:] == ["float16"] * 2 + ["float32"] * 2


def test_the_scaler_is_resumed(project, scaler_on):
    project.train("amp=true", "log_iter=1", callbacks=overflow_in_step(3))
    uninterrupted = scales(project)
    project.train("amp=true", "log_iter=1", resume=project.folder() / "0")
    assert scales(project) == uninterrupted


def test_accumulated_master_gradients_are_refused_on_several_ranks(project, scaler_on, monkeypatch):
    monkeypatch.setattr("ppdet_lite.hardware.strategy.Strategy.world_size", 2)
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
