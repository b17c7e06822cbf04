import re
from unittest import mock

import numpy as np
import pytest

from ppdet_lite.autoconfig.data_fit import DataFit
from ppdet_lite.config import load_config
from ppdet_lite.core.workspace import create
from ppdet_lite.core.workspace import load_config as load_current_config
from ppdet_lite.engine import Callback, StopTraining, Trainer
from ppdet_lite.engine.checkpointer import Checkpointer
from ppdet_lite.engine.events import Saved
from ppdet_lite.errors import CheckpointError, ConfigError
from ppdet_lite.weights import model_arrays
from tests.engine.project import PLAIN, At, same_weights


@pytest.mark.slow
def test_a_run_learns_and_leaves_its_files(project):
    state = project.train("epoch=12", "snapshot_epoch=4", validate=True)
    assert (state.step, state.outcome) == (48, "finished")
    assert state.scores["bbox_ap50"] > 0.5
    assert project.checkpoints() == ["3", "7", "best_model", "model_final"]
    assert [row["epoch"] for row in project.rows("eval")] == [3, 7, 11]
    assert load_config(project.folder() / "config.yml")["epoch"] == 12
    assert sorted(path.name for path in project.root.iterdir()) == ["data", "output", "toy.yml"]


def test_the_log_line_is_paddledetections(project):
    project.train("epoch=1")
    number = r"\d+\.\d+"
    line = (
        rf"\[\d\d/\d\d \d\d:\d\d:\d\d\] \S+ INFO: Epoch: \[0\] \[2/4\] learning_rate: {number} "
        rf"loss_box: {number} loss_class: {number} loss: {number} eta: \d+:\d\d:\d\d "
        rf"batch_cost: {number} data_cost: {number} ips: {number} images/s\n"
    )
    assert re.search(line, project.log())


@pytest.mark.slow
def test_the_seed_decides_the_weights_and_the_workers_do_not(project):
    project.train("seed=5", run="one")
    project.train("seed=5", "worker_num=2", run="same")
    project.train("seed=6", run="other")
    assert same_weights(project.weights(run="one"), project.weights(run="same"))
    assert not same_weights(project.weights(run="one"), project.weights(run="other"))


@pytest.mark.slow
def test_evaluation_leaves_training_as_it_would_have_been(project):
    project.train(run="plain")
    project.train("eval_loss=true", run="evaluated", validate=True)
    for name in ("model_final.pdparams", "model_final.pdema"):
        assert same_weights(project.weights(name, "plain"), project.weights(name, "evaluated"))


def test_pdparams_holds_the_ema_and_pdema_the_raw_weights(project):
    live = {}
    trainer = project.trainer()
    trainer.register_callbacks([At(12, lambda run, _: live.update(model_arrays(run.model)))])
    trainer.train()
    assert same_weights(project.weights("model_final.pdema"), live)
    assert not same_weights(project.weights(), live)
    assert same_weights(project.weights(), model_arrays(trainer.model))


def test_without_ema_there_is_no_pdema(project):
    project.train("use_ema=false")
    assert not list(project.folder().glob("*.pdema"))


@pytest.mark.slow
def test_the_best_model_scores_again_what_training_logged(project):
    project.train("epoch=6", validate=True)
    trainer = project.trainer(mode="eval")
    trainer.load_weights(project.folder() / "best_model")
    best = max(row["bbox_ap"] for row in project.rows("eval"))
    assert trainer.evaluate()["bbox_ap"] == best > 0


def test_an_error_in_evaluation_leaves_the_raw_weights_in_the_model(project):
    class Broken:
        def score(self, dataset, detections):
            raise ZeroDivisionError

    live = {}
    trainer = project.trainer()
    trainer.register_metrics([Broken()])
    trainer.register_callbacks([At(4, lambda run, _: live.update(model_arrays(run.model)))])
    with pytest.raises(ZeroDivisionError):
        trainer.train(validate=True)
    assert same_weights(model_arrays(trainer.model), live)
    assert same_weights(project.weights("step_4.pdema"), live)


