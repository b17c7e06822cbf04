import json
import os
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from ppdet_lite.cli import main
from ppdet_lite.datasets import DataFolder
from ppdet_lite.datasets.checks import check_before_training
from ppdet_lite.errors import DataError
from tests.datasets.formats import FORMATS, NAMES, Scene, picture, put, scenes, write_splits


def check(path, tmp_path, capsys, *flags):
    status = main(
        ["check-data", "--data", str(path), "--output_dir", str(tmp_path / "out"), *flags]
    )
    return status, capsys.readouterr().out


def counts(report):
    return {kind: len(places) for kind, places in report["findings"].items()}


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-500])


@pytest.mark.parametrize("kind", FORMATS)
def test_clean_data(tmp_path, capsys, kind):
    data = write_splits(kind, tmp_path / "data", train=scenes(5), val=scenes(2, "v"))
    status, text = check(data, tmp_path, capsys)
    assert status == 0 and "7 images, 12 boxes, 3 classes" in text
    assert "No faults found" in text and NAMES[2] in text
    assert Image.open(tmp_path / "out/data_samples.jpg").width > 1000


@pytest.mark.parametrize("kind", FORMATS)
def test_each_problem_is_found_and_named(tmp_path, capsys, kind):
    odd = [("cat", 5, 5, 5, 9), ("cat", 50, 5, 70, 9), *[("no", 1, 1, 9, 9)] * 2]
    train = [*scenes(5), Scene("odd", odd)]
    data = write_splits(kind, tmp_path / "data", train=train, val=scenes(2, "v"))
    (data / "train/p0.jpg").unlink()
    cut_short(data / "train/p1.jpg")
    shutil.copy(data / "train/p2.jpg", data / "train/p3.jpg")
    shutil.copy(data / "train/p2.jpg", data / "val/v0.jpg")
    Image.open(data / "train/odd.jpg").save(data / "val/v1.jpg", quality=95)
    status, text = check(data, tmp_path, capsys, "--json")
    report = json.loads(text)
    assert (status, report["images"], report["boxes"], report["classes"]) == (1, 7, 14, 3)
    named = {"missing" if kind == "coco" else "no_image": "p0", "damaged": "p1"}
    named |= {"duplicate": "p3", "leak": "v0", "near_leak": "v1"}
    named |= dict.fromkeys(("zero_size", "outlying", "same_box"), "odd")
    assert counts(report) == dict.fromkeys(named, 1)
    assert all(stem in report["findings"][fault][0] for fault, stem in named.items())


def test_data_with_no_image_to_hold_out_is_reported(tmp_path, capsys):
    members = [Scene(name, [(name, 1, 1, 9, 9)]) for name in "abc"]
    data = write_splits("voc", tmp_path / "data", all=members)
    report = json.loads(check(data, tmp_path, capsys, "--json")[1])
    assert counts(report) == {"no_val": 1} and list(report["splits"]) == ["train"]


def test_data_without_boxes_fails_the_check(tmp_path, capsys):
    data = write_splits("voc", tmp_path / "data", all=[Scene("a", []), Scene("b", [])])
    assert main(["check-data", "--data", str(data), "--output_dir", str(tmp_path)]) == 2
    assert "hold no objects" in capsys.readouterr().err


def test_no_sheet_is_written_into_the_data(tmp_path, capsys):
    _, text = check(write_splits("voc", tmp_path, all=scenes(3)), tmp_path, capsys)
    assert "not drawn" in text and not (tmp_path / "out").exists()


def test_the_check_before_training(tmp_path, caplog):
    val = [*scenes(2, "v"), Scene("new", [("bird", 1, 1, 9, 9)])]
    write_splits("voc", tmp_path, train=scenes(4), val=val)
    cut_short(tmp_path / "train/p0.jpg")
    picture(tmp_path / "train/p1.jpg", (128, 96))
    shutil.copy(tmp_path / "train/p2.jpg", tmp_path / "val/v0.jpg")
    train, val = (DataFolder(str(tmp_path), split) for split in ("train", "val"))
    check_before_training(train, [val], 0.05)
    for words in ("damaged (1): p0", "them (1): p1", "v0.jpg in val = p2", "train on (1): 'bird'"):
        assert words in caplog.text
    cut_short(tmp_path / "val/v1.jpg")
    with pytest.raises(DataError, match=r"v1\.jpg is truncated"):
        check_before_training(train, [val], 0.05)


