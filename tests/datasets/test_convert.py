import base64
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ppdet_lite.cli import main
from ppdet_lite.columns import MASKS, Masks
from ppdet_lite.columns.masks import encode_mask
from ppdet_lite.datasets import DataFolder
from ppdet_lite.datasets.catalog import open_catalog
from ppdet_lite.datasets.writers import WRITERS
from ppdet_lite.transforms import read_image
from tests.datasets.formats import (
    HEIGHT,
    WIDTH,
    coco_content,
    labelme_text,
    picture,
    put,
    read,
    scenes,
    write,
    write_splits,
)

every_format = pytest.mark.parametrize("format", WRITERS)
CLASS_NAMES = [
    "no",
    "007",
    "1",
    "traffic light",
    "猫",
    "<a>&\"'",
    "=1+1",
    "a,b;c",
    "a: b",
    "#x",
    "~",
]
STEMS = ["1", "a b", "é猫", "50%25", "x.v2", "a&b=c?#", "classes", "train", "it's", "a+b", "-1"]
FOLDERS = ["", "", "day 1", "day 2/cam", "test rig"]


def convert(data, format, out):
    return main(["convert", "--data", str(data), "--to", format, "--output_dir", str(out)])


def contents(folder):
    """The classes, and each split's images by their bytes, with their objects. Val is drawn."""
    catalog, splits = open_catalog(folder), {}
    for split in catalog.splits:
        table = catalog.merged_table([split], catalog.names, {MASKS: Masks})
        for row, path in enumerate(table.paths):
            drawn = split == catalog.pool and ("val" if catalog.is_val()[row] else "train")
            images = splits.setdefault(drawn or split, {})
            rows = table.object_rows(row)
            images[Path(path).read_bytes()] = [
                (table.classes[label].name, *box.round(2))
                for label, box in zip(table.labels[rows], table.boxes[rows], strict=True)
            ]
    return catalog.names, splits


def random_data(root, seed):
    """COCO labels with awkward names, namesakes, unused classes, polygons and background."""
    rng = np.random.default_rng(seed)
    names = rng.permutation(CLASS_NAMES)[:8].tolist()
    for split in [["all"], ["train", "val"], ["train", "val", "test"]][seed % 3]:
        draws = zip(*(rng.choice(one, 9) for one in (FOLDERS, STEMS, ["jpg", "PNG"])), strict=True)
        files = dict.fromkeys(
            f"{folder}/{stem}.{suffix}".lstrip("/") for folder, stem, suffix in draws
        )
        content = coco_content([], names)
        for number, name in enumerate(files):
            (file := root / split / name).parent.mkdir(parents=True, exist_ok=True)
            size = rng.integers(20, 60, 2)
            Image.fromarray(rng.integers(0, 256, (*size[::-1], 3), np.uint8)).save(file)
            width, height = size.tolist()
            content["images"] += [
                {"id": number, "file_name": name, "width": width, "height": height}
            ]
            for _ in range(rng.integers(not number, 4)):
                angles = np.sort(rng.permutation(12)[: rng.integers(3, 9)]) * np.pi / 6
                circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
                points = ((rng.uniform(0.3, 0.7, 2) + 0.3 * circle) * size).round(2)
                box = [*points.min(axis=0), *np.ptp(points, axis=0)]
                outline = [points.ravel().tolist()] * int(rng.integers(2))
                label = int(rng.choice(content["categories"][:6])["id"])
                record = {"image_id": number, "category_id": label, "bbox": box}
                content["annotations"].append(record | {"segmentation": outline})
        put(root / split / "labels.json", json.dumps(content))
    return root


@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 12))]
)
def test_generated_labels_pass_unchanged_through_every_format(tmp_path, seed):
    data = random_data(tmp_path / "source", seed)
    expected = contents(data)
    for format in np.random.default_rng(seed).permutation(
        sorted(WRITERS.keys() - {"dota"})
    ):  # no spaces
        assert convert(data, format, tmp_path / format) == 0
        data = tmp_path / format
        assert open_catalog(data).layout.format == format
        assert contents(data) == expected, format


def rich_data(root):
    mask = encode_mask(np.tri(8), HEIGHT, WIDTH, 4, 4)
    extras = [
        {"segmentation": [[4, 4, 12, 4, 8, 12]], "category_id": 3},
        {"segmentation": [[4, 4, 6, 4, 6, 6], [10, 10, 12, 10, 12, 12]]},
        {"segmentation": mask},
        {"iscrowd": 1},
        {"difficult": 1},
        {"ignore": 1},
    ]
    content = coco_content(scenes(1))
    plain = {"image_id": 0, "category_id": 1, "bbox": [4, 4, 8, 8]}
    content["annotations"] = [plain | extra for extra in extras]
    picture(root / "p0.jpg")
    return put(root / "labels.json", json.dumps(content)).parent


