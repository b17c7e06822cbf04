"""DETR and RT-DETR as wholes."""

import json
import pickle
import sys

import numpy as np
import paddle
import pytest

from ppdet_lite.batches import Images
from ppdet_lite.config import Workspace, bundled_configs, dump_yaml, load_config
from ppdet_lite.config.checks import check_config
from ppdet_lite.engine import Trainer
from ppdet_lite.errors import ConfigError
from ppdet_lite.export import ExportOptions, export_model
from ppdet_lite.modeling.queries import Answers
from tests.engine import toy
from tests.engine.launching import on_two_ranks
from tests.engine.project import ROOT, same_weights
from tests.modeling.detr_models import TINY_DETRS, scrambled, tiny_config, tiny_detr
from tests.modeling.scenes import CLASSES, random_batch, random_images, random_targets, total
from tests.needs import require


@pytest.fixture(scope="module", params=TINY_DETRS)
def model(request):
    return tiny_detr(request.param)


def decoded(model, batch):
    return model._decoded(batch.images, model.post_process.encode(batch.targets, batch.images))


@pytest.mark.parametrize("counts", [(3, 0), (0, 0), (20, 1)])
def test_every_parameter_gets_a_finite_gradient(model, counts):
    for parameter in model.parameters():
        parameter.clear_gradient(False)
    loss = total(model(random_batch(counts)))
    loss.backward()
    assert 0 < loss.item() < np.inf
    for name, parameter in model.named_parameters():
        assert parameter.stop_gradient or np.isfinite(parameter.grad.numpy()).all(), name


@pytest.mark.parametrize(
    "options",
    [
        "RTDETRTransformer.num_denoising=0",
        "RTDETRTransformer.learnt_init_query=true RTDETRTransformer.num_queries=500",
        "RTDETRTransformer.num_levels=5 RTDETRTransformer.num_decoder_points=[1,2,3,1,1]",
        "DINOLoss.aux_loss=false DINOLoss.use_vfl=false TransformerLayer.normalize_before=true",
    ],
)
def test_options_leave_no_parameter_unused(options):
    model = tiny_detr("rtdetr", *options.split())
    total(model(random_batch((2, 1)))).backward()
    assert all(p.stop_gradient or p.grad is not None for p in model.parameters())


def test_ranks_with_and_without_objects_make_the_same_collectives_and_terms(model):
    def seen(counts):
        calls = []
        batch = random_batch(counts)._replace(mean_over_ranks=lambda n: calls.append(n) or n)
        return list(model(batch).terms), [call.item() for call in calls]

    (full_terms, full_calls), (empty_terms, empty_calls) = seen((3, 1)), seen((0, 0))
    assert (full_terms, full_calls, empty_calls) == (empty_terms, [4], [0])


def test_an_empty_batch_has_only_class_losses(model):
    for name, term in model(random_batch((0, 0))).terms.items():
        assert (term.item() > 0) == ("class" in name), name


@pytest.mark.parametrize("kernels", [True, False])
def test_broken_weights_give_a_nan_loss_for_the_engine_to_report(model, monkeypatch, kernels):
    if not kernels:
        monkeypatch.setattr("ppdet_lite.modeling.ops.native.accepts", lambda *tensors: False)
    batch = random_batch((2, 1))
    state = {name: value.numpy() for name, value in model.state_dict().items()}
    weight = model.transformer.decoder.layers[0].linear2.weight
    weight.set_value(weight * np.nan)
    assert np.isnan(total(model(batch)).item())
    model.set_state_dict(state)


def test_rtdetr_starts_at_its_anchors_and_nearly_sure_of_nothing():
    answers = decoded(tiny_detr("rtdetr"), random_batch((2, 1))).answers
    boxes = answers.boxes.numpy()
    np.testing.assert_allclose(boxes[-1], boxes[0], atol=1e-4)
    assert set(boxes[0, ..., 2:].astype(float).round(4).flat) <= {0.05, 0.1, 0.2}
    assert 0.003 < paddle.nn.functional.sigmoid(answers.logits).median().item() < 0.03