def test_resized_images_and_wrong_sizes_are_separate_findings(tmp_path, capsys):
    data = write_splits("voc", tmp_path / "data", train=scenes(5), val=scenes(2, "v"))
    picture(data / "train/p0.jpg", (128, 96))
    status, text = check(data, tmp_path, capsys, "--json")
    assert (status, counts(json.loads(text))) == (0, {"resized": 1})
    picture(data / "train/p1.jpg", (64, 64))
    status, text = check(data, tmp_path, capsys, "--json")
    assert (status, counts(json.loads(text))) == (1, {"resized": 1, "wrong_size": 1})


def test_a_class_that_val_lacks_is_named(tmp_path, capsys):
    train = [*scenes(5), Scene("rare", [("bird", 1, 1, 9, 9)])]
    data = write_splits("voc", tmp_path / "data", train=train, val=scenes(2, "v"))
    text = check(data, tmp_path, capsys)[1]
    assert "No faults found" not in text and "best_model reflects them (1): 'bird'" in text


def test_the_sheet_replaces_an_earlier_sheet_but_not_a_users_file(tmp_path, capsys):
    data = write_splits("voc", tmp_path / "data", all=scenes(5))
    sheet = picture(tmp_path / "out/data_samples.jpg")
    photograph = sheet.read_bytes()
    status, text = check(data, tmp_path, capsys)
    assert sheet.read_bytes() == photograph and status == 0 and "not drawn" in text
    sheet.unlink()
    assert all(str(sheet) in check(data, tmp_path, capsys)[1] for _ in range(2))


def test_the_findings_are_printed_where_the_sheet_cannot_be_written(tmp_path, capsys):
    data = write_splits("voc", tmp_path / "data", all=scenes(5))
    (tmp_path / "file").touch()
    status = main(["check-data", "--data", str(data), "--json", "--output_dir", f"{tmp_path}/file"])
    printed = capsys.readouterr()
    assert status == 0 and json.loads(printed.out)["sheet"] is None
    assert f"{tmp_path}/file cannot be written" in printed.err


@pytest.mark.slow
def test_a_closed_pipe_gives_no_traceback_and_keeps_the_sheet(tmp_path):
    data = write_splits("voc", tmp_path / "data", all=scenes(5))
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "ppdet_lite", "check-data", "--data", data]
    command += ["--output_dir", tmp_path]
    finished = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert "BrokenPipeError" not in finished.stderr and (tmp_path / "data_samples.jpg").is_file()


@pytest.mark.timeout(30, method="signal")
@pytest.mark.parametrize("name", ["p0.jpg", "x.jpg", "p4.txt", "dump.json", "x.xml", "x.yaml"])
@pytest.mark.parametrize("has_yaml", [False, True])
def test_a_pipe_among_the_files_is_named_and_skipped(tmp_path, capsys, name, has_yaml):
    data = write_splits("yolo", tmp_path / "data", train=scenes(5), val=scenes(2, "v"))
    if has_yaml:
        put(data / "data.yaml", "train: train\nval: val\nnames: [a, b, c]")
    pipe = data / "train" / name
    pipe.unlink(missing_ok=True)
    os.mkfifo(pipe)
    report = json.loads(check(data, tmp_path, capsys, "--json")[1])
    assert report["findings"]["not_a_file"] == [str(pipe)]


@pytest.mark.timeout(30, method="signal")
def test_a_file_over_the_size_limit_is_refused(tmp_path, capsys):
    data = write_splits("voc", tmp_path / "data", all=scenes(5))
    os.truncate(put(data / "dump.json", ""), 5 << 30)
    assert main(["check-data", "--data", str(data), "--output_dir", str(tmp_path)]) == 2
    assert "dump.json is larger than 4 GiB" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, totals, faults, note",
    [
        ("bccd", (364, 4888, 3), {"zero_size": 2}, "1-based: 545"),
        ("cones-yolo", (400, 929, 2), {"near_leak": 9}, "Roboflow"),
        ("fruits-labelme", (18, 165, 3), {}, "no train and val"),
        ("facade-coco-seg", (108, 3849, 10), {"moved": 24, "parent_class": 1}, "border"),
        ("coco-val-mini", (66, 560, 80), {"unused": 18}, "counted as misses (8)"),
    ],
)
def test_published_data_sets(shared, tmp_path, capsys, name, totals, faults, note):
    status, text = check(shared / "data" / name, tmp_path, capsys, "--json")
    report = json.loads(text)
    assert (status, report["images"], report["boxes"], report["classes"]) == (0, *totals)
    assert faults.items() <= counts(report).items()
    assert note in " ".join(report["notes"])