def test_hooks_run_in_order(project):
    calls = []

    class Recorder(Callback):
        pass

    hooks = ["train_begin", "epoch_begin", "step_begin", "step_end"]
    hooks += ["eval_begin", "eval_end", "epoch_end"]
    for hook in [*hooks, "train_end"]:
        setattr(Recorder, f"on_{hook}", lambda self, state, hook=hook: calls.append(hook))
    project.train("epoch=1", "TrainReader.batch_size=16", callbacks=[Recorder()], validate=True)
    assert calls == [*hooks, "train_end"]


def test_checkpoints_are_saved_after_the_callbacks_and_before_close(project):
    calls = []

    class Recorder(Callback):
        def on_event(self, event, state):
            calls.extend([event.name] if isinstance(event, Saved) else [])

        def close(self):
            calls.append("close")

    for hook in ("step_end", "eval_end", "epoch_end", "train_end"):
        setattr(Recorder, f"on_{hook}", lambda self, state, hook=hook: calls.append(hook))
    options = ("epoch=1", "TrainReader.batch_size=16", "snapshot_steps=1")
    project.train(*options, callbacks=[Recorder()], validate=True)
    in_epoch = ["step_end", "step_1", "eval_end", "epoch_end", "best_model"]
    assert calls == [*in_epoch, "train_end", "model_final", "close"]


def test_an_error_in_on_train_end_does_not_prevent_the_last_save(project):
    with pytest.raises(ZeroDivisionError):
        project.train("epoch=1", callbacks=[At(4, lambda *_: 1 / 0, "on_train_end")])
    assert project.checkpoints() == ["model_final"]


def test_the_training_data_is_scanned_once_however_often_the_config_changes(project):
    project.interrupt(1, "pixel_scale=255")
    trainer = project.trainer()
    with mock.patch("ppdet_lite.engine.trainer.DataFit", wraps=DataFit) as find:
        built_first = trainer.workspace
        trainer.resume_weights("auto")
        assert trainer.workspace is not built_first and find.call_count == 1


def test_a_callback_can_finish_a_run_early(project):
    def stop(run, state):
        raise StopTraining("enough")

    state = project.train(callbacks=[At(6, stop)], validate=True)
    assert (state.step, state.outcome) == (6, "finished")
    assert project.rows("eval")[-1]["step"] == 6
    assert "model_final" in project.checkpoints()
    assert "Stopping early: enough" in project.log()


@pytest.mark.slow
def test_accumulation_gives_the_update_of_the_larger_batch(project):
    whole = project.train(*PLAIN, run="whole")
    halves = project.train(*PLAIN, "TrainReader.batch_size=2", "accumulate_steps=2", run="halves")
    assert whole.step == halves.step == 12
    for name, array in project.weights(run="whole").items():
        np.testing.assert_allclose(project.weights(run="halves")[name], array, atol=1e-6)


@pytest.mark.slow
def test_an_earlier_run_is_replaced_only_when_asked(project):
    project.train("epoch=3")
    earlier = project.weights()
    (project.folder() / "mine.pdparams").write_bytes(b"kept")
    with pytest.raises(CheckpointError, match=r"earlier run.*resume_weights.*overwrite=True"):
        project.train("epoch=1")
    with pytest.raises(ConfigError, match="batch_size"):
        project.train("TrainReader.batch_size=99", overwrite=True)
    assert same_weights(project.weights(), earlier)
    project.train("epoch=1", overwrite=True)
    assert project.checkpoints() == ["mine", "model_final"]
    assert not list(project.folder().glob("replaced_*"))
    assert [row["step"] for row in project.rows()] == [1, 3]


def test_a_run_that_fails_in_its_first_step_has_not_destroyed_the_one_before(project):
    project.train()
    earlier = project.weights()
    with pytest.raises(ConfigError, match="loss_bx"):
        project.train("loss_weights.loss_bx=2", overwrite=True)
    assert same_weights(project.weights("replaced_1/model_final.pdparams"), earlier)


