"""What the labels leave open is not learnt as background, and the rest is learnt as before."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

from ppdet_lite.batches import Batch, Ignored
from ppdet_lite.columns import Masks
from ppdet_lite.modeling.assigners.sampling import Samples
from ppdet_lite.modeling.heads.bbox import BoxRegression, box_losses
from ppdet_lite.modeling.losses.class_weights import weigh_positives
from tests.gpu_rules.autocast import autocast
from tests.gpu_rules.kernels import gpu_kernels
from tests.gpu_rules.test_families import losses_of, stalls
from tests.modeling.scenes import CLASSES, masked_batch, total
from tests.zoo.families import TINY_MODELS, tiny_model

EVERYWHERE, CORNER = (-1e9, -1e9, 1e9, 1e9), (0, 0, 32, 32)
LAST_CLASS, ALL_CLASSES = (0, 0, 1), (1, 1, 1)
ONE_STAGE = (
    "picodet", "ppyoloe_seg", "ppyoloe_pose", "ppyoloe_r", "fcos",
    "retinanet", "yolox", "yolov3", "ssd",
)  # fmt: skip


def with_region(batch, box, classes, image=1):
    boxes, masks = np.zeros((2, 1, 4), np.float32), np.zeros((2, 1, CLASSES), np.float32)
    boxes[image], masks[image] = box, classes
    ignored = Ignored(paddle.to_tensor(boxes), paddle.to_tensor(masks))
    return batch._replace(targets=batch.targets._replace(ignored=ignored))


def gradients(loss_of, values, batch, *regions):
    """The gradient of `values` with complete labels, and with each region on the second image."""
    for one in (batch, *(with_region(batch, *region) for region in regions)):
        leaf = values.detach()
        leaf.stop_gradient = False
        paddle.seed(0)
        np.random.seed(0)
        loss_of(leaf, one).backward()
        yield leaf.grad.numpy()


def head_outputs(name, counts):
    model, batch = tiny_model(name, "eval_size=[64,64]"), masked_batch(counts)
    with paddle.no_grad():
        return model, batch, model.compute_outputs(batch)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["picodet", "ppyoloe", "gfl", "fcos"])
def test_grid_heads(name):
    model, batch, outputs = head_outputs(name, (3, 2))
    head = getattr(model, model.head_name)

    def loss_of(scores, batch):
        return total(head.loss(outputs.head._replace(scores=scores), batch))

    regions = (EVERYWHERE, LAST_CLASS), (CORNER, ALL_CLASSES)
    full, partial, crowd = gradients(loss_of, outputs.head.scores, batch, *regions)
    assignment = head.assign(outputs.head, batch)
    is_free = np.ones(full[:, 0].size, bool)
    is_free[assignment.points.numpy()[assignment.quality.numpy() > 0]] = False
    is_free = is_free.reshape(2, -1)[1]
    in_corner = (outputs.head.grid.centers.numpy()[:, :2] < 32).all(axis=1)
    assert full.all() and not is_free[in_corner].all()
    expected = full * (partial / full)[0, 0, 0]  # the normaliser has grown
    expected[:, 2] *= 2  # half of the batch labels it
    expected[1, 2, is_free] = 0
    np.testing.assert_allclose(partial, expected, rtol=1e-4)
    full[1][:CLASSES, is_free & in_corner] = 0
    assert np.array_equal(crowd, full)


@pytest.mark.slow
@pytest.mark.parametrize("name", ONE_STAGE)
def test_a_class_that_half_the_batch_labels_counts_as_with_full_labels(name):
    """Both images are the same, but the second one's object of the last class has no label."""
    model, batch = tiny_model(name, "eval_size=[64,64]"), masked_batch((2, 2))
    boxes = paddle.to_tensor(np.float32([[[2, 3, 27, 30], [36, 33, 62, 63]]] * 2))
    extra = {
        "masks": (Masks.of([[box[[[0, 1], [2, 1], [0, 3]]]] for box in boxes.numpy()[0]]),) * 2,
        "corners": paddle.to_tensor(np.float32([[[15, 16, 25, 27, 0], [49, 48, 26, 30, 0]]] * 2)),
        "keypoints": twice(batch.targets.extra["keypoints"]),
    }
    targets = batch.targets._replace(
        boxes=boxes, labels=paddle.to_tensor([[0, 2]] * 2), extra=extra
    )
    full = Batch(batch.images._replace(image=twice(batch.images.image)), targets)
    valid = paddle.to_tensor([[True, True], [True, False]])
    targets = targets._replace(
        boxes=boxes * valid.astype("float32").unsqueeze(2),
        valid=valid,
        counts=(2, 1),
        extra=extra | {"masks": (extra["masks"][0], extra["masks"][0].select(np.array([0])))},
    )
    partial = with_region(full._replace(targets=targets), EVERYWHERE, LAST_CLASS)
    with paddle.no_grad():
        outputs = model.compute_outputs(full)
        expected, terms = (model.compute_loss(outputs, one).terms for one in (full, partial))
    for term in terms.keys() - {"loss_vfl", "loss_qfl", "loss_cls", "loss_obj", "loss_l1"}:
        assert terms[term].item() == pytest.approx(expected[term].item(), rel=1e-4), term
        assert terms[term].item() > 0


