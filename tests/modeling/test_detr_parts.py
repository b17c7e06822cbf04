"""The matcher, the losses, denoising and point sampling, against reference implementations."""

import itertools

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

from ppdet_lite.modeling.assigners.hungarian import HungarianMatcher
from ppdet_lite.modeling.backbones.hgnet_v2 import PPHGNetV2
from ppdet_lite.modeling.boxes import cxcywh_to_xyxy
from ppdet_lite.modeling.fusion import fused
from ppdet_lite.modeling.losses.set_prediction import DETRLoss
from ppdet_lite.modeling.ops import native
from ppdet_lite.modeling.ops.sampling import sum_bilinear_samples, sum_nearest_samples
from ppdet_lite.modeling.queries import DecoderOutputs, GroundTruth, TransformerOutputs
from ppdet_lite.modeling.transformers.denoising import Denoising
from tests.gpu_rules.autocast import autocast, half_weights
from tests.gpu_rules.kernels import gpu_kernels
from tests.modeling.scenes import as_if_trained
from tests.needs import require

LAYERS, QUERIES, CLASSES = 2, 5, 3


def random_boxes(rng, *shape):
    parts = rng.uniform(0.4, 0.6, (*shape, 2)), rng.uniform(0.1, 0.25, (*shape, 2))
    return paddle.to_tensor(np.concatenate(parts, axis=-1), "float32")


def scene(counts, outputs=CLASSES):
    rng = np.random.default_rng(0)
    shape, outputs_shape = (len(counts), max(*counts, 1)), (LAYERS, len(counts), QUERIES)
    labels = paddle.to_tensor(rng.integers(0, CLASSES, shape))
    logits = paddle.to_tensor(rng.normal(size=(*outputs_shape, outputs)), "float32")
    outputs = DecoderOutputs(random_boxes(rng, *outputs_shape), logits)
    valid = paddle.to_tensor(np.arange(shape[1]) < np.array(counts)[:, None])
    return outputs, GroundTruth(random_boxes(rng, *shape), labels, valid, counts)


