"""The work of reading a folder grows in proportion to its files."""

import cProfile
import json
import os
import pstats

import psutil
import pytest

from ppdet_lite.cli import main
from ppdet_lite.datasets import DataFolder
from tests.datasets.formats import NAMES, coco_content, put, read, scenes, write, write_splits
from tests.engine.project import Project


def write_folders(root, layout, count):
    """Every folder holds the same two file names."""
    kind, folders = layout.partition(" ")[0], [f"day{n}" for n in range(count)]
    for name in folders:
        images, labels = root / "images" / name, root / "labels" / name
        if layout == "coco" or layout.endswith("apart"):
            images, labels = root / name / "pictures", root / name / "marks"
        write(kind, scenes(2), images, labels / "x.json" if kind == "coco" else labels)
        if layout == "yolo":
            put(labels / "classes.txt", "\n".join(NAMES))
    if layout == "coco joined":
        members = [one._replace(stem=f"{name}/{one.stem}") for name in folders for one in scenes(2)]
        for file in root.glob("labels/*/x.json"):
            file.unlink()
        put(root / "all.json", json.dumps(coco_content(members)))
    if layout.endswith("lists"):
        put(root / "train.txt", "\n".join(f"images/{f}/p{n}.jpg" for f in folders for n in (0, 1)))
    if layout.endswith("yaml"):
        put(root / "data.yaml", "train: images\nnames: [a, b, c]")
    return root


@pytest.mark.slow
@pytest.mark.parametrize(
    "layout", ["yolo", "yolo yaml", "voc apart", "voc lists", "coco", "coco joined"]
)
def test_folders_that_repeat_file_names(tmp_path, layout):
    def calls(count):
        root = write_folders(tmp_path / f"of{count}", layout, count)
        with cProfile.Profile() as profile:
            assert len(DataFolder(str(root), "all")) == 2 * count
        return pstats.Stats(profile).total_calls

    assert calls(20) * 5 > calls(80)


def test_each_folder_under_a_data_yaml_is_listed_once(tmp_path, monkeypatch):
    root, listed, scandir = write_folders(tmp_path, "yolo yaml", 2), [], os.scandir
    folders = [root, *filter(os.path.isdir, root.rglob("*"))]
    monkeypatch.setattr(os, "scandir", lambda folder: listed.append(folder) or scandir(folder))
    assert len(DataFolder(str(root), "all")) == 4
    assert sorted(folder for folder in listed if folder.is_relative_to(root)) == sorted(folders)


def test_only_the_ends_of_a_large_file_that_holds_no_labels_are_read(tmp_path):
    write("voc", scenes(2), tmp_path)
    os.truncate(put(tmp_path / "dump.json", ""), 256 << 20)
    process = psutil.Process()
    before = process.io_counters().read_chars
    assert read(tmp_path) == scenes(2)
    assert process.io_counters().read_chars - before < 128 << 20


def test_a_command_parses_a_label_file_once_and_the_next_sees_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project, data = Project(tmp_path), write_splits("coco", tmp_path / "pets", all=scenes(20))
    parsed, loads = [], json.loads

    def counting(text, **options):
        parsed.append('"file_name"' in str(text))
        return loads(text, **options)

    monkeypatch.setattr(json, "loads", counting)
    assert main(["train", *project.arguments("epoch=1"), "--data", str(data), "--eval"]) == 0
    assert sum(parsed) == 1
    assert main(["check-data", "--data", str(data)]) == 0
    assert sum(parsed) == 2
    write("coco", scenes(25), data)
    assert len(read(data)) == 25
