"""A crowded batch is assigned in parts: with the same result, and no larger tensors."""

import math

import numpy as np
import paddle
import pytest

from ppdet_lite.modeling.assigners import hungarian, matching, parts
from tests.gpu_rules.interception import intercepted, operators
from tests.gpu_rules.kernels import gpu_kernels
from tests.modeling.scenes import random_batch
from tests.zoo.families import tiny_model

CASES = {
    "atss": ("picodet", 0),
    "task aligned": ("picodet", 999),
    "yolov3": ("yolov3", 0),
    "sim ota": ("yolox", 0),
    "hungarian": ("detr", 0),
}


@pytest.fixture(scope="module", params=CASES)
def losses_of(request):
    family, epoch = CASES[request.param]
    model = tiny_model(family, "eval_size=[64,64]")
    outputs = model.compute_outputs(random_batch((1, 1, 1)))

    def compute(counts):
        terms = model.compute_loss(outputs, random_batch(counts, epoch)).terms
        return {name: term.item() for name, term in terms.items()}

    return compute


def largest_tensor(compute):
    sizes = []

    def record(_, operator, *args, **kwargs):
        result = operator(*args, **kwargs)
        if isinstance(result, paddle.Tensor):
            sizes.append(math.prod(result.shape))
        return result

    with intercepted(operators(), record):
        compute()
    return max(sizes)


def test_parts_give_the_losses_of_the_whole(losses_of, monkeypatch):
    with gpu_kernels():
        whole = losses_of((23, 0, 9))
    for module in (matching, hungarian, parts):
        monkeypatch.setattr(module, "OBJECTS_AT_ONCE", 5)
    with gpu_kernels():
        assert losses_of((23, 0, 9)) == whole
    assert np.isfinite(list(whole.values())).all()


def test_no_tensor_pairs_all_objects_with_all_points(losses_of):
    """An image of 64 px has 84 points or more."""
    assert largest_tensor(lambda: losses_of((1000,) * 3)) < 3000 * 84 / 2
