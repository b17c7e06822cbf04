"""Complete DETR and RT-DETR models."""

import pickle
import sys
from unittest import mock

import numpy as np
import paddle
import pytest

from ppdet_lite.batches import Images
from ppdet_lite.config import Workspace, bundled_configs, dump_yaml, load_config
from ppdet_lite.config.checks import check_config
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.heads.detr import DETRPostProcess
from ppdet_lite.modeling.queries import DecoderOutputs
from ppdet_lite.modeling.transformers.two_stage import _anchors
from ppdet_lite.transforms.reading import warn_once
from tests.engine import toy
from tests.engine.launching import on_two_ranks
from tests.engine.project import ROOT, same_weights
from tests.modeling.scenes import CLASSES, random_batch, random_images, random_targets, total
from tests.zoo.families import tiny_config, tiny_model


@pytest.fixture(scope="module", params=["detr", "rtdetr", "rtdetrv2"])
def model(request):
    return tiny_model(request.param)


def training_outputs(model, batch):
    return model.compute_outputs(batch).head.main


def add_weight_noise(model):
    """With no weight at 0, every path affects the outputs."""
    rng = np.random.default_rng(0)
    for parameter in model.parameters():
        parameter.set_value(parameter.numpy() + rng.normal(0, 0.2, parameter.shape).astype("f4"))
    model.eval()
    return model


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
    model = tiny_model("rtdetr", *options.split())
    total(model(random_batch((2, 1)))).backward()
    assert all(p.stop_gradient or p.grad is not None for p in model.parameters())


@pytest.mark.parametrize("counts", [(3, 1), (0, 0)])
def test_the_only_collective_is_the_number_of_objects(model, counts):
    calls = []
    model(random_batch(counts)._replace(mean_over_ranks=lambda n: calls.append(n) or n))
    assert [call.item() for call in calls] == [sum(counts)]


def test_a_step_encodes_the_ground_truth_once(model, monkeypatch):
    calls, encode = [], DETRPostProcess.encode
    monkeypatch.setattr(
        type(model.post_process), "encode", lambda *a: calls.append(a) or encode(*a)
    )
    model(random_batch((2, 1)))
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("name", "options", "uploads"),
    [("detr", [], 1), ("rtdetr", [], 2), ("rtdetr", ["RTDETRTransformer.num_denoising=0"], 1)],
)
def test_new_sizes_padding_and_empty_images_cost_no_further_copies(name, options, uploads):
    model = tiny_model(name, *options)
    model(random_batch((1,)))
    for counts, height, width in [((4, 0, 9), 96, 160), ((0, 0), 160, 32)]:
        images = random_images(len(counts), height, width)
        batch = random_batch(counts)._replace(images=images._replace(im_shape=images.im_shape - 9))
        with (
            mock.patch.object(paddle, "to_tensor", wraps=paddle.to_tensor) as to_tensor,
            mock.patch.object(paddle, "shape", wraps=paddle.shape) as host_shape,
        ):
            assert np.isfinite(total(model(batch)).item())
        assert (to_tensor.call_count, host_shape.call_count) == (uploads, 0)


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


def test_rtdetr_starts_at_its_anchors_with_low_scores():
    outputs = training_outputs(tiny_model("rtdetr"), random_batch((2, 1)))
    boxes = outputs.boxes.numpy()
    np.testing.assert_allclose(boxes[-1], boxes[0], atol=1e-4)
    assert set(boxes[0, ..., 2:].astype(float).round(4).flat) <= {0.05, 0.1, 0.2}
    assert 0.003 < paddle.nn.functional.sigmoid(outputs.logits).median().item() < 0.03


def test_layers_start_from_different_weights(model):
    first, second = model.transformer.decoder.layers
    assert not np.array_equal(first.linear1.weight.numpy(), second.linear1.weight.numpy())


