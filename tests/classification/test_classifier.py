"""A classifier through the calls and commands that a detector uses."""

import json
import shutil
from pathlib import Path

import numpy as np
import paddle
import pytest

import ppdet_lite
from ppdet_lite.benchmark import ours
from ppdet_lite.checkpoint import read_weights
from ppdet_lite.cli import main
from ppdet_lite.config import Workspace, load_config
from ppdet_lite.datasets import DataFolder
from ppdet_lite.engine import Trainer
from ppdet_lite.errors import UserError
from ppdet_lite.jobs.models import load_trainer
from ppdet_lite.loader.device import to_device
from ppdet_lite.metrics.accuracy import Accuracy
from ppdet_lite.modeling.architectures.classifier import Classifier
from ppdet_lite.modeling.backbones.lcnet import LCNet
from ppdet_lite.modeling.inference import inference_context
from ppdet_lite.structures import Sample
from ppdet_lite.tasks import Classification
from ppdet_lite.transforms import CenterCrop, Context, Pipeline, RandomResizedCrop
from ppdet_lite.weights import read_pdparams
from tests.classification.colours import CLASSIFIER, COLOURS, OneConv, write_image
from tests.engine import toy
from tests.engine.project import same_weights
from tests.gpu_rules.autocast import autocast
from tests.gpu_rules.kernels import gpu_kernels
from tests.weights.test_hub import first_stages_of_timms_resnet18, write_model


@pytest.fixture(scope="module")
def model(colours, tmp_path_factory):
    model = ppdet_lite.load("lcnet_cls", save_dir=str(tmp_path_factory.mktemp("run")), **CLASSIFIER)
    model.train(colours, epochs=8, snapshot_epoch=4, pretrain_weights="")
    return model


def test_it_learns_and_ranks_the_classes(model, colours):
    assert model.run.best_scores == {"top1": 1, "top5": 1}
    result = model(colours / "val/red/0.png")
    assert result.names[0] == "red" and sorted(result.names) == list(COLOURS)
    assert result.scores.sum() == pytest.approx(1) and (np.diff(result.scores) <= 0).all()
    assert result.boxes[0].tolist() == [0, 0, 56, 40]
    assert result.to_dicts()[0].keys() == {"name", "label", "score", "source"}
    assert ": red " in repr(result) and "&lt;blue&gt;" in result._repr_html_()
    assert (result.draw() != result.image).any()
    assert model(result.image, threshold=0.5).names == ["red"]


def test_the_report_shows_a_wrong_label(model, colours, tmp_path):
    shutil.copytree(colours / "val", data := tmp_path / "new")
    write_image(data / "<blue>/odd.png", COLOURS["red"])
    evaluation = model.evaluate(data)
    assert evaluation["top1"] == 6 / 7 and evaluation.per_class["<blue>"] == 2 / 3
    report = json.loads(Path("eval_report.json").read_text())
    assert report["confusion"] == [[2, 0, 1], [0, 2, 0], [0, 0, 2]]
    [worst] = report["worst_images"]
    assert (Path(worst["path"]).name, worst["predicted"]) == ("odd.png", "red")
    page = evaluation.report.read_text()
    assert page.count("data:image/jpeg") == 1 and "<blue>" not in page


def test_training_images_are_not_scored(model, colours):
    with pytest.raises(UserError, match="trained on all the images"):
        model.evaluate(colours / "train")


def test_top5_counts_the_first_five_and_no_scores_count_as_wrong(tmp_path):
    for number in range(7):
        write_image(tmp_path / "data" / str(number) / "image.png")
    scores = np.tile(np.linspace(0.3, 0.1, 7), (7, 1))
    scores[1] = np.nan
    found = Classification().decode([scores], range(7), np.ones((7, 2)))
    dataset = DataFolder(str(tmp_path / "data"), "all", "classification")
    assert Accuracy().score(dataset, found).values == {"top1": 1 / 7, "top5": 4 / 7}


