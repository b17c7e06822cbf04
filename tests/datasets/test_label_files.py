"""Variants of a label file give the same result, or an error that names the file."""

import base64
import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from ppdet_lite.columns import Masks
from ppdet_lite.datasets import DataFolder
from ppdet_lite.datasets.classes import numbered
from ppdet_lite.errors import DataError, UserError
from ppdet_lite.metrics import COCOMetric
from ppdet_lite.structures import Detections
from ppdet_lite.transforms import read_image
from tests.datasets.formats import (
    FORMATS,
    HEIGHT,
    NAMES,
    WIDTH,
    Scene,
    labelme_text,
    picture,
    put,
    read,
    scenes,
    write_splits,
)

seeded = settings(max_examples=20, derandomize=True, deadline=None, database=None)


def span(limit):
    return st.lists(st.integers(0, 4 * limit), min_size=2, max_size=2, unique=True).map(sorted)


objects = st.builds(
    lambda name, x, y: (name, x[0] / 4, y[0] / 4, x[1] / 4, y[1] / 4),
    *(st.sampled_from(NAMES), span(WIDTH), span(HEIGHT)),
).filter(lambda one: max(one[1:]) > 2)  # boxes within the first pixel are refused as shares
stems = st.text("ab 照片.-_(é", min_size=1, max_size=6).map(lambda text: f"x{text}x")
any_scenes = st.dictionaries(
    stems, st.lists(objects, min_size=1, max_size=3), min_size=1, max_size=3
)


def label_files(folder):
    return sorted(file for file in folder.iterdir() if file.suffix != ".jpg")


@pytest.mark.slow
@pytest.mark.parametrize("kind", FORMATS)
@seeded
@given(
    content=any_scenes,
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    newline=st.sampled_from(["\n", "\r\n", "\r", " \n\n"]),
)
def test_labels_survive_any_encoding_and_line_ending(kind, content, encoding, newline):
    members = sorted(Scene(*item) for item in content.items())
    with tempfile.TemporaryDirectory() as name:
        for file in label_files(write_splits(kind, Path(name), all=members)):
            file.write_bytes(file.read_text("utf-8").replace("\n", newline).encode(encoding))
        assert read(name) == members


@pytest.mark.slow
@pytest.mark.parametrize("kind", FORMATS)
def test_a_damaged_file_is_read_or_named_but_never_crashes(tmp_path, kind):
    file = label_files(write_splits(kind, tmp_path, all=scenes(2)))[-1]
    clean, rng, refused = file.read_bytes(), np.random.default_rng(0), 0
    junk = [b"", b"null", b"[]", b"{}", b'"x"', b"-1", b"1e999", b"nan", b"\xff", b"\n", b"<a>"]
    for _ in range(150):
        start = rng.integers(len(clean))
        file.write_bytes(
            clean[:start] + junk[rng.integers(len(junk))] + clean[start + rng.integers(6) :]
        )
        try:
            read(tmp_path)
        except UserError as error:
            refused += 1
            assert file.name in str(error)
    assert refused > 20


def test_the_four_formats_give_the_same_ap(tmp_path):
    metrics = []
    for kind in FORMATS:
        folder = write_splits(kind, tmp_path / kind, all=scenes(10))
        dataset = DataFolder(str(folder), "all").with_classes(numbered(NAMES))
        rng = np.random.default_rng(0)
        detections = [
            Detections(
                sample.image_id,
                sample.objects.boxes + rng.normal(0, 1.5, sample.objects.boxes.shape),
                rng.random(len(sample.objects)),
                sample.objects.labels,
            )
            for sample in dataset
        ]
        metrics.append(COCOMetric().score(dataset, detections).values)
    assert 0.1 < metrics[0]["bbox_ap"] < 0.9
    assert metrics[1:] == metrics[:1] * 3


def yolo_folder(folder, line):
    picture(folder / "x.jpg"), picture(folder / "y.jpg")
    put(folder / "classes.txt", "cat\ndog"), put(folder / "y.txt", "0 .5 .5 1 1")
    put(folder / "x.txt", f"\n{line}")
    return folder