def twice(values):
    return paddle.stack([values[0]] * 2)


@pytest.mark.parametrize(
    ("regions", "weight"),
    [
        ([(EVERYWHERE, LAST_CLASS), (EVERYWHERE, (0, 0, 0))], 2),
        ([(CORNER, LAST_CLASS), (CORNER, LAST_CLASS)], 4 / 3),
        ([(EVERYWHERE, LAST_CLASS), (EVERYWHERE, LAST_CLASS)], 4),
        ([(EVERYWHERE, ALL_CLASSES), (CORNER, ALL_CLASSES)], 1),
    ],
    ids=["an image", "tiles of a mosaic", "the limit", "crowds"],
)
def test_a_class_is_weighted_by_the_area_that_labels_it(regions, weight):
    batch, parts = masked_batch((1, 1)), zip(*regions, strict=True)
    ignored = Ignored(*(paddle.to_tensor(np.float32(part)[:, None]) for part in parts))
    batch = batch._replace(targets=batch.targets._replace(ignored=ignored))
    weights = weigh_positives(paddle.ones([3]), paddle.to_tensor([2, 0, 1]), batch)
    assert weights.tolist() == [pytest.approx(weight), 1, 1]


def detr_gradients(name, counts):
    model, batch, outputs = head_outputs(name, counts)
    main = outputs.head.main

    def loss_of(logits, batch):
        gt = model.post_process.encode(batch.targets, batch.images)
        head = outputs.head._replace(main=main._replace(logits=logits), gt=gt)
        return total(model.compute_loss(outputs._replace(head=head), batch))

    regions = (EVERYWHERE, LAST_CLASS), (EVERYWHERE, ALL_CLASSES), ((0, 0, 32, 64), ALL_CLASSES)
    return main, *gradients(loss_of, main.logits, batch, *regions)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rtdetr", "dfine", "mask_rtdetr"])
def test_detrs_with_sigmoids(name):
    main, full, partial, nothing, left = detr_gradients(name, (3, 2))
    is_matched = nothing[:, 1].any(axis=2)
    assert (is_matched.sum(axis=1) == 2).all()
    expected = full.copy()
    expected[:, 1, :, 2] *= is_matched
    np.testing.assert_allclose(partial, expected, rtol=1e-5)
    is_right = main.boxes.numpy()[:, 1, :, 0] >= 0.5
    assert is_right.any() and not is_right.all()
    full[:, 1] *= (is_matched | is_right)[..., None]
    np.testing.assert_allclose(left, full, rtol=1e-5)


def assert_only_labelled_classes_fall(gradient, logits):
    """It is the gradient of -log(p(the last class) + p(background)), up to a factor."""
    probabilities = F.softmax(logits).numpy()
    expected = probabilities.copy()
    expected[..., 2:] -= probabilities[..., 2:] / probabilities[..., 2:].sum(-1, keepdims=True)
    np.testing.assert_allclose(gradient / gradient.max(), expected / expected.max(), atol=1e-4)


def test_detrs_softmax():
    main, full, partial, nothing, _ = detr_gradients("detr", (3, 0))
    np.testing.assert_allclose(partial[:, 0], full[:, 0], atol=1e-7)
    assert (full[:, 1, :, 2] > 0).all()
    assert_only_labelled_classes_fall(partial[:, 1], main.logits[:, 1])
    np.testing.assert_allclose(nothing[:, 1], 0, atol=1e-8)