def test_a_resume_is_exact(model, colours):
    resumed = ppdet_lite.load("lcnet_cls", **CLASSIFIER)
    resumed.train(colours, epochs=8, snapshot_epoch=4, resume=model.run.folder / "3")
    one, other = (read_pdparams(m.run.folder / "model_final.pdparams") for m in (model, resumed))
    assert resumed.run.folder != model.run.folder and same_weights(one.arrays, other.arrays)


def test_a_probe_trains_only_the_head(model, colours):
    start = model.run.folder / "model_final.pdparams"
    probe = ppdet_lite.load("lcnet_probe", **CLASSIFIER)
    after = read_pdparams(probe.train(colours, epochs=1, pretrain_weights=str(start))).arrays
    changed = {key for key, one in read_pdparams(start).arrays.items() if (one != after[key]).any()}
    assert changed == {"head.weight", "head.bias"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "format", ["paddle", pytest.param("onnx", marks=pytest.mark.needs("paddle3"))]
)
def test_an_export_predicts_and_scores_as_the_live_model(model, colours, format, capsys):
    exported = ppdet_lite.load(folder := model.export(format=format))
    one, other = (each(colours / "val/red/0.png") for each in (model, exported))
    assert one.names == other.names
    np.testing.assert_allclose(one.to_numpy(), other.to_numpy(), atol=1e-4)
    assert exported.evaluate(colours).values == model.run.best_scores
    assert main(["predict", "--model_dir", str(folder), "--image_file", str(one.source)]) == 0
    assert "0.png: red " in capsys.readouterr().out


def test_infer_prints_and_saves_classes(model, colours, capsys):
    flags = ["--weights", str(model.run.folder), "--infer_dir", str(colours / "val/green")]
    assert main(["infer", *flags, "--save_results"]) == 0
    assert "1.png: green " in capsys.readouterr().out
    records = json.loads(Path("output/classes.json").read_text())
    assert len(records) == 6 and records[0]["category_id"] == 1 and "bbox" not in records[0]
    for refused in (["--slice_infer"], ["--save_labels", "coco"], ["--to_label", "1"]):
        assert main(["infer", *flags, *refused]) != 0
        assert "is for detectors" in capsys.readouterr().err


def test_a_model_refuses_the_other_kind_of_labels(colours, tmp_path):
    detector = toy.write_project(tmp_path)
    with pytest.raises(UserError, match="a detector needs"):
        ppdet_lite.load(detector).train(colours, data_format="classification", validate=False)
    boxes = load_config(detector)["TrainDataset"]
    config = load_config("lcnet_cls").without("TrainDataset")
    with pytest.raises(UserError, match="needs a class for each image"):
        Trainer(config.override({**CLASSIFIER, "TrainDataset": boxes})).train()


def test_mixing_images_is_refused(colours):
    mixup = {"augment": ["Mixup"], "TrainReader.mixup_epoch": 0}
    with pytest.raises(UserError, match="Mixup mixes objects"):
        ppdet_lite.load("lcnet_cls", **CLASSIFIER).train(colours, **mixup)


def test_the_smoothed_loss_is_paddles_and_keeps_a_gpus_rules():
    classifier = Classifier(OneConv(), 3, label_smoothing=0.1)
    pixels = np.random.default_rng(0).integers(0, 255, (2, 8, 8, 3), np.uint8)
    samples = [Sample(n, Path("x"), image=pixels[n], label=2 * n) for n in range(2)]
    batch = to_device(Pipeline([])(samples))
    with gpu_kernels():
        loss = classifier.loss(batch).terms["loss_cls"]
    with autocast("O1") as faults:
        assert classifier.loss(batch).terms["loss_cls"].dtype == paddle.float32
    targets = paddle.to_tensor(np.eye(3, dtype=np.float32)[[0, 2]] * 0.9 + 0.1 / 3)
    logits = classifier.logits(batch.images.image)
    expected = paddle.nn.functional.cross_entropy(logits, targets, soft_label=True)
    assert not faults and loss.item() == pytest.approx(expected.item(), rel=1e-5)