def test_a_run_finished_between_two_evaluations_is_evaluated(project):
    def stop(run, state):
        raise StopTraining("enough")

    project.train("eval_epoch=3", callbacks=[At(4, stop, "on_epoch_end")], validate=True)
    assert [row["step"] for row in project.rows("eval")] == [4]
    assert "best_model" in project.checkpoints()


def test_the_validation_loss_is_the_same_each_time(project):
    trainer = project.trainer("eval_loss=true", mode="eval")
    assert trainer.evaluate()["loss"] == trainer.evaluate()["loss"]


@pytest.mark.parametrize(
    "option", ["ema_black_list=[nothing]", "profiler_options='batch_range=[50, 60]'"]
)
def test_a_key_that_would_have_no_effect_is_refused(project, option):
    with pytest.raises(ConfigError, match=option.partition("=")[0]):
        project.train(option, "epoch=1")
    assert not project.folder().exists()


def test_vdl_log_dir_turns_visualdl_on_unless_it_is_stated_off(project):
    project.train("vdl_log_dir=boards", "epoch=1")
    project.train("vdl_log_dir=unused", "use_vdl=false", "epoch=1", run="other")
    assert [file.parent.name for file in project.root.glob("*/vdlrecords.*")] == ["boards"]


def test_freezing_a_backbone_with_no_pretrained_weights_is_refused(project):
    with pytest.raises(ConfigError, match="stay random"):
        project.train("freeze=[backbone.conv]")


@pytest.mark.slow
def test_two_runs_cannot_share_a_folder(project):
    def start_another(run, state):
        with pytest.raises(CheckpointError, match="Another run is using"):
            project.train(overwrite=True)

    assert project.train(callbacks=[At(5, start_another)]).step == 12
    assert project.checkpoints() == ["0", "1", "model_final"]


@pytest.mark.slow
def test_two_trainers_share_nothing(project):
    narrow, wide = project.trainer("Toy.width=2", run="a"), project.trainer("Toy.width=6", run="b")
    assert wide.model.box_head.weight.shape == [96, 4]
    narrow.train()
    project.train("Toy.width=2", run="alone")
    assert same_weights(project.weights(run="a"), project.weights(run="alone"))


def test_a_program_written_for_paddledetection(project):
    class Steps(Callback):
        def __init__(self, model):
            super().__init__(model)
            self.seen = []

        def on_step_end(self, status):
            self.seen.append((status["mode"], status["epoch_id"], status["step_id"]))

    cfg = load_current_config(project.config_file)
    assert create("TrainReader").batch_size == 4
    trainer = Trainer(cfg, mode="train")
    trainer.register_callbacks([steps := Steps(trainer)])
    trainer.load_weights(cfg.pretrain_weights)
    trainer.train(validate=True)
    assert steps.seen[3:5] == [("train", 0, 3), ("train", 1, 0)]


def test_amp_without_a_gpu_warns_and_uses_float32(project, caplog, monkeypatch):
    monkeypatch.setattr("ppdet_lite.hardware.device.gpu_count", lambda: 0)
    monkeypatch.setattr("ppdet_lite.modeling.ops.onednn.bfloat16_instructions", lambda: None)
    assert project.train("amp=true", "epoch=1").step == 4
    assert "AMP needs a GPU" in caplog.text


def test_the_config_of_an_old_run_builds_its_model_despite_stale_class_names(project):
    def classes(name, count):
        file = project.config_file.with_name(name)
        names = f"num_classes: 2\nclass_names: {[f'c{n}' for n in range(count)]}\n"
        file.write_text(project.config_file.read_text() + names)
        return Trainer(load_config(file), "eval").classes

    assert len(classes("config.yml", 80)) == 2
    for name, count in ("mine.yml", 80), ("config.yml", 5):
        with pytest.raises(ConfigError, match=f"class_names has {count}"):
            classes(name, count)


def test_no_results_are_written_if_the_last_checkpoint_fails(project, monkeypatch):
    monkeypatch.setattr(Checkpointer, "_save_last", mock.Mock(side_effect=OSError("full")))
    with pytest.raises(OSError, match="full"):
        project.train("epoch=2", "plot_results=true")
    assert not (project.folder() / "results.png").exists()
