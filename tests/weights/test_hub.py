"""Hugging Face's models. Most tests write small ones of their own into a folder."""

import json
import subprocess
import sys

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from PIL import Image
from safetensors import numpy as safetensors

from ppdet_lite.batches import Images
from ppdet_lite.checkpoint import read_weights
from ppdet_lite.config import Workspace, load_config
from ppdet_lite.errors import UserError, WeightsError
from ppdet_lite.modeling.backbones.resnet import ResNet
from ppdet_lite.modeling.inference import inference_context
from ppdet_lite.weights import load_pretrained, load_strictly

STATISTICS = ("running_mean", "running_var", "weight", "bias")


def first_stages_of_timms_resnet18():
    """A timm ResNet-18 whose first stage has full width. The others have one channel."""
    rng, tensors = np.random.default_rng(0), {}

    def unit(conv, norm, *shape):
        tensors[f"{conv}.weight"] = rng.normal(0, 0.05, shape).astype("f4")
        for key in STATISTICS:
            tensors[f"{norm}.{key}"] = rng.uniform(0.5, 1, shape[0]).astype("f4")
        tensors[f"{norm}.num_batches_tracked"] = np.array([7])

    unit("conv1", "bn1", 64, 3, 7, 7)
    for stage, block, n in np.ndindex(4, 2, 2):
        name, width = f"layer{stage + 1}.{block}", 1 if stage else 64
        unit(f"{name}.conv{n + 1}", f"{name}.bn{n + 1}", width, width, 3, 3)
    return tensors


def write_model(folder, tensors, description=None):
    folder.mkdir(parents=True, exist_ok=True)
    safetensors.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(description or {"architecture": "resnet18"}))
    return folder


@pytest.fixture
def resnet18(tmp_path):
    return write_model(tmp_path / "resnet18", first_stages_of_timms_resnet18())


def test_a_converted_resnet18_computes_what_timms_does(resnet18):
    theirs = {
        key: paddle.to_tensor(value) for key, value in first_stages_of_timms_resnet18().items()
    }

    def unit(x, conv, norm, stride=1):
        weight = theirs[f"{conv}.weight"]
        x = F.conv2d(x, weight, None, stride, weight.shape[2] // 2)
        return F.batch_norm(x, *(theirs[f"{norm}.{key}"] for key in STATISTICS))

    image = paddle.randn([1, 3, 32, 32])
    x = F.max_pool2d(F.relu(unit(image, "conv1", "bn1", 2)), 3, 2, 1)
    for block in ("layer1.0", "layer1.1"):
        inner = F.relu(unit(x, f"{block}.conv1", f"{block}.bn1"))
        x = F.relu(x + unit(inner, f"{block}.conv2", f"{block}.bn2"))
    ours = ResNet(18, num_stages=1, return_idx=0)
    assert not load_pretrained(ours, read_weights(resnet18)).absent
    np.testing.assert_allclose(ours(image)[0], x, atol=1e-4)


def write_detr(folder, outputs, **description):
    """Write a DETR of width 2, in which each class's bias is its id."""
    resnet = first_stages_of_timms_resnet18()
    tensors = {f"model.backbone.conv_encoder.model.{key}": resnet[key] for key in resnet}
    names = ["model.decoder.layernorm", "model.input_projection", "model.query_position_embeddings"]
    names += [f"bbox_predictor.layers.{n}" for n in range(3)]
    parts = ["fc1", "fc2", "final_layer_norm", "self_attn_layer_norm", "encoder_attn_layer_norm"]
    roles = ("q", "k", "v", "out")
    parts += [f"{kind}_attn.{role}_proj" for kind in ("self", "encoder") for role in roles]
    names += [f"model.{side}coder.layers.0.{part}" for side in ("en", "de") for part in parts]
    for number, name in enumerate(names):
        tensors[f"{name}.weight"] = np.float32([[0, 1], [2, 3]]) + 4 * number
        tensors[f"{name}.bias"] = np.zeros(2, "f4")
    tensors["class_labels_classifier.weight"] = np.zeros((outputs, 2), "f4")
    tensors["class_labels_classifier.bias"] = np.arange(outputs, dtype="f4")
    fixed = {"backbone": "resnet18", "encoder_attention_heads": 8, "activation_function": "relu"}
    write_model(folder, tensors, {"model_type": "detr", **fixed, **description})
    return tensors


def test_a_coco_detr_keeps_the_80_labelled_ids_and_no_object(tmp_path):
    names = {str(n): f"class {n}" for n in range(91)} | {"1": "person", "90": "toothbrush"}
    theirs = write_detr(tmp_path, 92, id2label=dict(sorted(names.items())))
    weights = read_weights(tmp_path)
    ids = [category.id for category in weights.classes]
    assert (len(ids), ids[:12], weights.classes[-1].name) == (80, [*range(1, 12), 13], "toothbrush")
    assert weights.arrays["detr_head.score_head.bias"].tolist() == [*ids, 91]
    joined = weights.arrays["transformer.decoder.layers.0.cross_attn.in_proj_weight"]
    keys = theirs["model.decoder.layers.0.encoder_attn.k_proj.weight"]
    assert np.array_equal(joined[:, 2:4], keys.T)


def test_a_detrs_names_may_be_absent_but_not_too_few(tmp_path):
    write_detr(tmp_path, 3)
    assert [category.name for category in read_weights(tmp_path).classes] == ["0", "1"]
    write_detr(tmp_path, 3, id2label={"0": "cat"})
    with pytest.raises(WeightsError, match="names 1 classes, and the head has 2"):
        read_weights(tmp_path)


def test_another_variant_is_refused_with_the_override_that_fixes_it(resnet18):
    with pytest.raises(WeightsError, match=r"-o ResNet\.variant=b`"):
        read_weights(resnet18, load_config("rtdetr_r18"))
    with pytest.raises(WeightsError, match="is for a model with a ResNet"):
        read_weights(resnet18, load_config("picodet_s_320"))


@pytest.mark.slow
def test_a_fresh_process_checks_the_network_once_its_classes_are_imported(tmp_path):
    write_detr(tmp_path, 3)
    command = [sys.executable, "-m", "ppdet_lite", "eval", "-c", "detr_r50", "-o", "weights=."]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "-o ResNet.depth=18`" in result.stderr


def test_half_precision_becomes_float32(tmp_path):
    halves = {key: value.astype("f2") for key, value in first_stages_of_timms_resnet18().items()}
    loaded = read_weights(write_model(tmp_path, halves)).arrays["conv1.conv1.conv.weight"]
    assert loaded.dtype == np.float32 and np.array_equal(loaded, halves["conv1.weight"])


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("config.json", None, "config.json is missing"),
        ("config.json", b"[1", "not a JSON object"),
        pytest.param("config.json", b"[" * 5000, "not a JSON object", id="deep"),
        ("config.json", b'{"model_type": "vit"}', "'vit', which cannot be converted"),
        ("config.json", b'{"model_type": "detr", "backbone": "resnet18"}', "belong together"),
        ("config.json", b'{"model_type": "detr", "dilation": true}', "dilation"),
        ("model.safetensors", b"", "cannot be read"),
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1", "cannot be read"),
    ],
)
def test_a_broken_folder_is_explained(resnet18, name, content, words):
    (resnet18 / name).unlink()
    if content is not None:
        (resnet18 / name).write_bytes(content)
    with pytest.raises(WeightsError, match=words):
        read_weights(resnet18)


