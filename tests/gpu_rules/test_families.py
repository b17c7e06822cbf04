"""Every family keeps a GPU's rules, as far as a CPU can show."""

from collections import Counter
from contextlib import contextmanager, nullcontext

import numpy as np
import paddle
import pytest

from ppdet_lite.modeling.fusion import fused
from ppdet_lite.modeling.heads.grid_head import GridHead
from tests.gpu_rules.autocast import autocast, half_weights
from tests.gpu_rules.interception import calling_line, intercepted, operators
from tests.gpu_rules.kernels import gpu_kernels, makes_host_wait
from tests.modeling.scenes import masked_batch, random_images, total
from tests.zoo.families import TINY_MODELS, tiny_model

READS = (
    "numpy",
    "item",
    "tolist",
    "cpu",
    "__array__",
    "__bool__",
    "__float__",
    "__int__",
    "__index__",
)


@pytest.fixture(scope="module", params=TINY_MODELS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def model(name):
    return tiny_model(name, "eval_size=[64,64]")


@contextmanager
def evaluating(model):
    model.eval()
    try:
        with paddle.no_grad():
            yield
    finally:
        model.train()


@contextmanager
def vectors_set_to(model, value):
    """Fill each bias and scale, so that every layer's output is affected."""
    kept = [(one, one.numpy()) for one in model.state_dict().values() if one.ndim == 1]
    for vector, values in kept:
        vector.set_value(np.full_like(values, value))
    try:
        yield
    finally:
        for vector, values in kept:
            vector.set_value(values)


def losses_of(model, batch):
    """The losses before and after the head switches its assigner, if it does."""
    outputs = model.compute_outputs(batch)
    epochs = (0, 99) if any(isinstance(part, GridHead) for part in model.children()) else (0,)
    return [model.compute_loss(outputs, batch._replace(epoch=epoch)) for epoch in epochs]


def train_and_predict(model, counts):
    losses = losses_of(model, masked_batch(counts))
    with evaluating(model), fused(model):
        return losses, model.predict(random_images(len(counts)))


@pytest.mark.parametrize(
    ("counts", "value"),
    [((3, 0), None), ((0, 0), -50), ((3, 1), np.nan)],
    ids=["objects", "no objects and no detections", "overflow"],
)
def test_no_kernel_gets_what_it_refuses(model, counts, value):
    with nullcontext() if value is None else vectors_set_to(model, value), gpu_kernels() as called:
        train_and_predict(model, counts)
    assert "conv2d" in called


@pytest.mark.parametrize("family", ["picodet", "yolov3", "rtdetr", "faster_rcnn"])
@pytest.mark.parametrize("classes", [1, 400], ids=["one class", "more classes than detections"])
def test_the_rules_hold_whatever_the_classes(family, classes):
    nms = [] if family == "rtdetr" else ["MultiClassNMS.score_threshold=0"]
    model = tiny_model(family, "eval_size=[64,64]", f"num_classes={classes}", *nms)
    with evaluating(model), gpu_kernels():
        assert model.predict(random_images(1)).counts.item() > 0


def stalls(model, batch):
    """The lines that read from the device, that upload to it, and whose kernels wait for it."""
    reads, uploads, waits = Counter(), Counter(), Counter()

    def count_wait(name, operator, *args, **kwargs):
        if makes_host_wait(name, args):
            waits[calling_line()] += 1
        return operator(*args, **kwargs)

    def count(name, function, *args, **kwargs):
        if name in READS:
            reads[calling_line()] += 1
        elif name in ("to_tensor", "assign"):
            uploads[calling_line()] += not isinstance(args[0], paddle.Tensor)
        else:
            index = args[1] if isinstance(args[1], tuple) else args[1:]
            uploads[calling_line()] += any(isinstance(one, list | np.ndarray) for one in index)
        return function(*args, **kwargs)

    methods = [(paddle.Tensor, name) for name in (*READS, "__getitem__", "__setitem__")]
    copying = [*methods, (paddle, "to_tensor"), (paddle, "assign")]
    with intercepted(copying, count), intercepted(operators(), count_wait):
        losses_of(model, batch)
    return +reads, +uploads, waits


def test_a_loss_stalls_rarely_whatever_the_batch(name, model):
    is_rcnn = TINY_MODELS[name].arch == "RCNN"
    budget = 7 if is_rcnn else 1
    batch = masked_batch((5, 0, 2, 9))
    losses_of(model, masked_batch((1, 1, 1, 1)))  # puts the constants on the device
    reads, uploads, waits = stalls(model, batch)
    assert reads.total() <= budget, reads
    assert uploads.total() <= budget + 1 + (name == "mask_rtdetr"), uploads  # also its masks
    assert len(waits) <= (3 if is_rcnn else 0), waits  # proposals, their offsets, and RoIAlign


@pytest.mark.parametrize("level", ["O1", "O2"])
def test_amp_keeps_losses_and_boxes_in_float32(model, level):
    with half_weights(model) if level == "O2" else nullcontext(), autocast(level) as faults:
        losses, predictions = train_and_predict(model, (3, 0))
    assert not faults
    results = [predictions.rows, *(term for one in losses for term in one.terms.values())]
    assert {result.dtype for result in results} == {paddle.float32}
    assert all(0 < total(one).item() < np.inf for one in losses)