def test_layers_start_from_different_weights(model):
    first, second = model.transformer.decoder.layers
    assert not np.array_equal(first.linear1.weight.numpy(), second.linear1.weight.numpy())


def test_denoising_tells_the_ordinary_queries_nothing():
    model, batch = scrambled(tiny_detr("rtdetr")), random_batch((2, 1))
    other = batch._replace(targets=random_targets((1, 5), 64, seed=1))
    predicted = model._decoded(batch.images, None).answers
    for answers in (decoded(model, batch).answers, decoded(model, other).answers):
        np.testing.assert_allclose(answers.logits[-1], predicted.logits[0], atol=1e-4)
        np.testing.assert_allclose(answers.boxes[-1], predicted.boxes[0], atol=1e-5)


def test_eval_idx_predicts_from_an_earlier_layer():
    model = scrambled(tiny_detr("rtdetr", "RTDETRTransformer.eval_idx=0"))
    batch = random_batch((2, 1))
    after_first_layer = decoded(model, batch).answers.logits[1]
    predicted = model._decoded(batch.images, None).answers.logits[0]
    np.testing.assert_allclose(predicted, after_first_layer, atol=1e-4)


@pytest.mark.parametrize(("legacy", "usable"), [("false", 32), ("true", 16)])
def test_anchors_cover_a_wide_image_unless_they_are_paddledetections(legacy, usable):
    transformer = tiny_detr("rtdetr", f"legacy_grid={legacy}").transformer
    _, mask = transformer._anchors([paddle.zeros([1, 4, 8, 16])])
    assert mask.sum().item() == usable


def test_padding_does_not_change_what_detr_finds():
    model, alone = scrambled(tiny_detr("detr")), random_images(1, 64, 96)
    padded = alone._replace(image=paddle.nn.functional.pad(alone.image, [0, 32, 0, 64], value=9))
    np.testing.assert_allclose(model.predict(padded).rows, model.predict(alone).rows, atol=1e-3)


@pytest.mark.parametrize("name", ["detr", "rtdetr"])
def test_encoded_labels_decode_to_the_original_pixels(name):
    post_process, targets = tiny_detr(name).post_process, random_targets((1, 1), 64)
    sizes, factors = [[64.0, 80.0], [96.0, 64.0]], np.float32([[2, 4], [0.5, 0.5]])
    images = Images(paddle.zeros([2, 3, 96, 128]), *map(paddle.to_tensor, (sizes, factors)))
    objects = post_process.encode(targets, images)
    logits = paddle.nn.functional.one_hot(objects.labels, CLASSES + (name == "detr")) * 20 - 10
    rows, counts, _ = post_process(Answers(objects.boxes[None], logits[None]), images)
    first = rows.numpy()[[0, counts[0].item()]]
    assert first[:, 0].tolist() == targets.labels.flatten().tolist() and (first[:, 1] > 0.99).all()
    expected = targets.boxes.numpy()[:, 0] / np.tile(factors[:, ::-1], 2)
    np.testing.assert_allclose(first[:, 2:], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "option", "words"),
    [
        ("rtdetr", "use_focal_loss=false", "use_focal_loss: true"),
        ("rtdetr", "DETRPostProcess.use_focal_loss=false", "must agree"),
        ("rtdetr", "DETR.detr_head=DETRHead", "detr_head: DINOHead"),
        ("detr", "DETR.detr_head=DINOHead", "detr_head: DETRHead"),
        ("detr", "DETRTransformer.nhead=3", "multiple of 4 and of nhead"),
        ("rtdetr", "RTDETRTransformer.eval_idx=2", "2 decoder layers"),
        ("rtdetr", "RTDETRTransformer.num_levels=2", "3 levels come in"),
        ("rtdetr", "RTDETRTransformer.num_decoder_points=[4,4]", "each of the 3 levels"),
        ("rtdetr", "PatchBackbone.strides=[16,32]", "gives 2 levels"),
    ],
)
def test_parts_that_do_not_fit_are_refused(name, option, words):
    with pytest.raises(ConfigError, match=words):
        tiny_detr(name, option)