@pytest.mark.parametrize("address", ["hf://resnet18", "hf://a/b/model.safetensors", "hf://"])
def test_an_address_must_name_a_model(address):
    with pytest.raises(WeightsError, match="hf://OWNER/NAME"):
        read_weights(address)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(UserError, match="extra 'hub'"):
        read_weights("hf://timm/resnet18")


@pytest.mark.slow
@pytest.mark.needs("network")
@pytest.mark.parametrize("depth", [18, 50])
def test_timms_weights_fill_our_backbone(depth):
    load_strictly(ResNet(depth), read_weights(f"hf://timm/resnet{depth}.a1_in1k"))


@pytest.mark.slow
@pytest.mark.needs("network")
def test_detr_finds_what_transformers_finds_in_the_same_pixels(shared):
    data = shared / "data" / "coco-val-mini"
    reference = json.loads((data / "detr_reference.json").read_text())["detections_over_0_9"]
    expected = sorted((b for b in reference if b["image_id"] == 5001), key=lambda b: -b["score"])
    with Image.open(data / "val2017" / "000000005001.jpg") as photograph:
        pixels = np.asarray(photograph.resize((1066, 800), Image.Resampling.BILINEAR)) / 255
    pixels = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    inputs = pixels.transpose(2, 0, 1), (800, 1066), (800 / 480, 1066 / 640)

    model = Workspace(load_config("detr_r50", ["num_classes=80"])).create("DETR")
    weights = read_weights("hf://facebook/detr-resnet-50")
    load_strictly(model, weights)
    with inference_context(model):
        found = model.predict(Images(*(paddle.to_tensor(np.float32([x])) for x in inputs)))
    rows = found.rows.numpy()
    for (label, score, x1, y1, x2, y2), box in zip(rows[rows[:, 1] > 0.9], expected, strict=True):
        assert weights.classes[int(label)].id == box["category_id"]
        assert score == pytest.approx(box["score"], abs=1e-3)
        assert [x1, y1, x2 - x1, y2 - y1] == pytest.approx(box["bbox"], abs=0.2)
