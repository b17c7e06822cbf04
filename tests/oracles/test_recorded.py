"""D-FINE and RT-DETR against transformers, and D-FINE's loss against a port of its authors'."""

import json
from pathlib import Path

import numpy as np
import pytest

import ppdet_lite.modeling  # noqa: F401

# isort: split
import paddle

from ppdet_lite.batches import Images
from ppdet_lite.checkpoint import read_weights
from ppdet_lite.config import Workspace, load_config
from ppdet_lite.errors import WeightsError
from ppdet_lite.modeling.assigners.hungarian import HungarianMatcher
from ppdet_lite.modeling.inference import inference_context
from ppdet_lite.modeling.losses.dfine import DFINELoss
from ppdet_lite.modeling.queries import DecoderOutputs, GroundTruth, TransformerOutputs
from ppdet_lite.modeling.transformers.denoising import Denoising
from ppdet_lite.structures.edge_bins import edge_bins
from ppdet_lite.weights import load_strictly
from ppdet_lite.weights.hub.conversion import read_classes
from tests.oracles.seeded import CLASSES, decoder_outputs, pixels, seeded
from tests.weights.test_hub import write_model

RECORDED = dict(np.load(Path(__file__).with_name("recorded.npz")))


def write_saved_model(name, folder, **changes):
    """The files that transformers saved."""
    file = json.loads(RECORDED[f"{name}/file"].item())
    tensors = {key: seeded(key, shape) for key, shape in file["shapes"].items()}
    tensors |= {key: np.float32(values) for key, values in file["kept"].items()}
    return write_model(folder, tensors, file["config"] | changes)


@pytest.mark.parametrize(
    ("name", "transformer"),
    [
        ("dfine_n", "DFINETransformer"),
        pytest.param("rtdetr_r18", "RTDETRTransformer", marks=pytest.mark.slow),
        pytest.param("rtdetrv2_r18", "RTDETRTransformerv2", marks=pytest.mark.slow),
    ],
)
def test_converted_weights_give_the_logits_and_boxes_of_transformers(name, transformer, tmp_path):
    config = load_config(name, [f"num_classes={CLASSES}", f"{transformer}.num_queries=20"])
    weights = read_weights(write_saved_model(name, tmp_path), config)
    assert weights.normalization["norm_type"] == "none"
    assert [category.name for category in weights.classes] == list("01234")
    model = Workspace(config).create("DETR")
    load_strictly(model, weights)
    inputs = pixels(96, 128), [[96, 128]] * 2, [[1, 1]] * 2
    with inference_context(model):
        boxes, logits = model.queries(Images(*(paddle.to_tensor(np.float32(x)) for x in inputs)))
    np.testing.assert_allclose(boxes, RECORDED[f"{name}/boxes"], atol=1e-4)
    np.testing.assert_allclose(logits, RECORDED[f"{name}/logits"], atol=1e-3)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"decoder_n_points": [4, 8]}, r"-o DFINETransformer\.num_decoder_points=\[4,8\]`"),
        ({"encoder_attention_heads": 4}, r"-o TransformerLayer\.nhead=4`"),
        ({"decoder_offset_scale": 1}, "decoder_offset_scale 1, and only 0.5"),
        ({"backbone_config": {"model_type": "swin"}}, "backbone that cannot be converted"),
    ],
)
def test_settings_that_no_shape_shows_are_checked(changes, words, tmp_path):
    with pytest.raises(WeightsError, match=words):
        read_weights(write_saved_model("dfine_n", tmp_path, **changes), load_config("dfine_n"))


def test_a_coco_head_of_80_outputs_gets_cocos_ids_and_names():
    names = list(load_config("dfine_n")["class_names"])
    stated = dict(enumerate(names)) | {3: "motorbike", 57: "sofa", 62: "tvmonitor"}
    classes = read_classes({str(index): name for index, name in stated.items()}, 80)
    assert [name for _, name in classes] == names
    assert [classes[label].id for label in (0, 11, 79)] == [1, 13, 90]


@pytest.mark.parametrize("kind", ["vfl", "mal"])
def test_the_loss_and_its_gradients_are_those_of_the_authors_criterion(kind):
    counts = (3, 0, 2)
    given = {key: paddle.to_tensor(array) for key, array in decoder_outputs(counts).items()}
    leaves = {key: given[key] for key in ("boxes", "logits", "edge_logits")}
    for leaf in leaves.values():
        leaf.stop_gradient = False
    valid = paddle.to_tensor(np.arange(3) < np.array(counts)[:, None])
    gt = GroundTruth(given["gt_boxes"], given["labels"], valid, counts)
    noisy, main = DecoderOutputs(**leaves).split_last(12)
    noisy = noisy._replace(boxes=noisy.boxes[1:], logits=noisy.logits[1:])  # none are the encoder's
    denoising = Denoising(CLASSES, 6, 0, 0)(gt, 12).with_outputs(noisy)
    outputs = TransformerOutputs(main, denoising, bins=paddle.to_tensor(edge_bins(32, 4)))
    matcher = HungarianMatcher({"class": 2}, use_focal_loss=True)
    terms = DFINELoss(matcher, use_mal=kind == "mal")(outputs, gt, lambda count: count).terms

    def sums(terms):
        """By kind, since the criterion names each layer's term."""
        totals = {}
        for name, term in terms.items():
            key = name.split("_")[1], "_dn" in name
            totals[key] = totals.get(key, 0) + float(term)
        return totals

    expected = json.loads(RECORDED[f"{kind}/terms"].item())
    assert sums(terms) == pytest.approx(sums(expected), rel=1e-5)
    assert terms["loss_fgl"].item() == pytest.approx(expected["loss_fgl"], rel=1e-5)
    sum(terms.values()).backward()
    gradients = {key: leaf.grad.numpy() for key, leaf in leaves.items()}
    gradients["edge_logits"] = gradients["edge_logits"] @ np.linspace(-1, 1, 33) ** 3
    for key, gradient in gradients.items():
        np.testing.assert_allclose(gradient, RECORDED[f"{kind}/{key}"], 1e-3, 1e-6, err_msg=key)