@pytest.mark.parametrize("name", [name for name in bundled_configs() if "detr" in name])
def test_our_configs_hold_nothing_unread(name, caplog):
    check_config(Workspace(load_config(name)))
    assert not caplog.records


@pytest.mark.parametrize("name", ["rtdetr_r18", "rtdetrv2_r18", "rtdetr_hgnetv2_l", "detr_r50"])
def test_our_configs_have_the_tensors_of_the_published_weights(name, shared):
    recorded = json.loads((shared / "conformance" / "cases" / f"{name}.json").read_text())
    with paddle.LazyGuard():
        model = Workspace(load_config(name, ["num_classes=80"])).create("DETR")
    assert {key: value.shape for key, value in model.state_dict().items()} == recorded["shapes"]


def training_config(name, folder, *options):
    """For the toy images, which are written into `folder`."""
    resize = "BatchRandomResize: {target_size: [64], keep_ratio: false}"
    config = tiny_config(
        name,
        *("epoch=2", "snapshot_epoch=1", "worker_num=0", "compute_threads=1", "pretrain_weights="),
        "TrainReader.sample_transforms=[Decode: {}]",
        f"TrainReader.batch_transforms=[{resize}, NormalizeImage: {{}}]",
        *options,
    )
    dataset = load_config(toy.write_project(folder))["TrainDataset"]
    return config.without("num_classes", "TrainDataset").override({"TrainDataset": dataset})


@pytest.mark.slow
def test_two_ranks_stay_equal_when_one_has_no_objects(tmp_path):
    options = ("TrainReader.batch_size=2", "callbacks=[SaveEachRank]", "epoch=1", "use_gpu=false")
    config = training_config("rtdetr", tmp_path, *options)
    toy.write_split(tmp_path / "data", "train", 16, empty=range(3, 16))
    (tmp_path / "tiny.yml").write_text(dump_yaml(config.without("filename")))
    imports = ["--import", "tests.modeling.detr_models", "--import", "tests.engine.faults"]
    command = [sys.executable, str(ROOT / "tools" / "train.py"), *imports, "-c", "tiny.yml"]
    finished = on_two_ranks(command, tmp_path)
    assert finished.status == 0, finished.output
    saved = sorted(tmp_path.glob("output/tiny/rank?.pickle"))
    assert same_weights(*(pickle.loads(file.read_bytes()) for file in saved))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["detr", "rtdetr"])
def test_a_resumed_run_repeats_dropout_and_denoising(name, tmp_path):
    config = training_config(name, tmp_path)

    def final_weights(run, resume=None):
        trainer = Trainer(config.override({"save_dir": str(tmp_path / run)}), "train")
        if resume:
            trainer.resume_weights(resume)
        trainer.train()
        return [value.numpy() for value in trainer.model.state_dict().values()]

    unbroken = final_weights("unbroken")
    resumed = final_weights("resumed", next(tmp_path.glob("unbroken/*/0.pdparams")))
    assert all(map(np.array_equal, unbroken, resumed))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("detr", "onnx"),
        ("detr", "paddle"),
        ("rtdetr", "paddle"),
        ("rtdetr", "onnx"),
        ("discrete", "onnx"),
    ],
)
def test_an_export_passes_its_check_at_two_batch_sizes(name, format, tmp_path, caplog):
    if format == "onnx":
        require("paddle3")
    workspace = Workspace(tiny_config(name, "eval_size=[64,96]"))
    model = scrambled(workspace.create("DETR"))
    with caplog.at_level("INFO"):
        export_model(model, workspace, (), tmp_path / "model", ExportOptions(format=format))
    assert "Checked against the live model" in caplog.text
