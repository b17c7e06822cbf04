"""An objective's own layers are trained and resumed with the model, and are never shipped."""

import pickle
import sys
from unittest import mock

import numpy as np
import paddle
import pytest

from ppdet_lite.checkpoint.format import read_checkpoint
from ppdet_lite.config import register
from ppdet_lite.config.settings import AmpSettings
from ppdet_lite.engine import Callback, Objective
from ppdet_lite.errors import CheckpointError, ConfigError
from ppdet_lite.hardware.precision import Precision
from ppdet_lite.weights import model_arrays
from tests.engine.faults import SpoilImages
from tests.engine.launching import on_two_ranks, run
from tests.engine.objectives import MeanTeacher
from tests.engine.project import At, same_weights

TEACHER = "objective=MeanTeacher"


def final_state(project, run="output"):
    return read_checkpoint(project.folder(run) / "model_final").state


def test_own_layers_are_trained_and_reach_neither_the_weights_nor_evaluation(project):
    initial = {}
    note = At(0, lambda run, _: initial.update(model_arrays(run.objective)), "on_train_begin")
    options = ("epoch=1", "eval_loss=true", "loss_weights.loss_distill=2")
    state = project.train(TEACHER, *options, callbacks=[note], validate=True)
    assert "loss_distill" in state.result.losses and "loss_distill" not in state.scores

    saved, of_model = final_state(project), model_arrays(project.trainer().model).keys()
    own = saved["objective"]["weights"]
    assert own.keys() == {name for name in initial if not name.startswith("model.")}
    assert not any(np.array_equal(own[name], initial[name]) for name in own)
    assert project.weights().keys() == project.weights("model_final.pdema").keys() == of_model
    assert saved["ema"]["average"].keys() == of_model
    optimized = {key.partition("/")[0] for key in saved["optimizer"]}
    assert {"objective.gain", "objective.adapter.0.weight", "box_head.weight"} <= optimized
    assert not any("teacher" in path for path in [*optimized, *own])


@pytest.mark.slow
def test_a_resume_is_exact(project):
    options = ("objective={name: MeanTeacher, momentum: 0.5}", "epoch=2")
    project.train(*options, run="uninterrupted")
    project.interrupt(3, *options)
    project.train(*options, resume="auto")
    assert same_weights(project.weights(), project.weights(run="uninterrupted"))
    ours, theirs = (final_state(project, run)["objective"] for run in ("output", "uninterrupted"))
    assert all(same_weights(ours[part], theirs[part]) for part in ("weights", "extra"))


def test_own_gradients_are_clipped_and_a_skipped_step_changes_nothing(project):
    seen, norms = {}, []

    def note(run, state):
        seen[state.step] = model_arrays(run.objective) | run.objective.extra_state()
        gradients = [one.grad for one in run.objective.parameters() if one.grad is not None]
        norms.append(np.linalg.norm(np.concatenate([one.numpy().ravel() for one in gradients])))

    callbacks = [SpoilImages(2), At(2, note), At(3, note)]
    project.train(
        TEACHER, "epoch=1", "OptimizerBuilder.clip_grad_by_norm=0.01", callbacks=callbacks
    )
    assert same_weights(seen[2], seen[3])
    assert norms[0] == pytest.approx(0.01, rel=1e-3)


def test_amp_decorates_the_own_layers_too(project, monkeypatch):
    precision = Precision(AmpSettings(True, "O2", "bfloat16"), on_gpu=True)
    monkeypatch.setattr("ppdet_lite.hardware.device.Precision", lambda *_: precision)
    decorate = mock.Mock(side_effect=ZeroDivisionError)
    with mock.patch.object(paddle.amp, "decorate", decorate), pytest.raises(ZeroDivisionError):
        project.train(TEACHER)
    assert isinstance(decorate.call_args.kwargs["models"], MeanTeacher)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ([], [TEACHER], "default objective.*objective=null"),
        ([TEACHER], [], "objective=MeanTeacher.*pretrain_weights"),
        ([TEACHER], [TEACHER, "MeanTeacher.hidden=5"], r"objective's adapter\.0\.bias differs"),
    ],
)
def test_a_resume_with_another_objective_is_refused(project, first, second, message):
    project.interrupt(1, *first)
    with pytest.raises(CheckpointError, match=message):
        project.train(*second, resume="auto")
    assert project.checkpoints() == ["step_1"]


@register
class Unsaveable(Objective):
    def extra_state(self):
        return {"function": print}


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("objective=Toy", "Toy is not an Objective"),
        ("objective=MeanTeachr", "Did you mean 'MeanTeacher'"),
        ("objective={name: MeanTeacher, momentun: 1}", "momentum"),
        ("objective=Unsaveable", "objective Unsaveable cannot be saved"),
    ],
)
def test_a_wrong_objective_is_refused_before_the_first_step(project, option, message):
    with pytest.raises(ConfigError, match=message):
        project.train(option)
    assert not project.folder().exists()


@register
class Idle(Callback):
    def __init__(self, size: int = 1):
        pass


def test_the_weights_name_neither_the_objective_nor_a_callback(project):
    project.train(TEACHER, "MeanTeacher.hidden=5", "callbacks=[Idle]", "Idle.size=2", "epoch=1")
    config = read_checkpoint(project.folder() / "model_final").weights.config
    assert "Toy" in config and not {"objective", "MeanTeacher", "Idle"} & config.keys()
    trainer = project.trainer(mode="eval")
    trainer.load_weights(project.folder() / "model_final")
    assert same_weights(model_arrays(trainer.model), project.weights())


@pytest.mark.slow
def test_a_runs_config_is_evaluated_without_the_objectives_class(project):
    project.train(TEACHER, "MeanTeacher.hidden=5", "epoch=1")
    arguments = ["--import", "tests.engine.toy", "-c", str(project.folder() / "config.yml")]
    finished = run([sys.executable, "-m", "ppdet_lite", "eval", *arguments], project.root)
    assert finished.status == 0, finished.ending


@pytest.mark.slow
def test_two_ranks_train_the_own_layers_together_and_resume_exactly(project):
    def train(name, *flags):
        options = (TEACHER, "callbacks=[SaveAdapterOfEachRank]", "TrainReader.batch_size=2")
        command = project.command("train", *options, "epoch=2", run=name)
        command += ["--import", "tests.engine.objectives", *flags]
        finished = on_two_ranks(command, project.root)
        assert finished.status == 0, finished.ending
        files = [project.folder(name) / f"adapter{rank}.pickle" for rank in (0, 1)]
        return [pickle.loads(file.read_bytes()) for file in files]

    uninterrupted = train("uninterrupted")
    resumed = train("resumed", "-r", str(project.folder("uninterrupted") / "0"), "--fleet")
    assert same_weights(*uninterrupted) and same_weights(uninterrupted[0], resumed[1])
    assert same_weights(project.weights(run="resumed"), project.weights(run="uninterrupted"))


@pytest.mark.slow
def test_an_objective_works_with_freezing_pruning_and_static_graphs(project):
    project.train("epoch=1", run="first")
    pruning = "pruning={sparsity: 0.5, every_steps: 1}"
    trainer = project.trainer(TEACHER, "epoch=1", "freeze=[class_head]", pruning, "to_static=true")
    trainer.load_weights(project.folder("first") / "model_final")
    trainer.train(validate=True)
    before, after = project.weights(run="first"), project.weights()
    assert np.array_equal(before["class_head.weight"], after["class_head.weight"])
    assert (after["backbone.conv.weight"] == 0).mean() == 0.5
    assert final_state(project)["objective"]["weights"]["adapter.0.weight"].all()
