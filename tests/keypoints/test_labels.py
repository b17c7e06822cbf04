"""Keypoints in COCO's, YOLO's and LabelMe's files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from ppdet_lite.autoconfig import fitting
from ppdet_lite.columns import Keypoints, Skeleton
from ppdet_lite.columns.skeleton import COCO_SKELETON
from ppdet_lite.config import Workspace, load_config
from ppdet_lite.datasets import DataFolder
from ppdet_lite.datasets.skeletons import skeleton_of
from ppdet_lite.datasets.sources import DataSources
from ppdet_lite.errors import DataError
from ppdet_lite.history import History
from tests.images.commands import edit_labels
from tests.jobs.commands import command
from tests.keypoints.figures import NAMES, SKELETON


def read(folder, skeleton=None, split="all"):
    dataset = DataFolder(str(folder), split)
    column = Keypoints.for_skeleton(skeleton or skeleton_of(dataset))
    samples = dataset.with_columns({"keypoints": column})
    return {one.path.name: one.objects.extra["keypoints"].values.tolist() for one in samples}


def one_image(figures, name, text, **data_yaml):
    Path("own").mkdir()
    Path("own/a.png").write_bytes((figures / "val_1.png").read_bytes())
    Path("own", name).write_text(text)
    if data_yaml:
        Path("own/data.yaml").write_text(yaml.safe_dump({"names": ["figure"], **data_yaml}))
    return "own"


@pytest.mark.parametrize("format", ["coco", "yolo", "labelme"])
def test_a_conversion_keeps_the_points_and_the_skeleton(figures, format):
    assert command("convert", "--data", figures, "--to", format, "--output_dir", "new") == 0
    assert read("new") == read(figures)
    skeleton = skeleton_of(DataFolder("new"))
    assert (skeleton.names, skeleton.flip_pairs) == (NAMES, ((1, 2),))
    assert skeleton.sigmas == (None if format == "labelme" else SKELETON.sigmas)


def test_a_format_without_keypoints_says_that_they_are_lost(figures, capsys):
    assert command("convert", "--data", figures, "--to", "voc", "--output_dir", "new") == 0
    assert "cannot hold keypoints, so these objects lose them" in "".join(capsys.readouterr())


def test_check_data_names_the_skeleton(figures, capsys):
    assert command("check-data", "--data", figures) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert "3 keypoints: top, left_foot" in shown and "swaps left_foot and right_foot" in shown
    assert "get one made from their box" not in shown


def test_points_are_matched_to_the_models_by_name_or_else_by_order(figures):
    own = np.array(read(figures)["val_1.png"])
    assert read(figures, Skeleton(NAMES[::-1]))["val_1.png"] == own[:, ::-1].tolist()
    assert read(figures, Skeleton.numbered(3))["val_1.png"] == own.tolist()
    with pytest.raises(DataError, match=r"train\.json.*'top', which the model's skeleton lacks"):
        read(figures, COCO_SKELETON)
    with pytest.raises(DataError, match="has 3 points, but the skeleton has 4"):
        read(figures, Skeleton.numbered(4))


def test_classes_with_other_points_share_one_skeleton(figures):
    def add_class(labels):
        labels["categories"].append({"id": 2, "name": "pole", "keypoints": ["base", "top"]})
        labels["annotations"][2] |= {"category_id": 2, "keypoints": [85, 38, 2, 85, 22, 2]}

    edit_labels(figures / "train.json", add_class)
    assert skeleton_of(DataFolder(str(figures))).names == (*NAMES, "base")
    assert read(figures)["train_1.png"][2] == [[85, 22, 2], [0, 0, 0], [0, 0, 0], [85, 38, 2]]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"flip_idx": [1, 2, 0]}, "flip_idx must give each"),
        ({"sigmas": [0.1]}, "3 positive numbers"),
        ({"skeleton": "none"}, "lists of numbers"),
        ({"keypoints": ["a", "b"]}, "3 keypoints have 2 names"),
    ],
)
def test_a_faulty_skeleton_stops_only_what_needs_it(figures, keys, message):
    edit_labels(figures / "train.json", lambda labels: labels["categories"][0].update(keys))
    dataset = DataFolder(str(figures))
    assert len(dataset[0].objects) == 3
    with pytest.raises(DataError, match=rf"train\.json: .*{message}"):
        skeleton_of(dataset)


@pytest.mark.parametrize(
    ("values", "keys", "points"),
    [
        ("0.5 0.25 2 0.25 0.5 0", {"kpt_shape": [2, 3]}, [[48, 16, 2], [0, 0, 0]]),
        ("0.5 0.25 0.9 0.25 0.5 0.1 7", {"kpt_shape": [2, 3]}, [[48, 16, 2], [0, 0, 0]]),
        ("0.5 0.25 0 0 -1 -1", {"kpt_shape": [3, 2]}, [[48, 16, 2], [0, 0, 0], [0, 0, 0]]),
        ("0.5 0.25 2 0.25 0.5 1", {}, [[48, 16, 2], [24, 32, 1]]),
    ],
)
def test_yolos_lines(figures, values, keys, points):
    folder = one_image(figures, "a.txt", f"0 0.5 0.5 0.8 0.8 {values}", **keys)
    assert read(folder) == {"a.png": [points]}
    assert skeleton_of(DataFolder(folder, "all")).flip_pairs is None


@pytest.mark.parametrize(
    ("values", "message"), [("0.5 0.5 2", "do not fit the kpt_shape"), ("9 9 2 9 9 2", "fraction")]
)
def test_yolos_faulty_lines_are_refused(figures, values, message):
    with pytest.raises(DataError, match=rf"a\.txt:1: .*{message}"):
        read(one_image(figures, "a.txt", f"0 0.5 0.5 0.8 0.8 {values}", kpt_shape=[2, 3]))


def test_ultralytics_people_have_cocos_skeleton(figures):
    keys = {"kpt_shape": [17, 3], "flip_idx": COCO_SKELETON.flip_order}
    folder = one_image(figures, "a.txt", "0 0.5 0.5 0.8 0.8" + " 0.5 0.5 2" * 17, **keys)
    assert skeleton_of(DataFolder(folder, "all")) == COCO_SKELETON


@pytest.mark.parametrize(("names", "pairs"), [(None, None), ({0: list(NAMES)}, ((1, 2),))])
def test_a_flip_idx_that_swaps_nothing_does_not_tell_the_sides(figures, names, pairs):
    keys = {"kpt_shape": [3, 2], "flip_idx": [0, 1, 2], "kpt_names": names}
    folder = one_image(figures, "a.txt", "0 0.5 0.5 0.8 0.8" + " 0.5 0.5" * 3, **keys)
    assert skeleton_of(DataFolder(folder, "all")).flip_pairs == pairs


def test_each_yolo_class_has_its_own_names_of_points(figures):
    names = {0: ["head", "tail"], 1: ["tip", "base"]}
    keys = {"names": ["fish", "pole"], "kpt_shape": [2, 2], "kpt_names": names}
    folder = one_image(figures, "a.txt", "1 0.5 0.5 0.8 0.8 0.5 0.5 0.6 0.6", **keys)
    assert skeleton_of(DataFolder(folder, "all")).names == ("tip", "base")


def test_in_cocos_own_layout_only_a_pose_model_reads_the_keypoints(figures):
    def only_boxes(labels):
        labels["categories"] = [{"id": 1, "name": "box"}]
        for one in labels["annotations"]:
            del one["keypoints"]

    for split in ("train", "val"):
        file = (figures / f"{split}.json").rename(figures / f"person_keypoints_{split}2017.json")
        edit_labels(shutil.copy(file, figures / f"instances_{split}2017.json"), only_boxes)
    data = DataSources.of(figures)
    for name, classes in ("ppyoloe_pose_s", ["figure"]), ("picodet_s_320", ["box"]):
        trained = fitting.for_training(load_config(name), data)
        scored = fitting.for_evaluation(load_config(name), data, history=History())
        for config, section in (trained, "TrainDataset"), (scored, "EvalDataset"):
            dataset = Workspace(config).create(section)
            assert [one.name for one in dataset.classes] == classes
            assert skeleton_of(dataset) == (SKELETON if classes == ["figure"] else None)


def test_labelmes_points_go_by_group_or_else_by_the_one_box_round_them(figures):
    def shape(label, *points, group=None):
        kind = "point" if len(points) == 1 else "rectangle"
        return {"label": label, "points": points, "shape_type": kind, "group_id": group}

    shapes = [
        shape("eye", (40, 10), group=0),
        shape("fish", (0, 0), (50, 30)),
        shape("fish", (30, 0), (90, 30), group=0),
        shape("tail", (5, 5)),
        shape("tail", (40, 20)),  # in both boxes
        shape("eye", (5, 50)),  # in none
        *[shape("fin", (80, 5))] * 2,
    ]
    folder = one_image(figures, "a.json", json.dumps({"shapes": shapes, "imagePath": "a.png"}))
    assert read(folder) == {"a.png": [[[5, 5, 2], [0, 0, 0]], [[0, 0, 0], [40, 10, 2]]]}
    assert len(DataFolder(folder, "all").findings.get("not_a_region")) == 4
