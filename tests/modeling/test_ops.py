"""Each operator against Paddle's own, run in float64."""

import copy
import ctypes
import subprocess
from functools import partial

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn

from ppdet_lite.modeling import ops
from ppdet_lite.modeling.ops import channelwise, native
from ppdet_lite.modeling.ops.convolution import conv2d
from tests.needs import require

pytestmark = pytest.mark.filterwarnings("ignore:When training, we now always track")

CHOOSE_KERNELS = native._kernels.__wrapped__
ACTIVATIONS = ["identity", *channelwise._FUNCTIONS]


@pytest.fixture(scope="module")
def sixteen_lanes(tmp_path_factory):
    """The code for AVX-512, in instructions that any processor has."""
    path = tmp_path_factory.mktemp("kernels") / "wide.so"
    flags = ["-DLANES=16", "-O1", "-mavx2", "-mfma", "-Wno-psabi", "-shared", "-fPIC", "-pthread"]
    subprocess.run(["cc", *flags, *native._FOLDER.glob("*.c"), "-lm", "-o", path], check=True)
    return ctypes.CDLL(str(path))


@pytest.fixture(autouse=True, params=["widest", "portable", "paddle"])
def kernels(request, monkeypatch):
    """Runs each test on a library, or on none. Gives the names of the kernels called."""
    library = None
    if request.param != "paddle":
        require("avx2" if request.param in ("widest", "sixteen_lanes") else "kernels")
        if request.param == "sixteen_lanes":
            library = request.getfixturevalue("sixteen_lanes")
        else:
            library = (
                native._kernels().library if request.param == "widest" else native._open("portable")
            )
    monkeypatch.setattr(native, "_kernels", lambda: native._Kernels(library, request.param))
    monkeypatch.setattr(channelwise, "_MIN_KERNEL_SIZE", 1)
    # An output that a kernel fails to fill must not pass by luck.
    monkeypatch.setattr(native, "empty", lambda shape: paddle.full(shape, np.nan, "float32"))
    called, call = [], native.call
    monkeypatch.setattr(native, "call", lambda *a: (called.append(a[0]), call(*a)))
    device, threads = paddle.get_device(), library.get_threads() if library else 1
    paddle.set_device("cpu")
    ops.set_threads(3)
    yield called if library else None
    ops.set_threads(threads)
    paddle.set_device(device)


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype("float32")


def run(function, arrays, dtype, frozen=()):
    """The output, and each input's gradient."""
    inputs = [paddle.to_tensor(a, dtype, stop_gradient=i in frozen) for i, a in enumerate(arrays)]
    y = function(*inputs)
    y.backward(paddle.to_tensor(noise(*y.shape, seed=1), dtype))
    return [y.numpy(), *(None if t.grad is None else t.grad.numpy() for t in inputs)]


def assert_close(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        if theirs is None:
            assert ours is None
        else:
            assert ours.shape == theirs.shape
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-5 * scale)


def compare(ours, theirs, *arrays, frozen=()):
    assert_close(run(ours, arrays, "float32", frozen), run(theirs, arrays, "float64", frozen))


