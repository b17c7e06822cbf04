"""Programs written against a release, and the files that it wrote, keep working.

Never write `format_1` again: it stands for what users have on their disks.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import ppdet_lite
from ppdet_lite.checkpoint.format import read_checkpoint
from tests.needs import require
from tests.release import surface

FORMAT_1 = Path(__file__).with_name("format_1")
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
