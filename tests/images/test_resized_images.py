"""Images that were resized or rotated after labelling, and wrongly stated sizes."""

import base64
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ppdet_lite.cli import main
from ppdet_lite.datasets import COCODataSet
from ppdet_lite.loader import TrainReader
from ppdet_lite.runtime import Slicing
from tests.engine.project import same_weights
from tests.export import small_models
from tests.images.commands import UNAUGMENTED, edit_labels, evaluated, run
from tests.runtime.patches import square, write_export, write_pictures

SQUARES = (0, 5, 7, 10, 13, 15)
EXPORT_CONFIG = """\
EvalDataset: {name: COCODataSet, dataset_dir: ., image_dir: images, anno_path: labels.json}
"""


def resize(paths, size):
    for path in paths:
        Image.open(path).resize(size, Image.NEAREST).save(path)


def state_size(project, width, height, splits=("train", "val")):
    def edit(labels):
        for image in labels["images"]:
            image.update(width=width, height=height)

    for split in splits:
        edit_labels(project.data / f"{split}.json", edit)


def double_labels(project):
    def edit(labels):
        for one in labels["annotations"]:
            one.update(bbox=[2 * value for value in one["bbox"]], area=4 * one["area"])

    state_size(project, 64, 64)
    for split in ("train", "val"):
        edit_labels(project.data / f"{split}.json", edit)


@pytest.mark.slow
@pytest.mark.parametrize("options", [(), ("TrainReader.cache_mb=1", "worker_num=1")])
@pytest.mark.parametrize("change", ["halved", "doubled"])
def test_training_scales_labels_with_their_images(project, change, options):
    assert run(project, "train", *UNAUGMENTED, "epoch=2", name="original") == 0
    if change == "halved":
        double_labels(project)
    else:
        resize(project.data.glob("*.png"), (64, 64))
    assert run(project, "train", *UNAUGMENTED, "epoch=2", *options) == 0
    assert same_weights(project.weights(), project.weights(run="original"))


def test_evaluation_gives_boxes_in_the_pixels_of_the_labels(project):
    assert run(project, "train", "epoch=1") == 0
    original = evaluated(project)
    double_labels(project)
    np.testing.assert_allclose(evaluated(project), original * [1, 2, 2, 2, 2, 1], rtol=1e-5)


@pytest.mark.parametrize("size", [(50, 37), (50, 38), (201, 150)])
def test_polygons_and_rles_are_scaled_even_if_the_sides_were_rounded(tmp_path, size):
    Image.new("RGB", size).save(tmp_path / "a.png")
    mask = np.zeros((75, 100), np.uint8, order="F")
    mask[30:75, 60:100] = 1
    rle = {"size": [75, 100], "counts": coco_mask.encode(mask)["counts"].decode()}
    box = {"image_id": 1, "category_id": 1, "bbox": [60, 30, 40, 45]}
    labels = {
        "images": [{"id": 1, "file_name": "a.png", "width": 100, "height": 75}],
        "categories": [{"id": 1, "name": "a"}],
        "annotations": [box | {"segmentation": one} for one in ([[60, 30, 100, 30, 100, 75]], rle)],
    }
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    seen = []
    reader = TrainReader([lambda sample, context: seen.append(sample.objects) or sample])
    list(reader(COCODataSet(str(tmp_path), "", "labels.json", ["gt_poly"]), 0))
    [objects], (width, height) = seen, size
    x, y = 0.6 * width, 0.4 * height
    np.testing.assert_allclose(objects.boxes, [[x, y, width, height]] * 2)
    np.testing.assert_allclose(objects.areas, (width - x) * (height - y))
    np.testing.assert_allclose(
        objects.extra["masks"].values[0][0], [[x, y], [width, y], [width, height]]
    )
    assert objects.extra["masks"].values[1]["size"] == [height, width]
    found = coco_mask.toBbox(objects.extra["masks"].values[1])
    np.testing.assert_allclose(found, [x, y, width - x, height - y], atol=1)


