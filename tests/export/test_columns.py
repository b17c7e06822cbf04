"""A user's task with plain columns, from the export to the saved results."""

from pathlib import Path

import numpy as np
import paddle
import pytest
import yaml

from ppdet_lite.cli import main
from ppdet_lite.config import load_config, register
from ppdet_lite.engine import Trainer
from ppdet_lite.errors import ExportError, UserError
from ppdet_lite.modeling.nms import gather_kept
from ppdet_lite.runtime import BackendOptions, Predictor, Slicing
from ppdet_lite.runtime.comparison import synthetic_samples
from ppdet_lite.runtime.manifest import Manifest
from ppdet_lite.structures import Column
from ppdet_lite.tasks import InstanceSegmentation, Task
from tests.export import toy
from tests.runtime.commands import records
from tests.runtime.videos import write_video


@register
class BoxSizes(Task):
    columns = {"width": Column, "size": Column, "is_wide": Column}


@register
class SizedCells(toy.Cells):
    """Computes a number, a vector and a boolean from each box that NMS keeps."""

    task = BoxSizes()
    factor = 1.0

    def predict(self, images):
        candidates = self.candidates(images)
        found, indices = self.nms.with_indices(candidates)
        boxes = gather_kept(candidates.boxes, indices)
        size = (boxes[:, 2:] - boxes[:, :2]) * self.factor
        is_wide = size[:, 0] > size[:, 1]
        return found._replace(extra={"width": size[:, 0], "size": size, "is_wide": is_wide})


@pytest.fixture
def trainer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = toy.CONFIG.format(data="absent").replace("Cells", "SizedCells")
    Path("sized.yml").write_text(config + "num_classes: 3\n")
    paddle.seed(0)
    return Trainer(load_config("sized.yml"), mode="test")


def assert_sizes_match(boxes, widths, sizes):
    assert len(boxes) > 3
    np.testing.assert_allclose(sizes, np.array(boxes)[:, 2:], atol=0.01)
    np.testing.assert_allclose(widths, np.array(boxes)[:, 2], atol=0.01)


def assert_saved_sizes_match(path):
    saved = records(path)
    assert_sizes_match(*([one[key] for one in saved] for key in ("bbox", "width", "size")))
    assert {type(one["is_wide"]) for one in saved} == {bool}


@pytest.mark.parametrize(
    ("task", "keys"),
    [
        (Task, {"format_version": 1}),
        (InstanceSegmentation, {"format_version": 1, "mask": True}),
        (BoxSizes, {"format_version": 2, "task": "BoxSizes"}),
    ],
)
def test_only_a_task_that_paddledetection_lacks_needs_format_2(tmp_path, task, keys):
    Manifest("RCNN", [], ["cat"], task=task()).write(tmp_path)
    written = yaml.safe_load((tmp_path / "infer_cfg.yml").read_bytes())
    assert {
        key: written[key] for key in written.keys() & {"format_version", "mask", "task"}
    } == keys
    assert type(Manifest.read(tmp_path).task) is task


def test_paddledetections_mask_key_selects_instance_segmentation(tmp_path):
    (tmp_path / "infer_cfg.yml").write_text(
        "{arch: RCNN, Preprocess: [], label_list: [a], mask: true}"
    )
    assert type(Manifest.read(tmp_path).task) is InstanceSegmentation


@pytest.mark.slow
@pytest.mark.parametrize("format", ["paddle", "onnx"])
def test_columns_stay_with_their_boxes(trainer, dataset, format, caplog):
    folder = trainer.export(format=format)
    manifest = yaml.safe_load((folder / "infer_cfg.yml").read_bytes())
    assert (manifest["format_version"], manifest["task"]) == (2, "BoxSizes")

    options = BackendOptions(enable_mkldnn=format == "paddle")
    predictor = Predictor.from_export(folder, options, batch_size=3, slicing=Slicing((160, 200)))
    found = predictor(dataset / "images/1.png").unclipped
    boxes = np.hstack([found.boxes[:, :2], found.boxes[:, 2:] - found.boxes[:, :2]])
    assert_sizes_match(boxes, found.extra["width"].values, found.extra["size"].values)
    assert "oneDNN" not in caplog.text

    write_video("clip.mp4", 2)
    predict = ["predict", "--model_dir", str(folder), "--save_results"]
    for source in (["--video_file", "clip.mp4"], ["--image_dir", str(dataset / "images")]):
        assert main([*predict, *source]) == 0
        assert_saved_sizes_match("output/bbox.json")


@pytest.mark.slow
def test_quantization_keeps_columns_and_label_files_warn_that_they_lack_them(
    trainer, dataset, capsys
):
    folder, images = trainer.export(format="onnx"), ["--image_dir", str(dataset / "images")]
    assert main(["quantize", "--model_dir", str(folder), *images]) == 0
    flags = ["--save_results", "--save_labels", "yolo"]
    assert main(["predict", "--model_dir", f"{folder}_int8", *images, *flags]) == 0
    assert_saved_sizes_match("output/bbox.json")
    printed = "".join(capsys.readouterr())
    assert "cannot hold width" in printed and "cannot hold size" in printed


@pytest.mark.parametrize("option", ["nms", "post_process"])
def test_an_export_without_nms_is_refused_and_names_the_columns(trainer, option):
    with pytest.raises(ExportError, match=r"cannot be left out.*not width, size"):
        trainer.export(**{option: False})


@pytest.mark.slow
def test_an_export_whose_columns_differ_is_not_kept(trainer, monkeypatch):
    monkeypatch.setattr(SizedCells, "fuse", lambda self: setattr(self, "factor", 2.0), False)
    with pytest.raises(ExportError, match=r"differs from the live model.*width, size"):
        trainer.export()


def test_a_task_that_is_not_registered_is_refused_before_the_model_runs(trainer, monkeypatch):
    monkeypatch.setattr(SizedCells, "task", type("Unlisted", (BoxSizes,), {})())
    monkeypatch.setattr(SizedCells, "predict", None)
    with pytest.raises(ExportError, match=r"Unlisted is not registered.*@register"):
        trainer.export()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda found: {"extra": {"size": found.extra["size"]}}, "SizedCells.*'width'.*BoxSizes"),
        (lambda found: {"extra": found.extra["size"]}, "SizedCells.*third argument"),
        (lambda found: {"extra": found.extra | {"size": found.rows[1:]}}, "'size' the shape"),
        (lambda found: {"rows": found.rows[:, :5]}, "'rows' the shape"),
        (lambda found: {"counts": found.counts - 1}, "'rows' the shape"),
        (lambda found: {"counts": found.counts.tile([2])}, "the shape"),
    ],
)
def test_predictions_that_do_not_fit_the_task_are_refused(trainer, monkeypatch, mistake, message):
    def mistaken(self, images, predict=SizedCells.predict):
        found = predict(self, images)
        return found._replace(**mistake(found))

    monkeypatch.setattr(SizedCells, "predict", mistaken)
    with pytest.raises(UserError, match=message):
        trainer.predictor()(synthetic_samples()[0])
    with pytest.raises(UserError, match=message):
        trainer.export()
