import gc
import pickle
import shlex
import weakref
from pathlib import Path

import numpy as np
import paddle
import pytest

from ppdet_lite.cli.train import resume_command
from ppdet_lite.errors import CheckpointError, ConfigError
from tests.engine import toy
from tests.engine.launching import run
from tests.engine.project import At, Counter, same_weights


def final_bytes(project, run):
    return [
        (project.folder(run) / f"model_final.{end}").read_bytes() for end in ("pdparams", "pdema")
    ]


def losses(project, run):
    return [(row["kind"], row["step"], row.get("loss")) for row in project.rows(run=run)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "hook"),
    [
        (0, "on_train_begin"),
        (1, "on_step_end"),
        (4, "on_step_end"),
        (4, "on_eval_end"),
        (4, "on_epoch_end"),
        (6, "on_step_begin"),
        (12, "on_step_end"),
    ],
)
def test_a_resume_is_exact_wherever_the_run_stopped(project, step, hook):
    options = ("cycle_epoch=2", "TrainReader.batch_size=2", "accumulate_steps=2")
    project.train(*options, run="uninterrupted", validate=True)
    project.interrupt(step, *options, hook=hook, validate=True)
    project.train(*options, "worker_num=2", resume="auto", validate=True)
    assert final_bytes(project, "output") == final_bytes(project, "uninterrupted")
    assert losses(project, "output") == losses(project, "uninterrupted")
    assert "no longer exact" not in project.log()


@pytest.mark.slow
def test_commands_stopped_by_signals_resume_exactly(project):
    project.train(run="uninterrupted")
    shared_memory = set(Path("/dev/shm").glob("paddle*"))
    options = ("worker_num=2", "snapshot_steps=3")
    stops = [(2, "SIGTERM", 143), (5, "SIGINT", 130), (10, "SIGKILL", -9)]
    for step, which, status in stops:
        fault = f"callbacks=[SendSignal: {{step: {step}, which: {which}}}]"
        command = [*project.command("train", *options, fault), "-r", "auto"]
        stopped = run(command, project.root)
        assert (stopped.status, stopped.orphans) == (status, []), stopped.ending
        assert "Traceback" not in stopped.output
        if which != "SIGKILL":
            assert shlex.split(stopped.output.splitlines()[-1]) == command
    assert set(Path("/dev/shm").glob("paddle*")) <= shared_memory
    project.train(resume="auto")
    assert "Resuming from " + str(project.folder() / "step_9") in project.log()
    assert final_bytes(project, "output") == final_bytes(project, "uninterrupted")


def test_the_printed_command_resumes_and_does_not_overwrite():
    words = ["ppdet-lite", "train", "-r", "old", "--overwrite", "--resume=x", "-c", "a b.yml"]
    assert resume_command(words) == "ppdet-lite train -c 'a b.yml' -r auto"


@pytest.mark.slow
def test_the_resumed_checkpoint_is_not_kept_in_memory(project):
    def check(run, state):
        gc.collect()
        assert checkpoint() is None

    project.interrupt(1, "epoch=1")
    trainer = project.trainer("epoch=1")
    trainer.resume_weights("auto")
    checkpoint = weakref.ref(trainer.resume_point.checkpoint)
    trainer.register_callbacks([At(2, check)])
    assert trainer.train().step == 4


def test_auto_starts_afresh_and_says_so(project):
    assert project.train(resume="auto").step == 12
    assert "starts afresh" in project.log()


def test_a_path_takes_that_checkpoint_into_another_folder(project):
    project.train(run="lr0.01")
    state = project.train(resume=project.folder("lr0.01") / "0.pdparams")
    assert losses(project, "output") == losses(project, "lr0.01") and state.step == 12
    assert final_bytes(project, "output") == final_bytes(project, "lr0.01")
    with pytest.raises(CheckpointError, match="Did you mean 'model_final'"):
        project.train(resume=project.folder() / "model_finel")


def test_a_finished_run_can_be_lengthened_and_the_log_says_what_changed(project):
    project.train()
    assert project.train("epoch=4", resume="auto").step == 16
    assert "epoch from 3 to 4" in project.log() and "no longer exact" in project.log()


def test_a_finished_run_is_left_as_it_is(project):
    project.train()
    names = ("model_final.pdparams", "model_final.pdema", "config.yml", "metrics.jsonl")
    before = [(project.folder() / name).read_bytes() for name in names]
    project.train("use_ema=false", "LearningRate.base_lr=0.5", resume="auto")
    assert [(project.folder() / name).read_bytes() for name in names] == before
    assert "already finished" in project.log()