def giou(a, b):
    a, b = (np.concatenate([box[:2] - box[2:] / 2, box[:2] + box[2:] / 2]) for box in (a, b))
    overlap = (np.minimum(a, b)[2:] - np.maximum(a, b)[:2]).clip(0).prod()
    union = (a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - overlap
    return overlap / union - 1 + union / (np.maximum(a, b)[2:] - np.minimum(a, b)[:2]).prod()


def test_each_layer_and_image_gets_its_cheapest_matching():
    outputs, gt = scene((3, 0, 2), CLASSES + 1)
    matches = HungarianMatcher()(outputs, gt)
    boxes, probabilities = outputs.boxes.numpy(), F.softmax(outputs.logits).numpy()
    gt_boxes, labels = gt.boxes.numpy(), gt.labels.numpy()

    def cheapest(layer, image):
        def cost(n, query):
            a, b = boxes[layer, image, query], gt_boxes[image, n]
            return (
                5 * abs(a - b).sum()
                - 2 * giou(a, b)
                - probabilities[layer, image, query, labels[image, n]]
            )

        choices = itertools.permutations(range(QUERIES), gt.counts[image])
        best = min(choices, key=lambda queries: sum(itertools.starmap(cost, enumerate(queries))))
        return [image * QUERIES + query for query in best]

    assert matches.queries.tolist() == [cheapest(n, 0) + cheapest(n, 2) for n in range(LAYERS)]
    assert matches.gt_index.tolist() == [[0, 1, 2, 6, 7]] * LAYERS


def test_with_more_objects_than_queries_every_query_is_matched():
    matches = HungarianMatcher(use_focal_loss=True)(*scene((8,)))
    assert np.sort(matches.queries).tolist() == [list(range(QUERIES))] * LAYERS


@pytest.mark.parametrize("focal", [False, True])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_outputs_that_overflowed_still_get_a_valid_matching(value, focal):
    outputs, gt = scene((3, 0, 2))
    outputs = DecoderOutputs(*(paddle.full_like(part, value) for part in outputs[:2]))
    matches = HungarianMatcher(use_focal_loss=focal)(outputs, gt)
    assert (matches.queries // QUERIES).tolist() == [[0, 0, 0, 2, 2]] * LAYERS
    assert all(len(set(queries)) == 5 for queries in matches.queries)
    assert matches.gt_index.tolist() == [[0, 1, 2, 6, 7]] * LAYERS


@pytest.mark.parametrize("focal", [False, True])
def test_class_losses_equal_paddles_dense_ones(focal):
    outputs, gt = scene((3, 0, 2), CLASSES + (not focal))
    matcher = HungarianMatcher(use_focal_loss=focal)
    terms = DETRLoss(matcher, use_focal_loss=focal)(
        TransformerOutputs(outputs), gt, lambda n: n * 2
    ).terms
    matches = matcher(outputs, gt)
    for layer, name in enumerate(["loss_class_aux", "loss_class"]):
        labels = np.full(3 * QUERIES, CLASSES)
        labels[matches.queries[layer]] = gt.labels.numpy().ravel()[matches.gt_index[layer]]
        logits, labels = outputs.logits[layer].flatten(0, 1), paddle.to_tensor(labels)
        if focal:
            expected = F.sigmoid_focal_loss(logits, F.one_hot(labels, CLASSES + 1)[:, :-1]) / 10
        else:
            expected = F.cross_entropy(logits, labels, paddle.to_tensor([1, 1, 1, 0.1]))
        assert terms[name].item() == pytest.approx(expected.item(), rel=1e-4)


def test_positive_copies_are_matched_to_their_objects_and_negatives_have_more_noise():
    _, gt = scene((3, 0, 2))
    np.random.seed(0)
    noisy = Denoising(CLASSES, 300, label_noise=0.5, box_noise=0.5)(gt, QUERIES)
    assert noisy.groups == 100 and noisy.valid.sum([1, 2]).tolist() == [600, 0, 400]
    [positives], [rows] = noisy.matches
    assert np.bincount(rows).tolist() == [100, 100, 100, 0, 0, 0, 100, 100]

    def shifts(copies):
        noisy_boxes = cxcywh_to_xyxy(noisy.boxes).numpy().reshape(-1, 4)[copies]
        sizes = np.tile(gt.boxes.numpy().reshape(-1, 4)[rows, 2:], 2)
        return (noisy_boxes - cxcywh_to_xyxy(gt.boxes).numpy().reshape(-1, 4)[rows]) / sizes

    assert 0.24 < abs(shifts(positives)).max() < 0.2501 and abs(shifts(positives).mean()) < 0.02
    assert abs(shifts(positives + 3)).min() > 0.2499 and abs(shifts(positives + 3)).max() < 0.5001
    changed = noisy.labels.numpy().ravel()[positives] != gt.labels.numpy().ravel()[rows]
    assert changed.mean() == pytest.approx(0.25 * 2 / 3, abs=0.05)


def test_a_crowded_image_has_only_some_of_its_objects_denoised():
    _, gt = scene((900, 100))
    noisy = Denoising(CLASSES, 200, label_noise=0, box_noise=0)(gt, QUERIES)
    [positives], [rows] = noisy.matches
    assert noisy.bias.shape == [400 + QUERIES] * 2 and noisy.groups == 300 / 1000
    assert len(set(rows[:200])) == 200 < rows[:200].max() < 900
    assert rows[200:].tolist() == list(range(900, 1000))
    assert (noisy.labels.numpy().ravel()[positives] == gt.labels.numpy().ravel()[rows]).all()
    boxes = cxcywh_to_xyxy(gt.boxes).clip(0, 1).numpy().reshape(-1, 4)[rows]
    copies = cxcywh_to_xyxy(noisy.boxes).numpy().reshape(-1, 4)[positives]
    np.testing.assert_allclose(copies, boxes, atol=1e-6)


def test_copies_see_their_own_group_and_the_ordinary_queries():
    noisy = Denoising(CLASSES, 2, 0.5, 1.0)(scene((1,))[1], other_queries=1)
    seen = ["".join(".x"[value == 0] for value in row) for row in noisy.bias.tolist()]
    assert seen == ["xx..x", "xx..x", "..xxx", "..xxx", "....x"]


def sampling_inputs(channels):
    """Two levels, the points and their weights."""
    rng = np.random.default_rng(0)
    levels = [rng.normal(size=(2, *size, 3 * channels)) for size in ((4, 6), (3, 2))]
    arrays = *levels, rng.uniform(-0.3, 1.3, (2, 7, 3, 4, 2)), rng.normal(size=(2, 7, 3, 4))
    return [paddle.to_tensor(array, "float32", stop_gradient=False) for array in arrays]


@pytest.mark.parametrize("channels", [1, 11, 32])
def test_the_sampling_kernel_equals_grid_sample(channels, monkeypatch):
    require("kernels")

    def values_and_gradients():
        inputs = sampling_inputs(channels)
        y = sum_bilinear_samples(inputs[:2], *inputs[2:], [3, 1])
        y.sin().sum().backward()
        return [y.numpy(), *(tensor.grad.numpy() for tensor in inputs)]

    ours = values_and_gradients()
    monkeypatch.setattr(native, "accepts", lambda *_: False)
    for actual, expected in zip(ours, values_and_gradients(), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)


def test_discrete_sampling_reads_the_nearest_pixel():
    inputs = sampling_inputs(5)
    *levels, points, weights = (tensor.numpy() for tensor in inputs)
    expected = np.zeros((2, 7, 3, 5))
    for image, query, head, n in np.ndindex(weights.shape):
        values = levels[n // 3][image]
        size = np.array(values.shape[1::-1])
        x, y = np.floor(points[image, query, head, n] * size + 0.5).clip(0, size - 1).astype(int)
        sample = values[y, x].reshape(3, 5)[head]
        expected[image, query, head] += sample * weights[image, query, head, n]
    actual = sum_nearest_samples(inputs[:2], *inputs[2:], [3, 1])
    np.testing.assert_allclose(actual.numpy(), expected.reshape(2, 7, 15), atol=1e-5)


def test_hgnet_matches_its_out_shape_and_freezes_the_configured_stages():
    backbone = PPHGNetV2("S", (1, 0.1, 0.2, 0.3, 0.4), freeze_stem_only=False)
    levels = backbone(paddle.ones([1, 3, 64, 96]))
    assert [level.shape[1:] for level in levels] == [
        [channels, 64 // stride, 96 // stride] for channels, stride in backbone.out_shape
    ]
    trainable = {
        (name[:8], ".bn." in name, parameter.optimize_attr["learning_rate"])
        for name, parameter in backbone.named_parameters()
        if not parameter.stop_gradient
    }
    assert trainable == {
        ("stages.1", False, 0.2),
        ("stages.2", False, 0.3),
        ("stages.3", False, 0.4),
    }


def test_affine_blocks_compute_the_same_with_kernels_without_and_fused():
    stem = as_if_trained(PPHGNetV2("N", freeze_at=-1, use_lab=True).stem)
    image = paddle.randn([2, 3, 16, 24])

    def output_and_gradients():
        stem.clear_gradients()
        output = stem(image)
        output.sin().sum().backward()
        return [output.numpy(), *(one.grad.numpy() for one in stem.stem1.lab.parameters())]

    ours = output_and_gradients()
    with native.without_kernels():
        for actual, expected in zip(ours, output_and_gradients(), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)
    with fused(stem), paddle.no_grad():
        assert "forward" in vars(stem.stem1)
        np.testing.assert_allclose(stem(image), ours[0], rtol=1e-3, atol=1e-4)
    with half_weights(stem), autocast("O2") as faults, gpu_kernels():
        stem(image)
    assert not faults