def test_crops():
    image = np.zeros((40, 100, 3), np.uint8)
    image[..., 0] = np.arange(100)
    sample = Sample(0, Path("x"), image=image, label=1)
    middle = CenterCrop(0.5)(sample, Context())
    assert middle.image[0, :, 0].tolist() == list(range(40, 60)) and middle.label == 1
    assert np.divide(middle.image.shape[:2], middle.scale_factor).tolist() == [40, 100]
    crop, context = RandomResizedCrop(20, scale=(0.1, 0.1), ratio=(1, 1)), Context()
    columns = [crop(sample, context).image[0, :, 0] for _ in range(10)]
    assert {np.ptp(one) for one in columns} == {19} and len({one[0] for one in columns}) > 5


def test_the_imagenet_schedule_scales_warms_up_and_drops():
    schedule = Workspace(load_config("resnet50_imagenet")).create("LearningRate")(10, 1024)
    rates = [schedule(step) for step in (0, 25, 50, 295, 305, 605, 805)]
    assert rates == pytest.approx([0, 0.2, 0.4, 0.4, 0.04, 0.004, 0.0004], rel=0.03)


def test_saved_results_score_as_the_model(model, colours, capsys):
    model.evaluate(colours, output_eval="saved")
    data = ["--weights", str(model.run.folder), "--data", str(colours)]
    assert main(["eval", *data, "--json_eval", "--output_eval", "saved"]) == 0
    assert "top1 = 1\n" in capsys.readouterr().out


def test_check_data_counts_images_and_convert_refuses_them(colours, capsys):
    assert main(["check-data", "--data", str(colours)]) == 0
    printed = capsys.readouterr().out
    assert "(classification): 30 images, 3 classes" in printed and "ox" not in printed
    data = ["--data", str(colours), "--data_format", "classification"]
    assert main(["convert", *data, "--to", "coco", "--output_dir", "converted"]) != 0
    assert "without boxes" in capsys.readouterr().err


def test_inference_is_benchmarked(model):
    files = {"config": "config.yml", "weights": "model_final.pdparams"}
    job = {key: str(model.run.folder / name) for key, name in files.items()}
    assert ours.inference(job | {"steps": 1})["ms a batch"] > 0


def test_compare_shows_top1(model, colours, capsys):
    for flags in [], ["--data", str(colours)]:
        assert main(["compare", str(model.run.folder), str(model.run.folder), *flags]) == 0
        printed = capsys.readouterr().out
        assert "Top-1" in printed and ("Add --data" in printed) == (not flags)


def test_timms_head_reaches_only_a_classifier(tmp_path):
    head = {"fc.weight": np.arange(6, dtype="f4").reshape(2, 3), "fc.bias": np.ones(2, "f4")}
    folder = write_model(tmp_path / "timm", first_stages_of_timms_resnet18() | head)
    arrays = read_weights(folder, load_config("resnet18_cls")).arrays
    np.testing.assert_array_equal(arrays["head.weight"], head["fc.weight"].T)
    backbone = {f"backbone.{name}" for name in read_weights(folder).arrays}
    assert arrays.keys() == backbone | {"head.weight", "head.bias"}


@pytest.mark.slow
@pytest.mark.needs("network")
def test_resnet18_gives_timms_logits():
    classifier = load_trainer(load_config("resnet18_cls"), "test").model
    wave = np.sin(np.arange(3 * 64 * 64, dtype="f4") / 7).reshape(1, 3, 64, 64)
    with inference_context(classifier):
        logits = classifier.logits(paddle.to_tensor(wave)).numpy()[0, ::200]
    of_timm = [-6.1696, -4.6082, -5.3502, -5.0922, -6.7216]  # from timm 1.0.32
    np.testing.assert_allclose(logits, of_timm, atol=1e-3)


def test_lcnet_starts_by_passing_each_kernels_centre():
    layer = LCNet(0.25).blocks5[1].dw_conv
    kernels = np.abs(layer.conv.weight.numpy()).reshape(-1, 25)
    assert (kernels.argmax(axis=1) == 12).all() and (layer.bn.bias.numpy() > 0).all()
