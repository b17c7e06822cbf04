"""Programs written against a release, and the files that it wrote, keep working.

Never write `format_1` (of 0.1.0) or `format_2` (of 0.2.0) again: they stand for what users have on
their disks. A new format or version gets a new fixture.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import ppdet_lite
from ppdet_lite.checkpoint.artifacts import is_ours
from ppdet_lite.checkpoint.format import read_checkpoint
from ppdet_lite.cli import main
from ppdet_lite.config import load_config
from ppdet_lite.engine import Trainer
from tests.engine import objectives  # noqa: F401  Registers MeanTeacher.
from tests.engine.project import At, same_weights
from tests.needs import require
from tests.release import surface

FORMAT_1 = Path(__file__).with_name("format_1")
FORMAT_2 = Path(__file__).with_name("format_2")
EXPECTED = json.loads((FORMAT_1 / "expected.json").read_text())


def test_nothing_public_has_gone_or_come_unnoticed():
    pinned, present = set(surface.PINNED.read_text().splitlines()), set(surface.lines())
    assert sorted(pinned - present) == [], "users' programs rely on these"
    assert sorted(present - pinned) == [], "to promise these: python -m tests.release.surface"


@pytest.mark.parametrize("source", ["step_6.pdparams", "onnx", "paddle"])
def test_weights_and_exports_of_format_1_predict_as_they_did(source):
    if source == "paddle":
        require("paddle3")
    result = ppdet_lite.load(FORMAT_1 / source).predict(FORMAT_1 / "image.png", threshold=0)
    assert result.names == EXPECTED["names"]
    np.testing.assert_allclose(result.to_numpy(), EXPECTED["rows"], atol=1e-3)


def test_paddle_2_refuses_onnx_at_once(project, monkeypatch):
    monkeypatch.setattr("ppdet_lite.paddle_api.is_paddle_2", lambda: True)
    with pytest.raises(ppdet_lite.UserError, match="needs Paddle 3"):
        ppdet_lite.load(FORMAT_1 / "step_6.pdparams").export(format="onnx")


def test_a_checkpoint_of_format_1_resumes_with_all_its_state(project):
    project.folder().mkdir(parents=True)
    for file in FORMAT_1.glob("step_6.*"):
        shutil.copy(file, project.folder())
    project.interrupt(6, resume="auto", hook="on_epoch_begin")
    assert "step 6, with 2 of epoch 1's 4 steps done" in project.log()
    assert "lacks" not in project.log()

    project.train("snapshot_steps=7", "keep_last=9", resume="auto")
    before, after = (read_checkpoint(project.folder() / f"step_{n}").state for n in (6, 7))
    assert after["ema"]["updates"] == before["ema"]["updates"] + 1 == 7
    power = "box_head.bias/beta1_pow_acc"
    assert after["optimizer"][power] == pytest.approx(0.9 * before["optimizer"][power])


@pytest.mark.parametrize("source", ["run/step_3.pdparams", "keypoints.onnx", "rotated"])
def test_weights_and_exports_of_0_2_predict_as_they_did(source):
    if source == "rotated":
        require("paddle3")
    expected = json.loads((FORMAT_2 / "expected.json").read_text())[source]
    result = ppdet_lite.load(FORMAT_2 / source).predict(FORMAT_2 / "data/val_0.png", threshold=0)
    assert (result.names, result.extra.keys()) == (expected["names"], expected["extra"].keys())
    np.testing.assert_allclose(result.to_numpy(), expected["rows"], atol=1e-3)
    for name, values in expected["extra"].items():
        np.testing.assert_allclose(result.extra[name], values, atol=1e-3)


def test_a_checkpoint_of_format_2_resumes_with_all_its_state(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FORMAT_2, tmp_path / "copy"))
    before, seen = read_checkpoint(Path("run/step_3")), {}
    assert is_ours(Path("run/eval_report.json")), "by the index of outputs"
    trainer = Trainer(load_config("run/config.yml", ["eval_report=false"]), "train")
    note = At(3, lambda run, _: seen.update(run.objective.extra_state()), "on_train_begin")
    trainer.register_callbacks([note])
    trainer.resume_weights("auto")
    trainer.train(validate=True)
    log, after = Path("run/train.log").read_text(), read_checkpoint(Path("run/model_final"))
    assert "step 3, with 1 of epoch 1's 2 steps done" in log
    assert "lacks" not in log and "no longer exact" not in log
    assert same_weights(seen, before.state["objective"]["extra"])
    assert after.weights.history.image_hashes == before.weights.history.image_hashes
    assert after.state["ema"]["updates"] == 4
    power = "box_head.bias/beta1_pow_acc"
    assert after.state["optimizer"][power] == pytest.approx(0.9 * before.state["optimizer"][power])


def test_the_reports_and_metrics_of_each_release_are_compared(tmp_path, capsys):
    again = shutil.copytree(FORMAT_2 / "run", tmp_path / "again")
    runs = [FORMAT_1 / "run", FORMAT_2 / "run", again]
    assert main(["compare", *map(str, runs), "--output_dir", str(tmp_path), "--json"]) == 0
    entries = json.loads(capsys.readouterr().out)["runs"]
    for run, entry in zip(runs, entries, strict=True):
        report = json.loads((run / "eval_report.json").read_text())
        assert (entry["metrics"], entry["epochs"]) == (report["metrics"], 2)
        assert list(entry["class_ap"]) == ["red", "blue"]
    assert entries[2]["difference"], "from the matches that the report stores"


def test_label_choices_of_format_1_are_applied(tmp_path):
    flags = ["--data", FORMAT_2 / "data", "--choices", FORMAT_2 / "choices.json"]
    assert main(["fix-labels", *map(str, flags), "--output_dir", str(tmp_path)]) == 0
    [labels] = (json.loads(file.read_text()) for file in tmp_path.rglob("*train*.json"))
    assert [one["category_id"] for one in labels["annotations"]] == [2, 2, 1, 2]
