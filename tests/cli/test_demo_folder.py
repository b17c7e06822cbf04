"""The demo replaces an earlier demo, and nothing else."""

import pytest

from ppdet_lite.cli import demo, main


@pytest.fixture
def stages(monkeypatch):
    """Record the demo's commands instead of running them, and draw only a few images."""
    commands = []
    monkeypatch.setattr(demo, "main", commands.append)
    monkeypatch.setattr(demo, "_IMAGES", dict.fromkeys(demo._IMAGES, 2))
    return commands


@pytest.mark.parametrize(
    "name",
    [
        "data/train.json",
        "data/val/001.jpg",
        "pictures/001.jpg",
        "shapes/model_final.pdparams",
        "export/shapes/model.onnx",
    ],
)
def test_a_users_file_is_kept_and_nothing_is_done(tmp_path, capsys, stages, name):
    mine = tmp_path / name
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    assert main(["demo", "--output_dir", str(tmp_path)]) == 2
    assert str(mine.parent) in capsys.readouterr().err and not stages
    assert mine.read_text() == "mine"
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [mine]


def test_the_demo_runs_again_until_its_labels_are_edited(tmp_path, stages):
    command = ["demo", "--output_dir", str(tmp_path)]
    assert main(command) == 0
    (tmp_path / "shapes").mkdir()
    (tmp_path / "shapes/model_final.pdparams").touch()
    assert main(command) == 0
    (tmp_path / "data/val.json").write_text("{}")
    assert main(command) == 2
