"""The config.yml in a run's folder refers to that folder, wherever it is moved."""

import shutil

from ppdet_lite.cli import main
from ppdet_lite.config import load_config


def test_a_run_resumes_from_its_config_after_its_folder_moved(project, monkeypatch):
    project.train("epoch=1")
    moved = project.root / "archive" / "first try"
    shutil.move(project.folder(), moved)
    monkeypatch.chdir(moved)
    assert main(["train", "-c", "config.yml", "-r", "auto", "-o", "epoch=2"]) == 0
    log = (moved / "train.log").read_text()
    assert log.count("Epoch: [0]") == log.count("Epoch: [1]") == 2
    assert not any((project.root / "output").iterdir())


def test_a_copy_elsewhere_is_named_by_its_own_stem(project):
    project.train("epoch=1")
    own = project.folder() / "config.yml"
    assert load_config(own).filename == "toy"
    assert load_config(shutil.copy(own, project.root)).filename == "config"
    assert load_config(shutil.copy(own, project.folder() / "longer.yml")).filename == "longer"
