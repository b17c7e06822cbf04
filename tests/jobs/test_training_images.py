"""Evaluation leaves out the images that the model was trained on, unless the user names them."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ppdet_lite
from ppdet_lite import UserError
from ppdet_lite.checkpoint import read_weights
from tests.engine.project import Project
from tests.jobs.commands import command, run, scored_ids, unsplit

IMAGES = 40


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The toy, trained on a folder with no splits, and the ids of its training images."""
    toy = Project(tmp_path_factory.mktemp("trained"))
    toy.photos = unsplit(toy.root / "photos", IMAGES)
    model = ppdet_lite.load(toy.config_file)
    toy.best = model.train(toy.photos, epoch=2)
    evaluation = model.evaluate(split="train", output_eval=toy.root / "train")
    toy.seen = {one.image_id for one in evaluation.detections}
    toy.exported = model.export(toy.root / "exported")
    assert IMAGES / 2 < len(toy.seen) < IMAGES
    return toy


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def renamed(folder):
    [file] = folder.glob("*.json")
    labels = json.loads(file.read_text())
    for image in labels["images"]:
        name = f"IMG_{image['id']}.png"
        (folder / image["file_name"]).rename(folder / name)
        image["file_name"] = name
    file.write_text(json.dumps(labels))
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("count", [IMAGES, IMAGES + 7])
@pytest.mark.parametrize("how", ["weights", "copy", "export", "sliced", "call"])
def test_training_images_are_skipped_in_a_folder_that_was_renamed_moved_or_has_grown(
    trained, tmp_path, how, count
):
    data = renamed(unsplit(tmp_path / "moved", count))
    weights = ["-o", f"weights={trained.best}", "worker_num=0"]
    if how == "call":
        ppdet_lite.load(trained.exported).evaluate(data)
    else:
        flags = {
            "weights": weights,
            "copy": ["-o", f"weights={shutil.copy(trained.best, 'mine.pdparams')}", "worker_num=0"],
            "export": ["--model_dir", trained.exported],
            "sliced": [*weights, "--slice_infer"],
        }
        assert command("eval", "--data", data, *flags[how]) == 0
    assert scored_ids() >= set(range(1, IMAGES + 1)) - trained.seen
    assert not scored_ids() & trained.seen


@pytest.mark.parametrize("split", [None, "val"])
def test_training_images_are_skipped_in_a_folder_that_was_resized_and_converted(
    trained, tmp_path, split
):
    data = unsplit(tmp_path / "larger", IMAGES)
    labels = json.loads((data / "photo.json").read_text())
    for image in labels["images"]:
        file = data / image["file_name"]
        Image.open(file).resize((100, 100)).save(file.with_suffix(".jpg"))
        file.unlink()
        image.update(file_name=f"{file.stem}.jpg", width=100, height=100)
    for row in labels["annotations"]:
        row["bbox"] = [round(value * 100 / 32) for value in row["bbox"]]
    (data / "photo.json").write_text(json.dumps(labels))
    ppdet_lite.load(trained.exported).evaluate(data, split=split)
    assert scored_ids() and not scored_ids() & trained.seen


def test_other_images_under_the_same_names_are_all_scored(trained, tmp_path):
    data = unsplit(tmp_path / "other", IMAGES, "other")
    for file in data.iterdir():
        file.rename(data / file.name.replace("other", "photo"))
    (data / "photo.json").write_text((data / "photo.json").read_text().replace("other", "photo"))
    assert len(ppdet_lite.load(trained.best).evaluate(data).detections) == IMAGES


def test_results_that_include_a_training_image_are_scored_without_it(project):
    project.train("epoch=1")
    assert run(project, "eval") == 0
    shutil.copy(project.data / "train_0.png", project.data / "val_0.png")
    assert run(project, "eval", "--json_eval", options=["eval_report=true"]) == 0
    assert json.loads(Path("eval_report.json").read_text())["images"] == 6


def as_format_1(project, photos):
    """Weights whose split was drawn by name, and that do not list their training images."""
    from ppdet_lite.datasets.catalog import open_catalog
    from ppdet_lite.datasets.val_split import fingerprint

    drawn = {"split_of": fingerprint(open_catalog(photos).table("all"))}
    model = ppdet_lite.load(project.config_file)
    best = model.train(photos, epoch=1, TrainDataset=drawn, EvalDataset=drawn)
    entries = pickle.loads(best.read_bytes())
    description = json.loads(entries["ppdet_lite@@"].tobytes())
    description = {key: description[key] for key in ("format", "classes", "config")}
    description["config"]["TrainDataset"]["dataset_dir"] = str(photos)
    entries["ppdet_lite@@"] = np.frombuffer(json.dumps(description).encode(), np.uint8)
    Path("old.pdparams").write_bytes(pickle.dumps(entries))
    return ppdet_lite.load("old.pdparams", worker_num=0), model.evaluate().detections