@pytest.mark.slow
def test_masks_are_predicted_at_the_size_of_the_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = small_models.write_dataset(tmp_path / "data")
    for path in data.glob("images/*"):
        resize([path], [side // 2 for side in Image.open(path).size])
    trainer = small_models.lively_trainer("mask_rcnn", data, "eval_report=false")
    live = trainer.evaluate().detections
    whole = Slicing((2000, 2000), combine_method="concat")
    for slicing in (None, whole):
        results = trainer.predictor(slicing, "EvalReader").predict(trainer.dataset)
        for sample, expected, result in zip(trainer.dataset, live, results, strict=True):
            assert result.masks.shape[1:] == sample.size
            np.testing.assert_allclose(result.boxes, expected.boxes, atol=0.01)
            merged = [
                coco_mask.merge(list(one.extra["masks"].values))
                for one in (result.detections, expected)
            ]
            assert coco_mask.iou(merged[:1], merged[1:], [0]).item() > 0.8


@pytest.fixture
def squares(tmp_path, monkeypatch):
    """An export that finds every square exactly, in images labelled at 128 x 64."""
    monkeypatch.chdir(tmp_path)
    write_export(tmp_path / "model")
    write_pictures(Path("images"), 16)
    paths = [Path(f"images/{n}.png") for n in SQUARES]
    resize(paths, (128, 64))
    boxes = {n: (label, [2 * x, y, 32, 16]) for n in SQUARES for label, (x, y, _, _) in [square(n)]}
    labels = {
        "info": {},
        "categories": [{"id": 4, "name": "red"}, {"id": 7, "name": "green"}],
        "images": [{"id": n, "file_name": f"{n}.png", "height": 64, "width": 128} for n in SQUARES],
        "annotations": [
            {"id": n + 1, "image_id": n, "category_id": 4 + 3 * label, "bbox": box}
            | {"area": 512, "iscrowd": 0}
            for n, (label, box) in boxes.items()
        ],
    }
    Path("labels.json").write_text(json.dumps(labels))
    Path("data.yml").write_text(EXPORT_CONFIG)
    return paths


def add_exif_rotation(paths):
    exif = Image.Exif()
    exif[0x0112] = 6
    for path in paths:
        Image.open(path).save(path, exif=exif)


def score_export(*flags):
    assert main(["eval", "-c", "data.yml", "--model_dir", "model", *flags]) == 0
    labels = COCO("labels.json")
    evaluation = COCOeval(labels, labels.loadRes("bbox.json"), "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return evaluation.stats[0]


@pytest.mark.parametrize("flags", ["", "--slice_infer --slice_size 512 512"])
@pytest.mark.parametrize(
    ("size", "is_rotated"),
    [((64, 32), False), ((256, 128), False), ((128, 64), True), ((64, 32), True)],
)
def test_an_export_is_scored_against_the_label_file(squares, capsys, size, is_rotated, flags):
    resize(squares, size)
    if is_rotated:
        add_exif_rotation(squares)
    assert score_export("-o", "eval_report=false", *flags.split()) == pytest.approx(1)
    assert "maxDets=100 ] = 1.000" in capsys.readouterr().out


def test_the_reports_pictures_show_images_as_they_were_labelled(squares):
    def misplace(labels):
        labels["annotations"][0]["bbox"] = [96, 48, 16, 8]

    def shown():
        score_export()
        page = next(Path().glob("*.html")).read_text()
        [picture] = re.findall(r"image/jpeg;base64,([\w+/=]+)", page)
        width, height = Image.open(io.BytesIO(base64.b64decode(picture))).size
        return width / height, re.findall(r"left: ?[\d.]+%; ?top: ?[\d.]+%", page)

    edit_labels(Path("labels.json"), misplace)
    before = shown()
    assert before[0] == 2 and before[1]
    resize(squares, (64, 32))
    add_exif_rotation(squares)
    assert shown() == before


def refusal(project, capsys):
    assert run(project, "train", flags=["--eval"]) == 2
    assert not list(project.root.glob("output/**/*.pdparams"))
    return capsys.readouterr().err


@pytest.mark.parametrize("name", ["train_3.png", "val_3.png"])
def test_an_image_of_another_shape_is_refused_before_training(project, capsys, name):
    resize([project.data / name], (32, 20))
    message = refusal(project, capsys)
    assert f"{name} is 32 x 20 pixels, but its labels say 32 x 32" in message


@pytest.mark.parametrize("side", [64, 24])
def test_a_stated_size_that_the_boxes_contradict_is_refused(project, capsys, side):
    state_size(project, side, side, ["train"])
    message = refusal(project, capsys)
    assert f"labels say {side} x {side}" in message and "stated size may be wrong" in message


@pytest.mark.slow
@pytest.mark.parametrize("side", [None, 0, 1, 16])
def test_boxes_are_not_scaled_if_the_stated_size_is_absent_or_clearly_wrong(project, side):
    assert run(project, "train", *UNAUGMENTED, name="original") == 0
    state_size(project, side, side)
    assert run(project, "train", *UNAUGMENTED, flags=["--eval"]) == 0
    assert same_weights(project.weights(), project.weights(run="original"))


@pytest.mark.parametrize("side", [None, 12])
def test_boxes_outside_shrunken_images_are_refused(project, capsys, side):
    state_size(project, side, side)
    resize(project.data.glob("train_*.png"), (12, 12))
    assert "mostly outside its 12 x 12 pixels" in refusal(project, capsys)


def test_the_size_of_an_image_without_objects_does_not_matter(project):
    def unlabel(labels):
        del labels["annotations"][0]
        labels["images"][0]["width"] = 500

    for split in ("train", "val"):
        edit_labels(project.data / f"{split}.json", unlabel)
    assert run(project, "train", "epoch=1", flags=["--eval"]) == 0


def test_upright_boxes_with_the_stored_size_are_refused(squares, capsys):
    def turn(labels):
        for one in labels["annotations"]:
            x, y, width, height = one["bbox"]
            one["bbox"] = [64 - y - height, x, height, width]

    add_exif_rotation(squares)
    edit_labels(Path("labels.json"), turn)
    assert main(["eval", "-c", "data.yml", "--model_dir", "model"]) == 2
    assert "is 64 x 128 pixels, but its labels say 128 x 64" in capsys.readouterr().err
    assert not Path("bbox.json").exists()
