"""The expected values are PaddleDetection's, for the inputs of seeded.py."""

from types import SimpleNamespace

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

from ppdet_lite.batches import Batch, Targets
from ppdet_lite.config import Workspace
from ppdet_lite.modeling import ShapeSpec
from ppdet_lite.modeling.anchor_maps import AnchorMap
from ppdet_lite.modeling.assigners import parts
from ppdet_lite.modeling.detector import Outputs
from ppdet_lite.modeling.distillation import features, slim
from ppdet_lite.modeling.distillation.method import Pair
from ppdet_lite.modeling.grid import GridOutputs, join_distance_logits, join_levels, make_grid
from tests.distillation.seeded import BINS, BOXES, COUNTS, LABELS, SIZE, distance_maps, maps
from tests.modeling.scenes import random_images, total


def tensors(arrays):
    return list(map(paddle.to_tensor, arrays))


def batch(epoch=0):
    valid = np.arange(3) < np.array(COUNTS)[:, None]
    arrays = (BOXES, LABELS, valid, valid & False, np.float32(valid))
    return Batch(random_images(2, *SIZE), Targets(*tensors(arrays), COUNTS), epoch)


def grid_pair(model, strides=(8, 16, 32), offset=0.0, anchor_scale=8):
    def outputs(seed):
        neck = tensors(maps(seed, 8, strides))
        head = GridOutputs(
            F.sigmoid(join_levels(tensors(maps(seed, 3, strides)))),
            join_distance_logits(tensors(distance_maps(seed, strides)), BINS),
            paddle.arange(BINS, dtype="float32").unsqueeze(1),
            make_grid(neck, strides, offset, anchor_scale),
        )
        return Outputs(neck, neck, head)

    return Pair(model, outputs(0), outputs(1))


def head(name, **arguments):
    workspace = Workspace({name: arguments, "num_classes": 3})
    return workspace.create(name, input_shape=[ShapeSpec(32)] * 3)


def close_to(expected):
    return pytest.approx(expected, rel=1e-4)


def numbers(terms):
    return [term.item() for term in terms.values()]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("FGD", 0.14940092), ("CWD", 0.997577), ("PKD", 0.9889157), ("Mimic", 1.9778314)],
)
def test_feature_losses(name, expected, monkeypatch):
    monkeypatch.setattr(parts, "OBJECTS_AT_ONCE", 2)
    loss = getattr(features, f"{name}FeatureLoss")(8, 8)
    assert loss(*tensors([maps(0, 8)[0], maps(1, 8)[0]]), batch()).item() == close_to(expected)


def test_yolov3():
    def outputs(seed):
        levels = [one.reshape([2, 3, 8, *one.shape[2:]]) for one in tensors(maps(seed, 24))]
        return Outputs([], [], [AnchorMap(logits, (), 0) for logits in levels])

    pair = Pair(None, outputs(0), outputs(1))
    assert numbers(slim.DistillYOLOv3Loss(pair).terms(pair, batch())) == close_to([9189.825])


@pytest.mark.parametrize(
    ("epoch", "distiller", "expected"),
    [
        (0, "fgd", [1045.0952, 0.002361449, 137.19125]),
        (9, "fgd", [922.07007, 0.002361449, 122.345634]),
        (9, "cwd", [922.07007, 2.7545886, 122.68966]),
    ],
)
def test_ppyoloe(epoch, distiller, expected):
    pair = grid_pair(SimpleNamespace(yolo_head=head("PPYOLOEHead")), (32, 16, 8), 0.5, 5.0)
    method = slim.DistillPPYOLOELoss(pair, logits_ld_distill=True, feat_distiller=distiller)
    losses = method(pair, batch(epoch))
    assert [*numbers(losses.terms)[-2:], total(losses).item()] == close_to(expected)


def test_localization_distillation():
    own = head(
        "LDGFLHead",
        fpn_stride=[8, 16, 32],
        conv_feat={"feat_in": 32, "feat_out": 32, "num_convs": 1},
        loss_ld={"loss_weight": 0.25},
        loss_ld_vlr={"loss_weight": 0.25},
        loss_kd={"loss_weight": 10, "T": 2},
    )
    pair = grid_pair(SimpleNamespace(head=own))
    terms = slim.LocalizationDistillation(pair).terms(pair, batch())
    assert numbers(terms) == close_to([0.31181616, 0.25947055, 1.6014463])


def test_cwd_on_a_gfl():
    pair = grid_pair(slim.GFL.__new__(slim.GFL))
    config = {"slim_method": "CWD", "distill_loss": {"name": "CWDFeatureLoss", "weight": 5}}
    terms = slim.slim_method(Workspace(config), pair).terms(pair, batch())
    assert numbers(terms) == close_to([14.115633, 13.569221])