@pytest.mark.slow
@pytest.mark.parametrize("home", ["output", "first"])
def test_resuming_an_earlier_checkpoint_keeps_later_ones_and_the_records_complete(project, home):
    project.train(run=home, validate=True)
    if home != "output":
        project.train(resume=project.folder(home) / "0", validate=True)
    final = final_bytes(project, "output")[0]
    project.interrupt(4, resume=project.folder(home) / "0", hook="on_train_begin", validate=True)
    assert (project.folder() / "superseded_1" / "model_final.pdparams").read_bytes() == final
    project.train("LearningRate.base_lr=0.1", resume="auto", validate=True)
    assert [row["step"] for row in project.rows("train")] == [1, 3, 5, 7, 9, 11]


def test_a_checkpoint_saved_while_a_resume_began_is_not_ignored(project):
    project.interrupt(5)
    late = project.trainer()
    late.resume_weights("auto")
    project.interrupt(11, resume="auto")
    with pytest.raises(CheckpointError, match="Run it again"):
        late.train()
    assert "step_11" in project.checkpoints()


@pytest.mark.slow
@pytest.mark.parametrize("has_score", [True, False])
def test_paddledetections_best_model_survives_a_resume_in_its_folder(project, has_score):
    project.train("epoch=2", validate=True)
    for state in project.folder().glob("*.pdresume"):
        state.unlink()
    if has_score:
        paddle.save({"metric": 0.99, "epoch": 1}, str(project.folder() / "best_model.pdstates"))
    best = project.weights("best_model.pdparams")
    with pytest.raises(CheckpointError, match=r"resume_weights\(\S+/EPOCH"):
        project.train(resume="auto")
    project.train(resume=project.folder() / "0", validate=True)
    place = "" if has_score else "superseded_1/"
    assert same_weights(project.weights(f"{place}best_model.pdparams"), best)


@pytest.mark.slow
def test_a_resume_keeps_the_seed_and_the_threads(project):
    project.train("seed=3", "compute_threads=2", run="uninterrupted")
    project.interrupt(5, "seed=3", "compute_threads=2")
    project.train("compute_threads=null", resume="auto")
    assert project.log().count("2 threads") == 2
    assert same_weights(project.weights(), project.weights(run="uninterrupted"))


@pytest.mark.slow
def test_the_best_model_survives_a_resume_from_before_it(project):
    project.train("best_metric=mine", scores=[0.1, 0.9, 0.2])
    best = project.weights("best_model.pdparams")
    assert same_weights(best, project.weights("1.pdparams"))

    for run_name in ("output", "elsewhere"):
        options = ("best_metric=mine", "LearningRate.base_lr=0.1")
        project.train(*options, scores=[0.3, 0.9], resume=project.folder() / "0", run=run_name)
        assert same_weights(project.weights("best_model.pdparams", run_name), best)


def test_callbacks_get_their_state_back_and_one_that_cannot_be_saved_costs_nothing(project):
    class Unsaveable(Counter):
        def state_dict(self):
            return {"function": print} if self.steps else {}

    (unsaveable := Unsaveable()).steps = 1
    with pytest.raises(ConfigError, match="Unsaveable"):
        project.train(callbacks=[unsaveable])

    project.interrupt(5, callbacks=[Counter(), Unsaveable()])
    project.train(callbacks=[counter := Counter()], resume="auto")
    assert counter.steps == 12
    assert "callback Unsaveable cannot be saved" in project.log()


def test_other_classes_are_refused_with_the_way_to_fine_tune(project, monkeypatch):
    project.train("epoch=1")
    monkeypatch.setattr(toy, "COLOURS", {"pink": (230, 30, 30), "blue": (30, 30, 230)})
    toy.write_split(project.data, "train", 16)
    with pytest.raises(CheckpointError, match="pretrain_weights="):
        project.train(resume="auto")


def test_paddledetections_checkpoint_resumes_as_far_as_it_holds_state(project):
    trainer = project.trainer()
    model = trainer.model
    optimizer = paddle.optimizer.AdamW(0.01, parameters=model.parameters())
    sum(p.sum() for p in model.parameters() if not p.stop_gradient).backward()
    optimizer.step()
    stem = project.root / "theirs" / "1"
    for suffix in ("pdparams", "pdema"):
        paddle.save(model.state_dict(), f"{stem}.{suffix}")
    counts = {"last_epoch": 2, "LR_Scheduler": {"last_epoch": 8, "last_lr": 0.01}}
    paddle.save(optimizer.state_dict() | counts, f"{stem}.pdopt")

    seen = {}
    note = At(8, lambda run, _: seen.update(run.model.state_dict()), "on_train_begin")
    assert project.train(resume=stem, callbacks=[note]).step == 12
    assert seen and "It lacks the random state" in project.log()

    Path(f"{stem}.pdopt").unlink()
    assert project.train(resume=stem, run="bare").step == 12
    assert "It lacks the optimizer's state" in project.log("bare")


def test_weights_alone_do_not_silently_restart_at_epoch_0(project):
    arrays = {name: np.array(value) for name, value in project.trainer().model.state_dict().items()}
    (project.root / "found.pdparams").write_bytes(pickle.dumps(arrays))
    with pytest.raises(CheckpointError, match="pretrain_weights="):
        project.train(resume="found")
