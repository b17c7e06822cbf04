"""The files that `eval` writes: what they replace, and what the report contains."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ppdet_lite
from ppdet_lite.cli import main
from ppdet_lite.errors import UserError
from tests.engine import toy
from tests.export.small_models import lively_trainer, write_dataset
from tests.release.test_promises import FORMAT_1

RESULTS = ["bbox.json", "eval_report.html", "eval_report.json"]
SOURCES = {
    "weights": ["-o", f"weights={FORMAT_1 / 'step_6.pdparams'}"],
    "export": ["--model_dir", str(FORMAT_1 / "onnx")],
}


@pytest.fixture
def config(tmp_path, monkeypatch):
    """The toy project lies outside the working folder."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return toy.write_project(tmp_path / "alice")


@pytest.fixture
def evaluate(config):
    def run(*words, source="export"):
        flags = SOURCES.get(source, [source])
        return main(["eval", "-c", str(config), *flags, "-o", "eval_report=true", *words])

    return run


def written():
    return sorted(path.name for path in Path().glob("[!.]*"))


def report_data(folder="."):
    return json.loads(Path(folder, "eval_report.json").read_text())


def visible_text(folder="."):
    page = Path(folder, "eval_report.html").read_text().partition("<body>")[2]
    return " ".join(re.sub("<[^>]*>", "", page.partition("<script")[0]).split())


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("name", RESULTS)
def test_a_users_file_stops_the_evaluation_before_it_runs(evaluate, capsys, name, source):
    Path(name).write_text("[]")
    assert evaluate(source=source) == 2
    output = capsys.readouterr()
    assert name in output.err and "--output_eval" in output.err and "Eval iter" not in output.out
    assert written() == [name] and Path(name).read_text() == "[]"


def test_labels_called_bbox_json_survive_a_call(config):
    labels = shutil.copy(config.parent / "data/val.json", "bbox.json")
    before = Path(labels).read_bytes()
    data = {"name": "COCODataSet", "dataset_dir": ".", "anno_path": "bbox.json"}
    data["image_dir"] = str(config.parent / "data")
    with pytest.raises(UserError, match=r"bbox\.json"):
        ppdet_lite.load(FORMAT_1 / "step_6.pdparams").evaluate(EvalDataset=data)
    assert Path(labels).read_bytes() == before


def test_our_own_results_are_replaced_and_no_old_report_stays(evaluate):
    assert evaluate() == evaluate() == evaluate(source="--json_eval") == 0
    assert written() == RESULTS
    assert evaluate("--save_prediction_only") == 0
    assert written() == ["bbox.json"]


@pytest.mark.slow
def test_the_masks_of_an_earlier_model_do_not_stay(evaluate, tmp_path):
    trainer = lively_trainer("mask_rcnn", write_dataset(tmp_path / "masks"), "eval_report=false")
    Path("mask.json").write_text("mine")
    with pytest.raises(UserError, match=r"mask\.json"):
        trainer.evaluate()
    assert evaluate() == 0 and Path("mask.json").read_text() == "mine"
    Path("mask.json").unlink()
    trainer.evaluate()
    assert written() == ["bbox.json", "mask.json"]
    assert evaluate() == 0
    assert written() == RESULTS


@pytest.mark.slow
@pytest.mark.parametrize("source", [*SOURCES, "--json_eval"])
def test_a_report_holds_no_absolute_path(evaluate, tmp_path, source):
    assert evaluate() == evaluate("--output_eval", str(Path.cwd()), source=source) == 0
    assert report_data()["worst_images"][0]["path"].startswith(".../data/val_")
    for name in RESULTS:
        text = Path(name).read_text()
        assert str(tmp_path) not in text and str(FORMAT_1) not in text and "alice" not in text


def test_the_note_on_data_without_objects_holds_no_absolute_path(evaluate, config):
    toy.write_split(config.parent / "data", "val", 2, empty=(0, 1))
    assert evaluate() == 0
    [note] = report_data()["notes"]
    assert "val.json has no objects" in note and "alice" not in note


@pytest.fixture
def one_found_and_one_misplaced(config, evaluate):
    labels = config.parent / "data/val.json"
    Image.new("RGB", (100, 100)).save(labels.with_name("pair.png"))
    both = {"image_id": 1, "category_id": 1}
    data = {
        "images": [{"id": 1, "file_name": "pair.png", "height": 100, "width": 100}],
        "annotations": [both | {"id": x, "bbox": [x, 10, 20, 20]} for x in (10, 60)],
        "categories": [{"id": 1, "name": "red"}],
    }
    labels.write_text(json.dumps(data))
    found = [both | {"bbox": [x, 10, 20, 20], "score": 0.9} for x in (10, 70)]
    Path("bbox.json").write_text(json.dumps(found))
    assert evaluate(source="--json_eval") == 0


@pytest.mark.usefixtures("one_found_and_one_misplaced")
def test_the_errors_and_the_matrix_agree_on_what_was_missed():
    errors, confusion = report_data()["errors"], np.array(report_data()["confusion"])
    assert errors["missed"] == confusion[:, -1].sum() == errors["place"] == 1
    assert "Objects: 2 = 1 found + 0 taken for another class + 1 missed" in visible_text()


@pytest.mark.usefixtures("one_found_and_one_misplaced")
def test_the_pictures_show_the_labels_beside_the_detections():
    page = Path("eval_report.html").read_text()
    marks = re.findall(r'class="mark (\w+)[^"]*" style="left:(\d+)', page)
    expected = {"correct": "10", "label": "10", "missed": "60", "place": "70"}
    assert sorted(marks) == sorted(expected.items())


@pytest.mark.slow
def test_the_report_names_its_split_and_epoch(config):
    for split, count in (("train", 8), ("valid", 4), ("test", 3)):
        toy.write_split(Path("photos", split), split, count)
    common = ["-c", str(config), "--data", "photos", "-o", "save_dir=runs", "eval_report=true"]
    train = ["train", "--eval", *common, "best_metric=bbox_ap_large", "eval_epoch=1"]
    assert main([*train, "epoch=2"]) == 0  # that metric never changes, so epoch 0 stays the best
    assert (report_data("runs/toy")["split"], report_data("runs/toy")["epoch"]) == ("val", 0)
    assert re.search("photos . split: val . weights of epoch 0", visible_text("runs/toy"))

    assert main([*train, "epoch=3", "-r", "auto"]) == 0
    assert report_data("runs/toy")["epoch"] == 0
    assert main(["eval", "--split", "test", *common, "weights=runs/toy/model_final"]) == 0
    assert (report_data()["split"], report_data()["epoch"]) == ("test", 2)


def test_map_type_integral_notes_its_difference_from_pascal_voc(evaluate, capsys):
    assert evaluate("metric=VOC", "map_type=integral") == 0
    assert "Pascal VOC 2010" in capsys.readouterr().out
    assert "Pascal VOC 2010" in visible_text()