@pytest.mark.slow
def test_weights_of_format_1_recover_their_training_split(project):
    photos = unsplit(project.root / "photos", 20)
    model, held_out = as_format_1(project, photos)
    held_out = {one.image_id for one in held_out}
    assert len(held_out) == 4
    model.evaluate(unsplit(project.root / "grown", 22))
    assert scored_ids() == held_out | {21, 22}
    model.evaluate(photos.rename(project.root / "moved"))
    assert scored_ids() == held_out
    with pytest.raises(UserError, match="have changed since"):
        model.evaluate(unsplit(photos, 22))


@pytest.mark.slow
def test_weights_of_format_1_are_fine_tuned_with_their_own_split(project):
    photos = unsplit(project.root / "photos", 20)
    model, held_out = as_format_1(project, photos)
    model.train(photos, epoch=1, save_dir="again")
    model.evaluate()
    assert scored_ids() == {one.image_id for one in held_out}


def test_training_images_are_skipped_in_a_data_set_of_the_config(trained):
    section = {"name": "COCODataSet", "dataset_dir": trained.photos, "anno_path": "photo.json"}
    model = ppdet_lite.load(trained.config_file, weights=trained.best)
    model.evaluate(eval_datasets={"photos": section})
    assert scored_ids("photos") == set(range(1, IMAGES + 1)) - trained.seen


@pytest.mark.slow
def test_the_user_may_name_the_training_images(trained):
    model = ppdet_lite.load(trained.best)
    assert len(model.evaluate(trained.photos, split="all").detections) == IMAGES
    assert len(model.evaluate(trained.photos, split="train").detections) == len(trained.seen)


def test_a_folder_of_training_images_alone_is_refused(project):
    model = ppdet_lite.load(project.config_file)
    model.train(epoch=1)
    with pytest.raises(UserError, match=r'trained on all the images.*split="all"'):
        model.evaluate(unsplit(project.root / "again", 16, "train"))
    assert len(model.evaluate(EvalDataset={"anno_path": "train.json"}).detections) == 16


def test_validation_leaves_out_a_copy_of_a_training_image(project):
    shutil.copy(project.data / "train_0.png", project.data / "val_0.png")
    state = project.train("epoch=1", validate=True)
    assert [one.image_id for one in state.evaluations[""].detections] == [2, 3, 4, 5, 6, 7]


@pytest.mark.slow
def test_fine_tuning_also_records_the_images_of_earlier_rounds(trained, tmp_path):
    model = ppdet_lite.load(trained.best)
    model.train(unsplit(tmp_path / "more", 12, "more"), epoch=1, save_dir="second")
    model.evaluate(trained.photos)
    assert scored_ids() == set(range(1, IMAGES + 1)) - trained.seen


def test_a_data_folder_that_names_no_split_is_scored_on_val(project):
    section = f"{{name: DataFolder, dataset_dir: {project.data}}}"
    text = project.config_file.read_text().splitlines()
    lines = [line for line in text if "Dataset:" not in line]
    sections = [f"TrainDataset: {section}", f"EvalDataset: {section}"]
    project.config_file.write_text("\n".join([*lines, *sections]))
    assert len(project.train("epoch=1", validate=True).evaluations[""].detections) == 7


def test_an_export_is_not_scored_with_images_missing(trained, project, capsys):
    (project.data / "val_3.png").unlink()
    assert run(project, "eval", "--model_dir", trained.exported) == 2
    assert "val_3.png" in capsys.readouterr().err


def test_an_export_is_scored_on_eval_datasets(trained):
    section = {"name": "COCODataSet", "dataset_dir": trained.data, "anno_path": "val.json"}
    model = ppdet_lite.load(trained.exported)
    evaluation = model.evaluate(trained.data, eval_datasets={"night": section})
    assert evaluation["night/bbox_ap"] == evaluation["bbox_ap"]


@pytest.mark.slow
def test_the_threshold_is_stored_in_the_weights_and_the_export(project):
    model = ppdet_lite.load(project.config_file)
    best = model.train(epoch=6, eval_report=True)
    report = json.loads((project.folder() / "eval_report.json").read_text())
    suggested = report["suggested"]["threshold"]
    copy = shutil.copy(best, "mine.pdparams")
    for source in (copy, model.export()):
        result = ppdet_lite.load(source).predict(project.data / "val_0.png", threshold="auto")
        assert result.threshold == suggested
    assert read_weights(copy).history.threshold == suggested
