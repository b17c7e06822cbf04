import json

import numpy as np
import pytest
from PIL import Image

from ppdet_lite import Result, UserError
from ppdet_lite.cli import main
from ppdet_lite.datasets import DataFolder
from ppdet_lite.datasets.classes import numbered
from ppdet_lite.datasets.writers import WRITERS
from ppdet_lite.runtime.label_files import LabelFolder
from ppdet_lite.structures import Detections
from ppdet_lite.transforms import read_image

CLASSES = numbered(["zebra", "never seen", '<b>&"猫'])
BOXES = [[10.25, 20.5, 30.75, 40], [-5, -5, 20, 500], [900, 0, 950, 9]]


def result_in(path, count=3, rotated=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[0x0112] = 6 if rotated else 1
    Image.new("RGB", (90, 60)).save(path, exif=exif)
    found = Detections(0, np.float32(BOXES), np.float32([0.9] * 3), np.array([2, 0, 0]))
    return Result(found.select(np.arange(count)), CLASSES, path, read_image(path))


def write(folder, format, results, classes=CLASSES):
    labels = LabelFolder(folder, format, [result.source for result in results], classes)
    for result in results:
        labels.add(result)
    labels.close()


@pytest.mark.parametrize("format", [name for name in WRITERS if name != "dota"])
def test_data_reads_back_the_same_boxes(tmp_path, format):
    results = [
        result_in(tmp_path / "in" / "a" / "猫 & 1.v2.JPG", rotated=True),
        result_in(tmp_path / "in" / "b" / "猫 & 1.v2.png"),
        result_in(tmp_path / "in" / "c" / "nothing.png", count=0),
    ]
    write(tmp_path / "out", format, results)
    dataset = DataFolder(str(tmp_path / "out"), "all")
    assert [name for _, name in dataset.classes] == [name for _, name in CLASSES]
    rotated, upright, empty = (sample.objects for sample in dataset)
    assert rotated.boxes.tolist() == [BOXES[0], [0, 0, 20, 90]]
    assert upright.boxes.tolist() == [BOXES[0], [0, 0, 20, 60]]
    assert upright.labels.tolist() == [2, 0] and not len(empty)


@pytest.mark.parametrize("format", ["voc", "yolo", "labelme"])
def test_corrected_labels_are_kept(tmp_path, caplog, format):
    results = [result_in(tmp_path / name) for name in ("a.png", "b.png")]
    write(tmp_path / "out", format, results[:1])
    [label] = set((tmp_path / "out").glob("a.*")) - {tmp_path / "out" / "a.png"}
    label.write_text("mine")
    write(tmp_path / "out", format, results)
    assert label.read_text() == "mine" and label.with_stem("b").is_file()
    assert "1 image already had labels" in caplog.text


@pytest.mark.parametrize("format", ["coco", "cvat", "label-studio"])
def test_a_second_run_labels_only_new_images_in_a_file_of_its_own(tmp_path, caplog, format):
    results = [result_in(tmp_path / name) for name in ("a.png", "b.png")]
    write(tmp_path / "out", format, results[:1])
    before = {file: file.read_bytes() for file in (tmp_path / "out").iterdir()}
    write(tmp_path / "out", format, results)
    assert all(file.read_bytes() == content for file, content in before.items())
    assert [len(sample.objects) for sample in DataFolder(str(tmp_path / "out"), "all")] == [2, 2]
    assert "1 image already had labels" in caplog.text


def test_clashing_file_names_classes_and_images_are_refused(tmp_path):
    out, first = tmp_path / "out", result_in(tmp_path / "a.png")
    for name in ("a.jpg", "classes.png"):
        with pytest.raises(UserError, match="Rename the image"):
            write(out, "yolo", [first, result_in(tmp_path / name)])
    with pytest.raises(UserError, match="cannot hold"):
        write(out, "yolo", [first], numbered(["two\nlines"]))
    assert not out.exists()
    write(out, "yolo", [first])
    with pytest.raises(UserError, match="other classes"):
        write(out, "yolo", [first], CLASSES[::-1])
    with pytest.raises(UserError, match="not the same"):
        write(out, "yolo", [result_in(tmp_path / "other" / "a.png", rotated=True)])


def test_infer_saves_the_drawn_boxes_as_labels(trained, tmp_path):
    results = list(trained.model.stream(trained.data, 0))
    threshold = float(np.mean([result.scores for result in results]))
    flags = ["--infer_dir", trained.data, "--save_labels", "yolo", "--draw_threshold", threshold]
    assert main(["infer", "-o", f"weights={json.dumps(str(trained.best))}", *map(str, flags)]) == 0
    dataset = DataFolder(str(tmp_path / "output" / "yolo"), "all")
    assert {len(sample.objects) for sample in dataset} == {0, 1}
    for sample, result in zip(dataset, results, strict=True):
        expected = result.above(threshold).boxes.clip(0, 32)
        np.testing.assert_allclose(sample.objects.boxes, expected, atol=0.011)