@pytest.mark.parametrize(
    "line",
    [
        "1.0\t0.5  5e-1 .5 0.50 # checked",
        "1,0.5,0.5,0.5,0.5",
        "1, 0.5, 0.5, 0.5, 0.5",
        "1;0,5;0,5;0,5;0,5",
        "dog 0,5 0,5 0,5 0,5",
        "1 .25 .25 .75 .5 .5 .75",
    ],
)
def test_yolo_lines(tmp_path, line):
    assert read(yolo_folder(tmp_path, line))[0].objects == [("dog", 16, 12, 48, 36)]


@pytest.mark.parametrize(
    "line, message",
    [
        ("2 .5 .5 .5 .5", "from 0 to 1"),
        ("-1 .5 .5 .5 .5", "from 0 to 1"),
        ("1 32 24 10 10", "32 is not a fraction"),
        ("1 .5 .5 .5 .5 .9", "5 values"),
        ("1 .5 .5 .5", "3 values"),
        ("1 .5 nan .5 .5", "'nan' stands among the coordinates"),
    ],
)
def test_wrong_yolo_lines(tmp_path, line, message):
    with pytest.raises(DataError, match=rf"x\.txt:2: .*{message}"):
        read(yolo_folder(tmp_path, line))


def test_yolo_coordinates_are_fractions_of_the_upright_image(tmp_path):
    exif = Image.Exif()
    exif[0x112] = 6
    picture(yolo_folder(tmp_path, "0 .5 .5 1 1") / "x.jpg", exif=exif)
    assert read(tmp_path)[0].objects == [("cat", 0, 0, HEIGHT, WIDTH)]


def test_yolo_keypoints_are_not_a_polygon(tmp_path):
    yolo_folder(tmp_path, "0 .5 .5 .5 .5 0 0 1 1")
    put(tmp_path / "data.yaml", "train: .\nkpt_shape: [2, 2]\nnames: [cat]")
    assert read(tmp_path)[0].objects == [("cat", 16, 12, 48, 36)]


def test_classes_match_by_name_and_only_nameless_ones_by_position(tmp_path):
    model = numbered(["ant", "bee"])
    with pytest.raises(DataError, match=r"'cat'.* no class of the model matches"):
        DataFolder(str(yolo_folder(tmp_path, "1 .5 .5 1 1")), "all").with_classes(model)
    (tmp_path / "classes.txt").unlink()
    dataset = DataFolder(str(tmp_path), "all")
    assert dataset.classes == numbered("01")
    assert dataset.with_classes(model)[0].objects.labels.tolist() == [1]


def test_labelme_shapes(tmp_path):
    shapes = [
        {"label": "parts", "points": [[1, 1], [5, 1], [5, 5]], "group_id": 0},
        {"label": "disc", "points": [["20", "20"], [23, 24]], "shape_type": "circle"},
        {"label": "parts", "points": [[30, 30], [40, 30], [40, 44]], "group_id": 0},
        {"label": "nose", "points": [[50, 3]], "shape_type": "point"},  # in no object
        {"label": "__ignore__", "points": [[1, 1], [5, 1], [5, 5]]},
        {"label": 7, "points": [[9, 2], [9, 8], [4, 8], [4, 2]], "shape_type": "rectangle"},
    ]
    picture(tmp_path / "x.png"), put(tmp_path / "x.json", json.dumps({"shapes": shapes}))
    expected = [("parts", 1, 1, 40, 44), ("disc", 15, 15, 25, 25), ("7", 4, 2, 9, 8)]
    assert read(tmp_path) == [Scene("x", expected)]
    dataset = DataFolder(str(tmp_path), "all").with_columns({"masks": Masks})
    assert [len(segment) for segment in dataset[0].objects.extra["masks"].values] == [2, 1, 0]
    assert list(dataset.findings.places) == ["not_a_region"]


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_labelme_files_with_embedded_images(tmp_path, encoding):
    [scene], image = scenes(1), picture(tmp_path / "original.jpg")
    embedded = base64.b64encode(image.read_bytes()).decode()
    text = labelme_text(scene, imageData=embedded, description="安全帽")
    put(tmp_path / "data/p0.json", "").write_bytes(text.encode(encoding))
    assert read(tmp_path / "data") == [scene]
    path = DataFolder(str(tmp_path / "data"))[0].path
    assert np.array_equal(read_image(path), read_image(image))
