"""Masks are trained and scored only on segmentations, and `--json_eval` scores them too."""

import json
from pathlib import Path

import pytest

from ppdet_lite.cli import main
from tests.export.small_models import lively_trainer, overrides, write_dataset
from tests.images.commands import edit_labels
from tests.zoo.families import FAMILIES


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_dataset(tmp_path / "data")


def drop_segmentations(labels):
    for annotation in labels["annotations"]:
        del annotation["segmentation"]


def test_json_eval_scores_the_masks_beside_the_boxes(data, capsys):
    labels = json.loads((data / "labels.json").read_text())
    for name, key, order in (("bbox.json", "bbox", 1), ("mask.json", "segmentation", -1)):
        records = []
        for image, one in zip(labels["images"], labels["annotations"], strict=True):
            size = [image["height"], image["width"]]
            shapes = {
                "bbox": one["bbox"],
                "segmentation": {"size": size, "counts": [0, size[0] * size[1]]},
            }
            ids = {"image_id": one["image_id"], "category_id": one["category_id"]}
            records.append(ids | {key: shapes[key], "score": 0.9})
        Path(name).write_text(json.dumps(records[::order]))

    def evaluate():
        return main(["eval", "-c", "mask_rcnn_r50", "--json_eval", "--data", str(data)])

    def metrics():
        return json.loads(Path("eval_report.json").read_text())["metrics"]

    assert evaluate() == 0
    assert (metrics()["bbox_ap"], metrics()["mask_ap"]) == pytest.approx((1, 0))
    Path("mask.json").write_text(json.dumps(records[:2]))
    assert evaluate() == 2
    assert "do not list the same detections" in capsys.readouterr().err
    Path("bbox.json").unlink()
    assert evaluate() == 0 and "mask_ap" in metrics()


@pytest.mark.slow
def test_masks_are_not_scored_against_boxes(data):
    edit_labels(data / "labels.json", drop_segmentations)
    evaluation = lively_trainer("mask_rcnn", data).evaluate()
    assert "bbox_ap" in evaluation.values and "mask_ap" not in evaluation.values
    assert evaluation.report and Path("mask.json").exists()


@pytest.mark.slow
def test_masks_are_not_learnt_from_boxes(data, capsys):
    edit_labels(data / "labels.json", drop_segmentations)
    options = [one for one in overrides("mask_rcnn", data) if not one.startswith("EvalDataset")]
    options += ["pretrain_weights=", "epoch=1", "TrainReader.batch_size=1"]
    assert main(["train", "-c", FAMILIES["mask_rcnn"][0], "--data", str(data), "-o", *options]) == 2
    assert "learns masks, but no object" in capsys.readouterr().err
