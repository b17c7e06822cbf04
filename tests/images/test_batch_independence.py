"""An image's boxes do not depend on the other images of its batch."""

import numpy as np
import pytest
from PIL import Image

from ppdet_lite.runtime import Predictor
from ppdet_lite.runtime.comparison import Difference, compare_detections
from tests.engine.launching import on_two_ranks
from tests.engine.project import Project
from tests.export import small_models
from tests.images.commands import detections, edit_labels, evaluated, run

SIZES = [(32, 32), (64, 32), (32, 32), (32, 48), (60, 32), (32, 48), (32, 32)]
KEEP_RATIO = [
    option
    for reader in ("EvalReader", "TestReader")
    for option in (
        f"{reader}.sample_transforms=[Resize: {{target_size: [32, 64], keep_ratio: true}}, "
        "NormalizeImage: {}]",
        f"{reader}.batch_transforms=[PadBatch: {{pad_to_stride: 16}}]",
    )
]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The toy detector pools over its whole input, padding included."""
    project = Project(tmp_path_factory.mktemp("shapes"))
    project.train("epoch=1")

    def reshape(labels):
        for image, (width, height) in zip(labels["images"], SIZES, strict=True):
            path = project.data / image["file_name"]
            Image.open(path).resize((width, height)).save(path)
            image.update(width=width, height=height)

    edit_labels(project.data / "val.json", reshape)
    return project


@pytest.fixture
def alone(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return evaluated(trained, *KEEP_RATIO, "EvalReader.batch_size=1")


@pytest.mark.parametrize("workers", [0, 1])
def test_evaluation_at_any_batch_size(trained, alone, workers):
    found = evaluated(trained, *KEEP_RATIO, "EvalReader.batch_size=4", f"worker_num={workers}")
    np.testing.assert_allclose(found, alone, atol=1e-4)


@pytest.mark.slow
def test_evaluation_on_two_ranks(trained, alone, tmp_path):
    command = trained.command("eval", *KEEP_RATIO, "EvalReader.batch_size=3")
    finished = on_two_ranks([*command, "--output_eval", "ranks"], tmp_path)
    assert finished.status == 0, finished.ending
    np.testing.assert_allclose(detections("ranks"), alone, atol=1e-4)


def test_prediction_keeps_order_and_batches_images_of_one_padded_size(trained, alone):
    trainer = trained.trainer(*KEEP_RATIO, "TestReader.batch_size=7", mode="test")
    trainer.load_weights(trained.folder() / "model_final")
    predictor, shapes = trainer.predictor(), []
    network = predictor.network
    predictor.network = lambda batch: shapes.append(batch.image_shape) or network(batch)
    paths = sorted(trained.data.glob("val_*.png"))
    results = list(predictor.predict(paths))
    assert [result.source for result in results] == paths
    np.testing.assert_allclose([result.scores[0] for result in results], alone[:, 5], atol=1e-5)
    assert shapes == [(3, 3, 32, 32), (2, 3, 32, 64), (2, 3, 48, 32)]


def test_an_export_at_any_batch_size(trained, alone):
    assert run(trained, "export", *KEEP_RATIO, flags=["--output_dir", "exported"]) == 0
    predictor = Predictor.from_export("exported/toy", batch_size=4)
    results = predictor.predict(sorted(trained.data.glob("val_*.png")))
    np.testing.assert_allclose([result.scores[0] for result in results], alone[:, 5], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["detr", "mask_rcnn"])
def test_real_detectors_that_keep_the_aspect_ratio(family, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = small_models.write_dataset(tmp_path / "data")
    trainer = small_models.lively_trainer(
        family, data, "EvalReader.batch_size=3", "eval_report=false"
    )
    expected = small_models.detect(trainer.predictor(reader="EvalReader"), data, batch_size=1)
    found = trainer.evaluate().detections
    difference = Difference.largest(map(compare_detections, expected, found))
    assert difference.compared >= 30 and difference.unmatched == 0 and difference.score < 1e-4


def test_padding_that_would_shift_the_boxes_is_refused(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert run(trained, "eval", "EvalReader.sample_transforms=[Pad: {size: 64, pad_mode: 1}]") == 2
    assert "Use pad_mode: 0" in capsys.readouterr().err
    centred = "[Resize: {target_size: 32}, Pad: {size: 64, pad_mode: 1}, NormalizeImage: {}]"
    assert run(trained, "export", f"TestReader.sample_transforms={centred}") == 2
    assert "Use pad_mode: 0" in capsys.readouterr().err