def compare_conv(shape, filters, size, *, bias=True, frozen=(), **options):
    options = {"padding": size // 2, "groups": 1} | options
    arrays = [noise(*shape), noise(filters, shape[1] // options["groups"], size, size, seed=2)]
    compare(
        lambda *a: conv2d(*a, **options),
        lambda *a: F.conv2d(*a, **options),
        *arrays,
        *([noise(filters)] if bias else []),
        frozen=frozen,
    )


def assert_ran(kernels, *names):
    if kernels is not None:
        assert kernels == [f"{name}_{way}" for name in names for way in ("forward", "backward")]


SHAPES = [(1, 3, 1, 1), (3, 5, 2, 9), (2, 6, 11, 1), (5, 4, 10, 10), (2, 3, 53, 47)]


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [3, 5, 7])
def test_depthwise_convolution(kernels, size, stride):
    for shape in SHAPES:
        compare_conv(shape, shape[1], size, stride=stride, groups=shape[1], bias=shape[0] > 2)
    assert_ran(kernels, *["convolution"] * len(SHAPES))


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [1, 3, 5, 7])
def test_dense_convolution(kernels, size, stride):
    for shape, filters in zip(SHAPES, [1, 7, 4, 18, 9], strict=True):
        compare_conv(shape, filters, size, stride=stride, bias=shape[0] > 2)
    assert_ran(kernels, *["convolution"] * len(SHAPES))


@pytest.mark.parametrize(("size", "stride"), [(1, 1), (3, 1), (3, 2)])
def test_dense_convolution_with_many_channels(size, stride):
    compare_conv((3, 149, 9, 8), 151, size, stride=stride)


# Winograd's method with ragged tiles, in bands of rows and of images; a weight that outweighs the
# images, so that threads share out its channels; several panels and vectors, the last one ragged;
# too few filters to fill a vector; depthwise in several bands.
LARGE = [
    ((1, 17, 61, 35), 19, 3, {}),
    ((9, 24, 7, 5), 33, 3, {}),
    ((2, 130, 13, 16), 96, 3, {}),
    ((2, 70, 5, 6), 384, 3, {"stride": 2}),
    ((3, 210, 21, 19), 83, 1, {}),
    ((3, 101, 30, 21), 1, 5, {}),
    ((1, 35, 5, 3), 2, 3, {"stride": 2}),
    ((2, 37, 70, 45), 37, 5, {"groups": 37}),
    ((2, 37, 70, 45), 37, 3, {"groups": 37, "stride": 2}),
]


@pytest.mark.parametrize("kernels", ["widest", "portable"], indirect=True)
@pytest.mark.parametrize(("shape", "filters", "size", "options"), LARGE, ids=str)
def test_convolution_however_the_work_is_divided(kernels, shape, filters, size, options):
    for threads in (1, 2, 7):
        ops.set_threads(threads)
        compare_conv(shape, filters, size, **options)


@pytest.mark.parametrize("kernels", ["widest"], indirect=True)
@pytest.mark.parametrize(("shape", "filters", "size", "options"), LARGE, ids=str)
def test_each_method_repeats_exactly(kernels, shape, filters, size, options):
    arrays = [noise(*shape), noise(filters, shape[1] // options.get("groups", 1), size, size)]
    convolve = partial(conv2d, padding=size // 2, **options)
    results = {b"".join(a.tobytes() for a in run(convolve, arrays, "float32")) for _ in range(4)}
    assert len(results) == 1


@pytest.mark.slow
@pytest.mark.parametrize("kernels", ["sixteen_lanes"], indirect=True)
def test_the_code_for_wide_vectors(kernels):
    for shape, filters, size, options in LARGE:
        compare_conv(shape, filters, size, **options)
    for shape in SHAPES:
        compare_conv(shape, 5, 3, stride=2)
        compare_norm(noise(2, *shape[1:]), "silu")
        compare(lambda x: ops.max_pool(x, 3, 2), lambda x: F.max_pool2d(x, 3, 2, 1), noise(*shape))


@pytest.mark.parametrize("kernels", ["widest"], indirect=True)
@pytest.mark.parametrize(("error", "chosen"), [(0, "avx512"), (1, "avx2"), (np.nan, "avx2")])
def test_the_kernels_for_avx512_are_used_only_if_they_agree(kernels, monkeypatch, error, chosen):
    libraries = {name: native._open("portable") for name in ("portable", "avx2", "avx512")}
    libraries["portable"].processor_lanes = lambda: 16
    sample = native._sample
    monkeypatch.setattr(native, "_open", libraries.get)
    monkeypatch.setattr(
        native, "_sample", lambda lib: sample(lib) + (error if lib is libraries["avx512"] else 0)
    )
    assert CHOOSE_KERNELS().description == chosen


@pytest.mark.parametrize("act", [None, "silu", "gelu"])
@pytest.mark.parametrize(
    ("size", "stride", "groups"), [(1, 1, 1), (3, 1, 1), (3, 2, 1), (5, 1, 20), (3, 1, 2)]
)
def test_frozen_convolution(kernels, size, stride, groups, act):
    weight, bias = map(paddle.to_tensor, (noise(20, 20 // groups, size, size), noise(20)))
    frozen = ops.FrozenConv2D(weight, bias, stride, size // 2, groups, act)
    for shape in [(1, 20, 17, 18), (2, 20, 3, 1), (1, 20, 19, 17), (1, 20, 19, 17)]:
        x = paddle.to_tensor(noise(*shape))
        y = F.conv2d(x, weight, bias, stride, size // 2, 1, groups)
        for addend in (None, paddle.to_tensor(noise(*y.shape, seed=3)), paddle.ones([1])):
            expected = ops.activate(y if addend is None else y + addend, act)
            assert_close([frozen(x, addend).numpy()], [expected.numpy()])
    if kernels is not None and groups != 2:
        assert kernels.count("convolution_pack") == (2 if (size, stride) == (3, 1) else 1)


@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize("frozen", [(0,), (1,), (2,), (0, 1), (1, 2)])
def test_convolution_with_inputs_that_want_no_gradient(groups, frozen):
    compare_conv((2, 4, 6, 5), 4, 3, groups=groups, frozen=frozen)


@pytest.mark.parametrize(
    "options",
    [
        {"padding": 0},
        {"padding": "SAME", "stride": 2},
        {"padding": [1, 0]},
        {"padding": [1, 1, 0, 1]},
        {"stride": 3},
        {"stride": [1, 2]},
        {"dilation": 2},
        {"groups": 2},
        {"groups": 4},
    ],
    ids=str,
)
def test_other_convolutions_are_left_to_paddle(kernels, options):
    compare_conv((2, 4, 8, 8), 8, 3, **options)
    assert not kernels


def test_shapes_that_do_not_match_are_refused():
    x = paddle.ones([1, 4, 5, 5])
    with pytest.raises(ValueError, match="channel"):
        conv2d(x, paddle.ones([4, 3, 1, 1]))
    with pytest.raises(ValueError, match="roadcast"):
        conv2d(x, paddle.ones([4, 4, 1, 1]), paddle.ones([3]))
    with pytest.raises(ValueError, match="shape"):
        ops.norm_act(x, nn.BatchNorm2D(3), "relu")


@pytest.mark.parametrize("name", ACTIVATIONS[1:])
def test_activation(name):
    kinks = np.array([-80, -3, 0, 3, 6, 88, 200], "float32")
    for x in (noise(3, 5, 7) * 4, *kinks.reshape(-1, 1)):
        compare(lambda x: ops.activate(x, name), channelwise._FUNCTIONS[name], x)


@pytest.mark.parametrize("name", ACTIVATIONS[1:])
def test_activation_of_values_that_are_not_finite(name):
    x = paddle.to_tensor([np.nan, np.inf, -np.inf])
    np.testing.assert_array_equal(ops.activate(x, name), channelwise._FUNCTIONS[name](x))


def compare_norm(x, name, *addend, training=True, frozen=(), **options):
    results = []
    for dtype, function in (
        ("float32", ops.norm_act),
        ("float64", lambda x, norm, name, *addend: ops.activate(sum(addend, norm(x)), name)),
    ):
        norm = nn.BatchNorm2D(x.shape[1], momentum=0.8, epsilon=1e-3, **options)
        for seed, parameter in enumerate(norm.parameters()):
            parameter.set_value(np.abs(noise(x.shape[1], seed=seed)) + 0.1)
        norm.to(dtype=dtype)
        norm.training = training
        result = run(
            lambda x, *more, f=function, norm=norm: f(x, norm, name, *more),
            [x, *addend],
            dtype,
            frozen,
        )
        result += [p.numpy() for p in norm.parameters()]
        results.append(result + [p.grad.numpy() for p in norm.parameters() if p.grad is not None])
    assert_close(*results)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_batch_norm_with_each_activation(kernels, name):
    compare_norm(noise(3, 5, 7, 9) * 3 + 1, name)
    assert_ran(kernels, "channelwise")


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("use_global_stats", [None, True, False])
def test_batch_norm_chooses_and_updates_statistics_as_paddle_does(training, use_global_stats):
    for shape in [(4, 3, 1, 1), (1, 2, 1, 3), (2, 9, 64, 67)]:
        compare_norm(noise(*shape), "silu", training=training, use_global_stats=use_global_stats)


@pytest.mark.parametrize("name", ["relu", "silu", "gelu"])
@pytest.mark.parametrize("frozen", [(), (0,), (1,)])
def test_batch_norm_with_an_addend(name, frozen):
    for shape in [(3, 5, 7, 9), (5, 1, 1)]:
        compare_norm(noise(3, 5, 7, 9), name, noise(*shape, seed=3), frozen=frozen)


def test_batch_norm_with_parts_missing_or_frozen():
    x = noise(2, 3, 4, 5)
    compare_norm(x, "relu", frozen=(0,))
    compare_norm(x, "relu", weight_attr=False, bias_attr=False)
    fixed = {key: paddle.ParamAttr(trainable=False) for key in ("weight_attr", "bias_attr")}
    compare_norm(x, "relu", use_global_stats=True, **fixed)


def test_batch_norm_far_from_zero_keeps_its_variance():
    x = noise(4, 2, 30, 30) + 1000
    y = ops.norm_act(paddle.to_tensor(x), nn.BatchNorm2D(2), None).numpy()
    np.testing.assert_allclose(y.std(axis=(0, 2, 3)), 1, atol=1e-3)


def test_other_norms_and_hooked_ones_are_called():
    x = paddle.to_tensor(noise(2, 4, 3, 3))
    group, hooked = nn.GroupNorm(2, 4), nn.BatchNorm2D(4)
    hooked.register_forward_post_hook(lambda layer, inputs, output: output * 0)
    np.testing.assert_array_equal(ops.norm_act(x, group, "relu"), F.relu(group(x)))
    assert not ops.norm_act(x, hooked, "relu").numpy().any()


PLANES = [(1, 1, 1, 1), (2, 3, 2, 2), (3, 2, 7, 9), (2, 5, 10, 36), (2, 21, 66, 50)]


@pytest.mark.parametrize(("size", "stride"), [(3, 2), (5, 1), (1, 2), (3, 3)])
def test_max_pool_gives_the_gradient_to_the_first_of_equal_values(size, stride):
    for shape in PLANES:
        compare(
            lambda x: ops.max_pool(x, size, stride),
            lambda x: F.max_pool2d(x, size, stride, size // 2),
            noise(*shape).round(),
        )


@pytest.mark.parametrize("kernels", ["widest", "portable"], indirect=True)
def test_max_pool_of_values_that_are_not_finite(kernels):
    x = np.full((1, 2, 3, 3), -np.inf, "float32")
    x[0, 1, 0, 0] = np.nan
    y, dx = run(lambda x: ops.max_pool(x, 3, 2), [x], "float32")
    np.testing.assert_array_equal(y, x[:, :, ::2, ::2])
    assert dx.sum() == pytest.approx(noise(*y.shape, seed=1).sum(), abs=1e-5)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (ops.avg_pool_2x2, lambda x: F.avg_pool2d(x, 2, ceil_mode=True)),
        (ops.upsample_2x, lambda x: F.interpolate(x, scale_factor=2.0)),
        (ops.channel_means, lambda x: x.mean([2, 3], keepdim=True)),
    ],
    ids=["halve", "double", "channel_means"],
)
def test_resizing(ours, theirs):
    for shape in PLANES:
        compare(ours, theirs, noise(*shape))


@pytest.mark.parametrize("frozen", [(), (0,), (1,)])
def test_gate(frozen):
    for shape in PLANES:
        for gates in (noise(*shape[:2], 1, 1, seed=2), noise(shape[1], 1, 1)):
            compare(ops.gate, paddle.multiply, noise(*shape), gates, frozen=frozen)


class Network(nn.Layer):
    """Every operator once."""

    def __init__(self):
        super().__init__()
        self.dense = ops.Conv2D(4, 4, 3, padding=1)
        self.depthwise = ops.Conv2D(4, 4, 5, stride=2, padding=2, groups=4, bias_attr=False)
        self.norm = nn.BatchNorm2D(4)

    def steps(self):
        return [
            self.dense,
            lambda x: ops.activate(x, "hard_swish"),
            self.depthwise,
            lambda x: ops.norm_act(x, self.norm, "silu"),
        ]

    def forward(self, x):
        for step in self.steps():
            x = step(x)
        return x


@pytest.mark.parametrize(
    "view", [lambda x: x.transpose([0, 1, 3, 2]), lambda x: x[:, :, 1::2, 2:], lambda x: x[1:]]
)
def test_views_as_inputs_and_as_gradients(view):
    ours = Network()
    theirs = copy.deepcopy(ours).to(dtype="float64")
    for a, b in zip(ours.steps(), theirs.steps(), strict=True):
        compare(
            lambda x, f=a: view(f(view(x))), lambda x, f=b: view(f(view(x))), noise(4, 4, 12, 11)
        )


def test_no_grad_builds_no_graph():
    network, x = Network(), paddle.to_tensor(noise(2, 4, 6, 6), stop_gradient=False)
    with paddle.no_grad():
        y = network(x)
    assert y.stop_gradient
    np.testing.assert_array_equal(y, network(x))


@pytest.mark.parametrize("kernels", ["portable"], indirect=True)
def test_a_second_backward_pass_is_refused_rather_than_crashing(kernels):
    x = paddle.to_tensor(noise(2, 4, 6, 6), stop_gradient=False)
    loss = Network()(x).sum()
    loss.backward(retain_graph=True)
    with pytest.raises((RuntimeError, OSError), match="PPDET_LITE_NO_KERNELS"):
        loss.backward()


@pytest.mark.needs("paddle3")
def test_an_empty_batch_is_left_to_paddle(kernels):
    assert Network().dense(paddle.zeros([0, 4, 6, 6])).shape == [0, 4, 6, 6]
    assert ops.activate(paddle.zeros([0, 4]), "silu").shape == [0, 4]
    assert not kernels


def test_nan_reaches_outputs_and_gradients_but_no_other_image():
    x = noise(3, 4, 6, 6)
    x[1, 2, 5, 5] = np.nan
    network = Network()
    network.eval()
    for step in network.steps():
        y = step(paddle.to_tensor(x, stop_gradient=False))
        assert np.isnan(y.numpy()).any(axis=(1, 2, 3)).tolist() == [False, True, False]
        y.sum().backward()
    for layer in network.children():
        assert np.isnan(layer.weight.grad.numpy()).any()


@pytest.mark.slow
def test_static_graphs_use_paddle(kernels):
    network, x = Network(), paddle.to_tensor(noise(2, 4, 6, 6))
    network.eval()
    spec = [paddle.static.InputSpec([None, 4, 6, 6])]
    static = paddle.jit.to_static(copy.deepcopy(network), spec, full_graph=True)(x)
    assert not kernels
    assert_close([network(x).numpy()], [static.numpy()])


def test_conversion_to_sync_batch_norm_keeps_the_convolutions():
    network = nn.SyncBatchNorm.convert_sync_batchnorm(Network())
    assert (type(network.dense), type(network.norm)) == (ops.Conv2D, nn.SyncBatchNorm)


def test_results_repeat_exactly():
    network, x = Network(), noise(4, 4, 64, 64)
    results = set()
    for _ in range(4):
        network.clear_gradients()
        arrays = run(network, [x], "float32")
        arrays += [p.grad.numpy() for p in network.parameters() if p.trainable]
        results.add(b"".join(a.tobytes() for a in arrays))
    assert len(results) == 1


@pytest.mark.gpu
def test_gpu_tensors_use_paddle(kernels):
    network, x = Network(), paddle.to_tensor(noise(2, 4, 6, 6))
    y = copy.deepcopy(network).to("gpu")(x.cuda())
    assert not kernels
    np.testing.assert_allclose(y, network(x), atol=1e-2)
