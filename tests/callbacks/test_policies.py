from dataclasses import replace

import pytest

from ppdet_lite.engine import Every, State
from ppdet_lite.engine.step import RankStatus
from ppdet_lite.errors import ConfigError
from tests.engine import toy
from tests.engine.project import same_weights


@pytest.fixture
def quarter_hour_steps(monkeypatch):
    monkeypatch.setattr(
        "ppdet_lite.engine.loop.TrainLoop._rank_status",
        lambda loop, batches: RankStatus(900.0 * (loop.state.step + 1), loop.stop.requested),
    )


def test_a_trigger_in_minutes_fires_once_in_each_period():
    seconds = [0, 50, 70, 110, 250, 260]
    states = [
        replace(State(1, 9), previous_seconds=before, seconds=now)
        for before, now in zip(seconds, seconds[1:], strict=False)  # noqa: RUF007
    ]
    assert [Every(minutes=1).after_step(one) for one in states] == [False, True, False, True, False]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "kept"),
    [
        (["epoch=6", "keep_last=2"], ["3", "4"]),
        (["snapshot_steps=3"], ["0", "1", "step_12", "step_9"]),
    ],
)
def test_old_checkpoints_are_removed(project, options, kept):
    project.train(*options)
    assert project.checkpoints() == sorted([*kept, "model_final"])


def test_snapshots_by_minutes_and_one_kept_every_two_hours(project, quarter_hour_steps):
    options = ("epoch=7", "snapshot_epoch=99", "snapshot_minutes=45", "keep_every_hours=2")
    project.train(*options, "keep_last=1")
    assert project.checkpoints() == ["model_final", "step_18", "step_24", "step_27", "step_9"]


def test_evaluation_has_an_interval_of_its_own(project):
    project.train("epoch=5", "eval_epoch=2", "snapshot_epoch=3", validate=True)
    assert [row["epoch"] for row in project.rows("eval")] == [1, 3, 4]
    assert project.checkpoints() == ["2", "best_model", "model_final"]


@pytest.mark.slow
def test_best_metric_may_be_the_loss_on_a_second_validation_set(project):
    toy.write_split(project.data, "night", 5)
    night = "eval_datasets.night={name: COCODataSet, dataset_dir: data, anno_path: night.json}"
    project.train(night, "eval_loss=true", "best_metric=night/loss", "epoch=4", validate=True)
    rows = project.rows("eval")
    assert all(row["night/loss"] != row["loss"] and "night/bbox_ap" in row for row in rows)
    epoch = min(rows, key=lambda row: row["night/loss"])["epoch"]
    name = "model_final" if epoch == 3 else epoch
    assert same_weights(project.weights("best_model.pdparams"), project.weights(f"{name}.pdparams"))


@pytest.mark.parametrize(
    ("option", "message"), [("best_metric=loss", "eval_loss"), ("best_metric=x/bbox_ap", "no 'x'")]
)
def test_an_unavailable_best_metric_is_refused_before_training(project, option, message):
    with pytest.raises(ConfigError, match=message):
        project.train(option, validate=True)
    assert not project.folder().exists()


@pytest.mark.slow
def test_patience_is_counted_across_a_resume(project):
    options = ("epoch=20", "best_metric=mine", "patience=3", "min_delta=0.05")
    project.interrupt(14, *options, scores=[0.1, 0.5, 0.4])
    state = project.train(*options, scores=[0.54, 0.5], resume="auto")
    assert (state.epoch, state.outcome) == (4, "finished")
    assert "mine has not improved in 3 evaluations" in project.log()
    assert project.train(*options, scores=[0.9], resume="auto").step == state.step


def test_patience_without_evaluation_is_refused(project):
    with pytest.raises(ConfigError, match="patience needs evaluations"):
        project.train("patience=3")


def test_a_time_budget_counts_all_resumes_and_ends_with_a_scored_model(project, quarter_hour_steps):
    project.interrupt(3, "max_hours=1.5", validate=True)
    state = project.train("max_hours=1.5", validate=True, resume="auto")
    assert (state.step, project.rows("eval")[-1]["step"]) == (6, 6)
    assert "model_final" in project.checkpoints()
