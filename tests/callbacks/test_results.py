"""Which model counts as the best, and what a run shows of its results."""

import io
import shlex
import struct
import sys

import pytest
from tensorboardX.proto.event_pb2 import Event
from visualdl import LogReader

from ppdet_lite.cli import main
from ppdet_lite.metrics import Scores
from tests.engine.project import At, Counter, same_weights


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Named:
    def __init__(self, name, **more):
        self.scores = (Scores({name: value}, **more) for value in (0.5, 0.9, 0.1))

    def score(self, dataset, detections):
        return next(self.scores)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "more", "best"),
    [
        ("glossy_ap", {}, "1"),
        ("val_loss", {}, "model_final"),
        ("top1_error", {}, "model_final"),
        ("misses", {"lower_is_better": frozenset({"misses"})}, "model_final"),
    ],
)
def test_lower_is_better_only_for_a_loss_an_error_or_where_stated(project, name, more, best):
    trainer = project.trainer(f"best_metric={name}")
    trainer.register_metrics([Named(name, **more)])
    trainer.train(validate=True)
    assert same_weights(project.weights("best_model.pdparams"), project.weights(f"{best}.pdparams"))


class Renamed(Counter):
    pass


@pytest.mark.slow
def test_unused_callback_state_gives_a_warning(project):
    project.interrupt(5, callbacks=[Counter()])
    project.train(callbacks=[Renamed()], resume="auto")
    assert "state_key = 'Counter'" in project.log()


@pytest.mark.slow
def test_a_renamed_callback_gets_its_state_by_its_state_key(project):
    project.interrupt(5, callbacks=[Counter()])
    renamed = Renamed()
    renamed.state_key = "Counter"
    project.train(callbacks=[renamed], resume="auto")
    assert renamed.steps == 12


@pytest.mark.slow
def test_a_terminal_gets_one_line_for_each_evaluation(project, monkeypatch):
    monkeypatch.setattr(sys, "stdout", terminal := Terminal())
    assert main(["train", *project.arguments(), "--eval"]) == 0
    shown = terminal.getvalue()
    for line in ("Average Precision", "Eval iter", "Best test", "Total sample", "Save checkpoint"):
        assert line not in shown and line in project.log()
    assert shown.count(": val bbox_ap ") == 3
    assert main(["eval", *project.arguments()]) == 0
    assert "Average Precision" in terminal.getvalue()


@pytest.mark.slow
def test_a_run_ends_with_its_best_score_weights_time_and_next_command(project, capsys):
    project.interrupt(9, validate=True, run="my runs")
    arguments = project.arguments("eval_report=true", run="my runs")
    capsys.readouterr()
    assert main(["train", *arguments, "--eval", "-r", "auto"]) == 0
    output = capsys.readouterr().out
    assert "Best test bbox ap is" in output and "Average Precision" in output
    time, score, weights, command = output.splitlines()[-4:]
    best = max(project.rows("eval", "my runs"), key=lambda row: row["bbox_ap"])
    assert "in 0:" in time and f"{best['bbox_ap']:.3f}, at epoch {best['epoch'] + 1}/3" in score
    assert weights.endswith("best_model.pdparams")
    assert main(shlex.split(command)[2:]) == 0
    assert list(project.root.glob("output_inference/*/infer_cfg.yml"))


@pytest.mark.slow
def test_dashboards_that_are_open_across_a_resume_show_the_new_steps(project):
    options = ("use_vdl=true", "use_tensorboard=true", "picture_iter=3")
    project.train(*options)
    visualdl = LogReader(logdir=str(project.folder()))
    scalars = visualdl.data_manager.get_reservoir("scalar")
    [events] = project.folder().glob("*.tfevents.*")
    offset = events.stat().st_size

    refresh = [At(step, lambda *_: visualdl.load_new_data()) for step in range(5, 13)]
    project.train(*options, "log_iter=1", resume=project.folder() / "0", callbacks=refresh)
    steps = [one.id for one in scalars.get_items(str(project.folder()), "train%loss")]
    assert steps == [1, 3, 5, 7, 9, 11, *range(5, 13)]

    rest, read = io.BytesIO(events.read_bytes()[offset:]), []
    while header := rest.read(12):
        read.append(Event.FromString(rest.read(struct.unpack("<Q", header[:8])[0] + 4)[:-4]))
    assert (read[0].session_log.status, read[0].step) == (read[0].session_log.START, 5)
    losses = [one.step for one in read for value in one.summary.value if value.tag == "train/loss"]
    assert losses == list(range(5, 13))
