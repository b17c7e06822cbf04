"""A column's class is enough to draw it, store it, convert it and read its results back."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from ppdet_lite.columns import Masks
from ppdet_lite.columns.masks import encode_mask
from ppdet_lite.config import register
from ppdet_lite.datasets import COCODataSet, label_columns
from ppdet_lite.datasets.conversion import plan_conversion
from ppdet_lite.datasets.survey import survey
from ppdet_lite.errors import UserError
from ppdet_lite.metrics import read_detections
from ppdet_lite.runtime.label_files import LabelFolder
from ppdet_lite.runtime.manifest_parts import manifest_keys, task_of_manifest
from ppdet_lite.structures import Category, Column, Detections
from ppdet_lite.tasks import Result, Task
from ppdet_lite.tasks.dataset_preview import draw_dataset_preview
from ppdet_lite.transforms import read_image
from tests.datasets.formats import scenes, write
from tests.datasets.samples import coco, write_coco
from tests.datasets.test_columns import write_ripeness

MAGENTA = (255, 0, 255)


class Ripeness(Column):
    def draw(self, pixels, colours, line):
        pixels[-4:, : 4 * len(self)] = MAGENTA


@register
@dataclass(frozen=True)
class Ripening(Task):
    stages: tuple[str, ...] = ()
    columns = {"ripeness": Ripeness}


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setattr(label_columns, "LABEL_COLUMNS", {"ripeness": Ripeness})
    write_ripeness(tmp_path / "data", "train", scenes(6))
    return tmp_path / "data"


def test_check_data_names_and_draws_it(data):
    result = survey(data)
    assert result.statistics["columns"] == ["ripeness"]
    assert (draw_dataset_preview(result.splits) == MAGENTA).all(axis=2).any()


def test_convert_keeps_it_or_names_the_loss(data):
    kept = plan_conversion(data, None, "coco")
    [(_, text)] = kept.writer.data_set_files(kept.splits)
    assert all(one["ripeness"] == one["bbox"][0] for one in json.loads(text)["annotations"])
    assert not kept.losses
    [loss] = plan_conversion(data, None, "voc").losses
    assert "Pascal VOC cannot hold ripeness" in loss


@pytest.mark.parametrize("format", ["coco", "voc"])
def test_saved_labels_keep_columns_or_name_the_loss(tmp_path, caplog, format):
    write("coco", scenes(1), tmp_path / "data")
    [path] = (one for one in (tmp_path / "data").rglob("*") if one.suffix in (".jpg", ".png"))
    image, classes = read_image(path), (Category(1, "pear"),)
    mask = encode_mask(np.tri(8), *image.shape[:2], 2, 2)
    extra = {"ripeness": Ripeness.of([0.5]), "masks": Masks.of([mask])}
    found = Detections(0, np.array([[2.0, 2, 10, 10]]), np.ones(1), np.zeros(1, int), extra)
    folder = LabelFolder(tmp_path / "labels", format, [path], classes)
    folder.add(Result(found, classes, path, image, Ripening()))
    folder.close()
    if format == "coco":
        [one] = json.loads((tmp_path / "labels/annotations.json").read_text())["annotations"]
        assert (one["ripeness"], one["segmentation"]) == (0.5, mask)
    for name in extra:
        assert (f"cannot hold {name}" in caplog.text) == (format == "voc")


def test_result_files_give_it_back(tmp_path):
    dataset = COCODataSet(**write_coco(tmp_path, coco(1, [])), allow_empty=True)
    extra = {"ripeness": Ripeness.of([0.0])}
    found = Detections(dataset[0].image_id, np.ones((1, 4)), np.ones(1), np.zeros(1, int), extra)
    file = tmp_path / "bbox.json"
    file.write_text(json.dumps(Ripening().records(found, dataset.classes)["bbox.json"]))
    [read] = read_detections(file, dataset, Ripening.columns)
    assert read.extra["ripeness"].to_json() == [0.0]


def test_a_manifest_holds_the_fields_of_a_task():
    keys = json.loads(json.dumps(manifest_keys(task := Ripening(("green", "ripe")))))
    assert task_of_manifest(keys, Path("infer_cfg.yml")) == task
    with pytest.raises(UserError, match="stags"):
        task_of_manifest(keys | {"task_arguments": {"stags": []}}, Path("infer_cfg.yml"))