@pytest.mark.parametrize(
    ("format", "kept", "lost"),
    [
        ("coco", [0, 1, 2, 3, 4], []),
        ("cvat", [0, 1, 2, 3, 4], ["ignored"]),
        ("labelme", [0, 1, 4], ["masks", "crowds", "ignored"]),
        ("yolo", [0], ["several polygons", "masks", "crowds", "difficult", "ignored"]),
        ("label-studio", [0], ["several polygons", "masks", "crowds", "difficult", "ignored"]),
        ("voc", [4], ["hold polygons", "masks", "crowds", "ignored"]),
    ],
)
def test_what_a_format_cannot_hold_is_said_and_the_rest_is_kept(
    tmp_path, capsys, format, kept, lost
):
    def features(folder):
        dataset = DataFolder(str(folder), "all", data_fields=["gt_poly"])
        objects = dataset[0].objects
        outlines = objects.extra[MASKS].to_json() if objects.extra else [None] * 3
        return [*outlines[:3], objects.crowd.any(), objects.difficult.any()], dataset

    before, _ = features(rich_data(tmp_path / "in"))
    assert convert(tmp_path / "in", format, tmp_path / "out") == 0
    said = [line for line in "".join(capsys.readouterr()).splitlines() if " cannot " in line]
    assert len(said) == len(lost) and all(word in "".join(said) for word in lost)
    after, dataset = features(tmp_path / "out")
    assert [n for n in range(5) if after[n] == before[n]] == kept
    assert dataset.training_sample(0).objects.boxes.tolist() == [[4, 4, 12, 12]] * 4


@every_format
def test_boxes_stay_on_their_objects_in_rotated_and_resized_images(tmp_path, format):
    pixels, exif = np.zeros((HEIGHT * 2, WIDTH * 2, 3), np.uint8), Image.Exif()
    pixels[8:24, 16:56], exif[0x0112] = 255, 6
    [scene] = scenes(1)
    write("voc", [scene._replace(objects=[("cat", 8, 4, 28, 12)])], tmp_path / "in")
    Image.fromarray(pixels).save(tmp_path / "in" / "p0.jpg", exif=exif, quality=100)
    assert convert(tmp_path / "in", format, tmp_path / "out") == 0
    [sample] = DataFolder(str(tmp_path / "out"), "all")
    rows, columns = np.nonzero(read_image(sample.path)[..., 0] > 128)
    box = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert sample.objects.boxes.tolist() == [box]
    assert sample.size == (None if format == "dota" else (WIDTH * 2, HEIGHT * 2))


def test_an_embedded_image_becomes_a_file_and_yolo_boxes_are_clipped(tmp_path, capsys):
    data = base64.b64encode(picture(tmp_path / "x.png").read_bytes()).decode()
    scene = scenes(1)[0]._replace(objects=[("cat", 40, 8, 80, 20)])
    put(tmp_path / "in" / "p0.json", labelme_text(scene, imageData=data))
    assert convert(tmp_path / "in", "YOLO", tmp_path / "out") == 0
    assert read(tmp_path / "out") == [("p0", [("cat", 40, 8, WIDTH, 20)])]
    assert "clipped (1)" in "".join(capsys.readouterr())
    copy = tmp_path / "out" / "images" / "train" / "p0.png"
    assert np.array_equal(read_image(copy), read_image(tmp_path / "x.png"))


def test_yolo_labels_are_where_ultralytics_looks_for_them(tmp_path):
    for day in ("a", "b"):
        write("voc", scenes(1), tmp_path / "in" / day / "images")
    assert convert(tmp_path / "in", "yolo", tmp_path / "out") == 0
    labels = [
        "/labels/".join(str(one).rsplit("/images/", 1)) for one in tmp_path.glob("out/**/*.jpg")
    ]
    assert [Path(label).with_suffix(".txt").is_file() for label in labels] == [True, True]


def test_yolo_gets_the_val_split_that_would_be_drawn(tmp_path):
    data = write_splits("voc", tmp_path / "in", all=scenes(12))
    assert convert(data, "yolo", tmp_path / "out") == 0
    catalog = open_catalog(tmp_path / "out")
    assert catalog.splits == ["train", "val"] and not catalog.layout.findings.places
    assert all(read(tmp_path / "out", split) == read(data, split) for split in catalog.splits)


def test_no_file_is_replaced_and_the_data_is_not_written_into(tmp_path, capsys):
    data = write_splits("voc", tmp_path / "in", all=scenes(2))
    mine = put(tmp_path / "out" / "data.yaml", "mine")
    for out, cause in [
        (mine.parent, "already holds"),
        (mine, "not a folder"),
        (data / "x", "inside"),
    ]:
        assert convert(data, "yolo", out) == 2 and cause in capsys.readouterr().err
    assert list(mine.parent.iterdir()) == [mine] and mine.read_text() == "mine"
    assert not (data / "x").exists()


@pytest.mark.parametrize(
    ("error", "status"), [(OSError(28, "No space"), 2), (KeyboardInterrupt, 130)]
)
def test_a_failure_leaves_nothing_that_looks_like_data(tmp_path, monkeypatch, error, status):
    data, out = write_splits("voc", tmp_path / "in", all=scenes(2)), tmp_path / "out"

    def fail(*_):
        assert all(entry.name.startswith(".") for entry in out.iterdir())
        raise error

    monkeypatch.setattr(shutil, "copyfile", fail)
    assert convert(data, "coco", out) == status and not out.exists()
