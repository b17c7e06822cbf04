"""The kernels of transformers, heads and optimizers, against Paddle's operators in float64."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

from ppdet_lite.modeling import ops
from ppdet_lite.modeling.ops import updates
from ppdet_lite.modeling.ops.layer_norm import LayerNorm
from ppdet_lite.modeling.ops.layout import channels_last
from ppdet_lite.modeling.ops.linear import apply_linear
from ppdet_lite.modeling.ops.sampling import points_in_boxes, sum_bilinear_samples
from ppdet_lite.modeling.ops.scores import aligned_scores, background_loss
from ppdet_lite.modeling.transformers.attention import attend
from tests.modeling.test_ops import assert_ran, compare, kernels, noise, run  # noqa: F401  `kernels` runs each test on each library.

# ruff: noqa: F811


@pytest.mark.parametrize(
    ("shape", "outputs"), [((1,), 1), ((2, 5, 4), 19), ((3, 7, 130), 4), ((401, 33), 150)]
)
def test_linear(kernels, shape, outputs):
    compare(apply_linear, F.linear, noise(*shape), noise(shape[-1], outputs), noise(outputs))
    assert_ran(kernels, "linear")


@pytest.mark.parametrize("frozen", [(0,), (1,), (2,), (1, 2)])
def test_linear_with_inputs_that_want_no_gradient(frozen):
    compare(apply_linear, F.linear, noise(9, 5), noise(5, 3), noise(3), frozen=frozen)


def test_linear_refuses_shapes_that_do_not_match():
    with pytest.raises(ValueError):
        apply_linear(paddle.ones([2, 3]), paddle.ones([4, 5]), paddle.ones([5]))


@pytest.mark.parametrize("frozen", [(), (0,), (1, 2)])
@pytest.mark.parametrize("shape", [(1, 3), (2, 70, 37), (5, 256)])
def test_layer_norm(kernels, shape, frozen):
    def ours(x, gain, bias):
        layer = LayerNorm(shape[-1])
        vars(layer).update(weight=gain, bias=bias)
        return layer(x)

    def theirs(x, gain, bias):
        return F.layer_norm(x, shape[-1]) * gain + bias

    arrays = noise(*shape) + 3, noise(shape[-1]), noise(shape[-1], seed=2)
    compare(ours, theirs, *arrays, frozen=frozen)
    assert_ran(kernels, "layer_norm")


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 37, 50), (3, 16, 5, 7)])
def test_channels_last(shape):
    compare(channels_last, lambda x: x.moveaxis(1, -1), noise(*shape))


def visibility(kind, queries, keys):
    if kind == "padding":
        return (np.arange(keys) < np.array([[keys], [1]])).reshape(2, 1, 1, keys)
    group = np.minimum(np.arange(keys) // 35, 2)  # as of denoising queries, and then the others
    return (group == group[-queries:, None]) | (group == group[-1])


@pytest.mark.parametrize("mask", [None, "padding", "groups"])
@pytest.mark.parametrize(("queries", "keys", "channels"), [(1, 1, 1), (7, 21, 5), (150, 150, 32)])
def test_attention(kernels, queries, keys, channels, mask):
    def attention(query, key, value):
        bias = mask and np.where(visibility(mask, queries, keys), noise(keys), -np.inf)
        return attend(query, key, value, mask and paddle.to_tensor(bias, query.dtype), 0.0)

    arrays = [noise(2, count, 3, channels, seed=n) for n, count in enumerate((queries, keys, keys))]
    compare(attention, attention, 3 * arrays[0], *arrays[1:])
    assert_ran(kernels, "attention")


def test_attention_passes_on_a_nan_to_its_own_query_only():
    query = noise(1, 3, 1, 4)
    query[0, 1, 0, 0] = np.nan
    key = paddle.to_tensor(noise(1, 5, 1, 4))
    y = attend(paddle.to_tensor(query), key, key, None, 0.0).numpy()
    assert np.isnan(y).any(axis=(0, 2, 3)).tolist() == [False, True, False]


@pytest.mark.parametrize("frozen", [(), (1,)])
def test_sampling(frozen):
    def sample(points, weights, *levels):
        return sum_bilinear_samples(list(levels), points, weights, [3, 1])

    points, weights = noise(2, 7, 3, 4, 2) * 0.4 + 0.5, noise(2, 7, 3, 4)
    compare(sample, sample, points, weights, noise(2, 4, 6, 33), noise(2, 1, 1, 33), frozen=frozen)


@pytest.mark.parametrize("frozen", [(1, 2), (2,)])
def test_points_in_boxes(frozen):
    arrays = noise(2, 7, 3, 5, 2), noise(2, 7, 4), noise(5)
    compare(points_in_boxes, points_in_boxes, *arrays, frozen=frozen)


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 5, 37)])
def test_aligned_scores(shape):
    logits = noise(*shape) * 8, noise(shape[0], 1, shape[2], seed=2) * 4
    compare(aligned_scores, aligned_scores, *logits)


@pytest.mark.parametrize("axis", [None, 1])
@pytest.mark.parametrize("shape", [(1, 1), (3, 9000)])
def test_background_loss(kernels, shape, axis):
    compare(
        lambda p: background_loss(p, 2, axis, 1e-12),
        lambda p: (-p * p * (1 - p + 1e-12).log()).sum(axis),
        1 / (1 + np.exp(-3 * noise(*shape))),
    )
    assert_ran(kernels, "background")


def test_background_loss_at_the_ends_of_its_range():
    losses = background_loss(paddle.to_tensor([[0.0], [1.0], [np.nan]]), 2, 1, 1e-12)
    np.testing.assert_allclose(losses.numpy(), [0, -np.log(1e-12), np.nan], rtol=1e-6)


def test_updates_cover_tensors_of_many_pieces(kernels):
    arrays = [noise(3, 11111), noise(1), noise(16384)]
    tensors, joined = list(map(paddle.to_tensor, arrays)), np.concatenate(arrays, axis=None)
    assert updates.accepts(tensors) == (kernels is not None)
    if kernels is not None:
        assert updates.norm(tensors).item() == pytest.approx(np.linalg.norm(joined), rel=1e-5)
        updates.scale(tensors, 0.5)
        vector = paddle.ones([joined.size])
        updates.lerp(vector, tensors, 0.25)
        np.testing.assert_allclose(vector.numpy(), 0.75 + joined / 8, atol=1e-6)


def test_results_do_not_depend_on_the_threads():
    def layers(x, weight, bias):
        x = LayerNorm(64)(apply_linear(x, weight, bias)).reshape([2, 250, 2, 32])
        return attend(x, x, x, None, 0.0)

    arrays = noise(2, 250, 200), noise(200, 64), noise(64)
    with_three = run(layers, arrays, "float32")
    ops.set_threads(1)
    np.testing.assert_equal(run(layers, arrays, "float32"), with_three)