def test_the_softmax_of_an_rcnn():
    batch, logits = masked_batch((1, 1)), paddle.to_tensor(np.random.rand(4, 4).astype("float32"))
    boxes = paddle.to_tensor(np.float32([[0, 0, 9, 9]] * 3 + [[40, 40, 60, 60]]))
    images, positive = paddle.to_tensor([0, 1, 1, 1]), paddle.to_tensor([False, True, False, False])
    samples = Samples(boxes, images, images, positive, positive | ~positive)

    def loss_of(logits, batch):
        deltas, regression = paddle.zeros([4, 1, 4]), BoxRegression()
        terms = box_losses(logits, deltas, samples, batch.targets, (1, 1, 1, 1), regression)
        return terms["loss_bbox_cls"]

    regions = (EVERYWHERE, LAST_CLASS), (CORNER, ALL_CLASSES)
    full, partial, crowd = gradients(loss_of, logits, batch, *regions)
    np.testing.assert_allclose(partial[:2], full[:2], atol=1e-7)
    assert_only_labelled_classes_fall(partial[2:], logits[2:])
    full[2] = 0
    np.testing.assert_allclose(crowd, full, atol=1e-7)


def test_the_rpn_spares_what_looks_like_an_object():
    model = tiny_model("faster_rcnn")
    with paddle.no_grad():
        level, *others = model.rpn_head([paddle.ones([2, 8, n, n]) for n in (16, 8, 4, 2, 1)])
    logits = paddle.to_tensor(np.random.default_rng(0).normal(size=level.logits.shape), "float32")

    def loss_of(logits, batch):
        levels = [
            level._replace(logits=logits),
            *(one._make(map(paddle.Tensor.detach, one)) for one in others),
        ]
        return model.rpn_head.loss(levels, batch.targets)["loss_rpn_cls"]

    regions = (EVERYWHERE, LAST_CLASS), (EVERYWHERE, ALL_CLASSES)
    full, partial, nothing = gradients(loss_of, logits, masked_batch((3, 2)), *regions)
    is_negative = full[1] > 0
    assert is_negative.any() and (full[1] < 0).any()
    full[1][is_negative & (logits.numpy()[1] > 0)] = 0
    assert np.array_equal(partial, full)
    full[1][is_negative] = 0
    assert np.array_equal(nothing, full)


def test_yolov3s_objectness():
    model, batch, outputs = head_outputs("yolov3", (3, 0))
    level, *others = outputs.head
    logits = np.full(level.logits.shape, 0.1, np.float32)
    logits[:, 0, 5:] = np.float32([-20, -20, 5])[:, None, None]  # it sees the unlabelled class
    logits[:, 1, 5:] = np.float32([5, -20, -20])[:, None, None]  # it sees a labelled one

    def loss_of(logits, batch):
        return total(model.yolo_head.loss([level._replace(logits=logits), *others], batch))

    regions = (EVERYWHERE, LAST_CLASS), (EVERYWHERE, ALL_CLASSES)
    full, partial, nothing = gradients(loss_of, paddle.to_tensor(logits), batch, *regions)
    assert np.array_equal(partial[0], full[0]) and full[1, :, 4].min() > 0.1
    np.testing.assert_allclose(partial[1, 0], 0, atol=1e-8)
    np.testing.assert_allclose(partial[1, 1, 4], full[1, 1, 4], rtol=0.02)
    assert not partial[1, :, 7].any() and not nothing[1].any()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["ppyoloe_aux", "yolov3", "detr", "rtdetr", "dfine", "cascade_mask"]
)
def test_every_family_keeps_a_gpus_rules_with_regions(name):
    model, complete = tiny_model(name, "eval_size=[64,64]"), masked_batch((3, 0))
    batch = with_region(complete, EVERYWHERE, ALL_CLASSES)

    def loss_of(batch):
        paddle.seed(0)
        np.random.seed(0)
        return total(losses_of(model, batch)[0]).item()

    with gpu_kernels():
        assert loss_of(batch) < loss_of(complete)
    with autocast("O1") as faults:
        loss_of(batch)
    assert not faults
    reads, uploads, _ = stalls(model, batch)
    budget = 7 if TINY_MODELS[name].arch == "RCNN" else 1
    assert reads.total() <= budget and uploads.total() <= budget + 1