def test_denoising_queries_do_not_affect_the_other_queries():
    model, batch = add_weight_noise(tiny_model("rtdetr")), random_batch((2, 1))
    other = batch._replace(targets=random_targets((1, 5), 64, seed=1))
    predicted = model._run(batch.images, None).head.main
    for outputs in (training_outputs(model, batch), training_outputs(model, other)):
        np.testing.assert_allclose(outputs.logits[-1], predicted.logits[0], atol=1e-4)
        np.testing.assert_allclose(outputs.boxes[-1], predicted.boxes[0], atol=1e-5)


def test_eval_idx_predicts_from_an_earlier_layer():
    model = add_weight_noise(tiny_model("rtdetr", "RTDETRTransformer.eval_idx=0"))
    batch = random_batch((2, 1))
    after_first_layer = training_outputs(model, batch).logits[1]
    predicted = model._run(batch.images, None).head.main.logits[0]
    np.testing.assert_allclose(predicted, after_first_layer, atol=1e-4)


@pytest.mark.parametrize(("legacy", "usable"), [("false", 32), ("true", 16)])
def test_anchors_cover_a_wide_image_unless_legacy_grid_is_set(legacy, usable, caplog):
    warn_once.cache_clear()
    transformer = tiny_model("rtdetr", f"legacy_grid={legacy}").transformer
    _, mask = _anchors(((4, 8),), transformer.eps, transformer.legacy_grid)
    assert mask.sum().item() == usable
    assert ("legacy_grid: false" in caplog.text) == (legacy == "true")


def test_padding_does_not_change_detrs_predictions():
    model, alone = add_weight_noise(tiny_model("detr")), random_images(1, 64, 96)
    padded = alone._replace(image=paddle.nn.functional.pad(alone.image, [0, 32, 0, 64], value=9))
    np.testing.assert_allclose(model.predict(padded).rows, model.predict(alone).rows, atol=1e-3)


@pytest.mark.parametrize("name", ["detr", "rtdetr"])
def test_encoded_labels_decode_to_the_original_pixels(name):
    post_process, targets = tiny_model(name).post_process, random_targets((1, 1), 64)
    sizes, factors = [[64.0, 80.0], [96.0, 64.0]], np.float32([[2, 4], [0.5, 0.5]])
    images = Images(paddle.zeros([2, 3, 96, 128]), *map(paddle.to_tensor, (sizes, factors)))
    gt = post_process.encode(targets, images)
    logits = paddle.nn.functional.one_hot(gt.labels, CLASSES + (name == "detr")) * 20 - 10
    rows, counts, _ = post_process(DecoderOutputs(gt.boxes[None], logits[None]), images)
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
        ("dfine", "DFINETransformer.reg_max=7", "must be even"),
        ("dfine", "DFINETransformer.num_querys=7", "Did you mean 'num_queries'"),
        ("dfine", "DFINETransformer.nhead=0", "nhead"),
        ("rtdetr", "RTDETRTransformer.eval_idx=2", "2 decoder layers"),
        ("rtdetr", "RTDETRTransformer.num_levels=2", "3 levels come in"),
        ("rtdetr", "RTDETRTransformer.num_decoder_points=[4,4]", "each of the 3 levels"),
        ("rtdetr", "PatchBackbone.strides=[16,32]", "gives 2 levels"),
    ],
)
def test_parts_that_do_not_fit_are_refused(name, option, words):
    with pytest.raises(ConfigError, match=words):
        tiny_model(name, option)


@pytest.mark.parametrize("name", [name for name in bundled_configs() if "detr" in name])
def test_our_configs_have_no_unused_keys(name, caplog):
    check_config(Workspace(load_config(name)))
    assert not caplog.records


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
    imports = ["--import", "tests.zoo.families", "--import", "tests.engine.faults"]
    command = [sys.executable, str(ROOT / "tools" / "train.py"), *imports, "-c", "tiny.yml"]
    finished = on_two_ranks(command, tmp_path)
    assert finished.status == 0, finished.ending
    saved = sorted(tmp_path.glob("output/tiny/rank?.pickle"))
    assert same_weights(*(pickle.loads(file.read_bytes()) for file in saved))
