"""A run resumes from its config, its weights or its folder, but only on the same data."""

import json
import shutil
from pathlib import Path

import pytest

import ppdet_lite
from ppdet_lite import UserError
from ppdet_lite.checkpoint import read_weights
from tests.engine import toy
from tests.engine.project import same_weights
from tests.jobs.commands import QUICK, SMALL_IMAGES, command, run, unsplit

WAYS = {
    "config": lambda folder: command("train", "-c", folder / "config.yml", "-r", "auto"),
    "folder": lambda folder: command("train", "-r", folder),
    "weights": lambda folder: command("train", "-o", f"weights={folder}/step_6", "-r", "auto"),
    "load weights": lambda folder: ppdet_lite.load(folder / "step_6").train(
        resume=True, validate=False
    ),
    "load folder": lambda folder: ppdet_lite.load(folder).train(resume=True, validate=False),
    "load config": lambda folder: ppdet_lite.load(folder / "config.yml").train(
        resume=True, validate=False
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_each_way_equals_an_uninterrupted_run(project, way):
    project.train(run="uninterrupted")
    project.interrupt(6, run="runs")
    WAYS[way](project.folder("runs"))
    assert "step 6" in project.log("runs") and "no longer exact" not in project.log("runs")
    assert same_weights(project.weights(run="runs"), project.weights(run="uninterrupted"))
    assert not project.folder().exists()


@pytest.mark.slow
def test_a_bundled_config_resumes_with_the_data_and_overrides_of_its_run(project):
    photos = unsplit(project.root / "photos", 6)
    start = ["--data", photos, "-o", *QUICK, *SMALL_IMAGES, "pretrain_weights=", "epoch=1"]
    assert command("train", "-c", "picodet_xs_320", *start, "eval_size=[64, 64]") == 0
    assert command("train", "-c", "picodet_xs_320", "-r", "auto", "-o", "epoch=2") == 0
    log = Path("output/picodet_xs_320/train.log").read_text()
    assert "Changed since the checkpoint: epoch from 1 to 2." in log
    assert list(read_weights("output/picodet_xs_320/model_final").config["eval_size"]) == [64, 64]


@pytest.mark.slow
def test_a_call_resumes_from_the_checkpoint_that_it_names(project):
    project.train(run="uninterrupted")
    project.interrupt(6, run="runs")
    model = ppdet_lite.load(project.config_file)
    model.train(resume=project.folder("runs") / "step_6", validate=False)
    assert "step 6" in project.log()
    assert same_weights(project.weights(), project.weights(run="uninterrupted"))


def test_weights_alone_cannot_resume(project):
    project.interrupt(6, run="runs")
    copy = shutil.copy(project.folder("runs") / "step_6.pdparams", "mine.pdparams")
    with pytest.raises(UserError, match=r"no \.pdresume.*leave out resume"):
        ppdet_lite.load(copy).train(resume=True)


@pytest.mark.slow
def test_a_script_that_fine_tunes_starts_and_resumes_with_the_same_call(project):
    project.train("epoch=1", run="first")
    for epochs in (1, 2):
        model = ppdet_lite.load(project.folder("first") / "model_final", worker_num=0)
        model.train(project.data, resume=True, save_dir="second", epoch=epochs)
    assert [row["epoch"] for row in project.rows("eval", run="second")] == [0, 1]
    assert "Resuming" not in project.log("first")


def relabel(data):
    labels = json.loads((data / "train.json").read_text())
    labels["annotations"][0]["bbox"][0] += 1
    (data / "train.json").write_text(json.dumps(labels))


def other_images(data):
    toy.write_split(data, "other", 16)
    (data / "other.json").replace(data / "train.json")


CHANGES = {
    "other images": other_images,
    "more images": lambda data: toy.write_split(data, "train", 17),
    "fewer images": lambda data: toy.write_split(data, "train", 8),
    "other labels": relabel,
    "other validation": lambda data: toy.write_split(data, "val", 9),
}


@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES)
def test_other_data_is_refused(project, capsys, change):
    assert run(project, "train", "--eval", "--data", project.data, options=["epoch=1"]) == 0
    before = (project.folder() / "best_model.pdparams").read_bytes()
    other = shutil.copytree(project.data, project.root / "other")
    CHANGES[change](other)
    assert run(project, "train", "--eval", "--data", other, "-r", "auto", options=["epoch=2"]) == 2
    assert "pretrain_weights=" in capsys.readouterr().err
    assert (project.folder() / "best_model.pdparams").read_bytes() == before


def test_the_order_of_a_transforms_arguments_is_no_change(project):
    reader = "TestReader.sample_transforms=[Resize: {%s, %s}, NormalizeImage: {}]"
    arguments = "target_size: [32, 32]", "keep_ratio: false"
    project.interrupt(11, reader % arguments)
    assert project.train(reader % arguments[::-1], resume="auto").step == 12
    assert "Changed since" not in project.log()


@pytest.mark.slow
def test_data_that_only_moved_resumes_exactly(project):
    photos = unsplit(project.root / "photos", 30)
    options = ["epoch=3", "snapshot_steps=4", "keep_last=20"]
    assert run(project, "train", "--data", photos, options=options, run="uninterrupted") == 0
    moved = photos.rename(project.root / "moved")
    resume = "-r", project.folder("uninterrupted") / "step_4"
    assert run(project, "train", "--data", moved, *resume, options=options) == 0
    assert "no longer exact" not in project.log()
    assert same_weights(project.weights(), project.weights(run="uninterrupted"))


def test_a_damaged_image_may_be_replaced(project):
    image = project.data / "train_3.png"
    content = image.read_bytes()
    image.write_bytes(content[:100])
    project.interrupt(6, "max_bad_image_share=0.1")
    image.write_bytes(content)
    assert project.train("max_bad_image_share=0.1", resume="auto").step == 12
    assert "no longer exact" in project.log()
