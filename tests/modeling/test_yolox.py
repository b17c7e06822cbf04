"""YOLOX's changing input size, its L1 loss and its partial labels."""

import numpy as np
import paddle
import pytest

from ppdet_lite import paddle_api
from tests.gpu_rules.kernels import gpu_kernels
from tests.modeling.scenes import random_batch, total
from tests.modeling.test_partial_labels import (
    ALL_CLASSES,
    EVERYWHERE,
    LAST_CLASS,
    gradients,
    head_outputs,
)
from tests.zoo.families import tiny_model


@pytest.fixture(scope="module")
def model():
    return tiny_model("yolox", "YOLOX={input_size: [128, 128], size_range: [8, 8]}")


def test_a_resized_batch_keeps_its_own_pixels_for_boxes(model):
    with gpu_kernels():
        outputs = model.compute_outputs(random_batch((2, 1)))
    assert outputs.neck[0].shape[2:] == [128 // 8] * 2  # 64 pixels, scaled as 128 is to 8 * 32
    centers = outputs.head.grid.centers.numpy()
    assert (centers.min(), centers.max()) == (2, 62)
    first = outputs.head.boxes().numpy()[0, 0]
    np.testing.assert_allclose(first, [-10, -10, 10, 10], atol=1e-4)  # 5 strides of 4 pixels


def test_the_size_changes_only_in_training(model):
    model.eval()
    assert model.compute_outputs(random_batch((1,))).neck[0].shape[2:] == [8, 8]
    model.train()


def test_the_l1_loss_starts_late(model):
    weights = [model.loss(random_batch((2, 1), epoch)).weights["loss_l1"] for epoch in (39, 40)]
    assert weights == [0, 1]


def test_every_batch_norm_has_yoloxs_epsilon(model):
    norms = [one for one in model.sublayers() if isinstance(one, paddle.nn.BatchNorm2D)]
    assert set(map(paddle_api.momentum_and_epsilon, norms)) == {(0.97, 1e-3)}


def test_an_ignore_region_teaches_only_objects():
    model, batch, outputs = head_outputs("yolox", (3, 2))

    def loss_of(objectness, batch):
        return total(model.head.loss(outputs.head._replace(objectness=objectness), batch))

    regions = (EVERYWHERE, ALL_CLASSES), (EVERYWHERE, LAST_CLASS)
    full, ignored, partial = gradients(loss_of, outputs.head.objectness, batch, *regions)
    weights = partial[0] / full[0]  # objects of the last class count twice
    assert set((weights / weights.min()).round(3)) == {1, 2}
    assert (full[1] > 0).any() and (full[1] < 0).any()
    full[1] = full[1].clip(max=0)
    np.testing.assert_allclose(ignored, full, atol=1e-8)
