"""Mixed precision on a CPU. Without bfloat16, oneDNN runs the same calls on float32."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

from ppdet_lite.config.settings import AmpSettings
from ppdet_lite.hardware.precision import Precision
from ppdet_lite.modeling.ops import bfloat16, native, onednn
from ppdet_lite.modeling.ops.convolution import conv2d
from ppdet_lite.modeling.ops.shape import Shape
from tests.modeling.test_ops import noise, run
from tests.needs import require

pytestmark = pytest.mark.needs("kernels", "onednn")


@pytest.fixture(autouse=True, params=["float32", "bfloat16"])
def tolerance(request, monkeypatch):
    if request.param == "bfloat16":
        require("bfloat16")
    else:
        monkeypatch.setattr(bfloat16, "_DTYPE", onednn.FLOAT32)
        monkeypatch.setattr(onednn, "bfloat16_instructions", lambda: "AMX")
    monkeypatch.setattr(native, "empty", lambda shape: paddle.full(shape, np.nan, "float32"))
    device = paddle.get_device()
    paddle.set_device("cpu")
    yield 1e-2 if request.param == "bfloat16" else 2e-5
    paddle.set_device(device)
    bfloat16._checked_passes.cache_clear()
    bfloat16._checked_layers.clear()
    bfloat16._warn.cache_clear()


@pytest.fixture
def backward_passes():
    function = onednn.Convolution.backward
    with mock.patch.object(
        onednn.Convolution, "backward", autospec=True, side_effect=function
    ) as m:
        yield m


def mixed(*arguments, **options):
    with bfloat16.autocast():
        return conv2d(*arguments, **options)


def assert_close(actual, expected, tolerance):
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours is None) == (theirs is None)
        if theirs is not None:
            assert ours.dtype == np.float32
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * abs(theirs).max())


ARRAYS = [noise(2, 96, 7, 9), noise(96, 96, 1, 1)]


@pytest.mark.parametrize(("size", "stride"), [(1, 1), (3, 1), (3, 2)])
@pytest.mark.parametrize(("inputs", "frozen"), [(2, ()), (3, ()), (3, (0,)), (3, (1, 2))])
def test_outputs_and_gradients(
    tolerance, backward_passes, monkeypatch, caplog, size, stride, inputs, frozen
):
    monkeypatch.setattr(bfloat16, "_is_faster", lambda shape: True)
    arrays = [noise(2, 35, 11, 14), noise(50, 35, size, size), noise(50)][:inputs]
    options = {"stride": stride, "padding": size // 2}
    actual = run(lambda *a: mixed(*a, **options), arrays, "float32", frozen)
    expected = run(lambda *a: F.conv2d(*a, **options), arrays, "float64", frozen)
    assert_close(actual, expected, tolerance)
    assert (backward_passes.call_count, caplog.text) == (2, "")  # the check, and the pass itself


@pytest.mark.parametrize("tolerance", ["bfloat16"], indirect=True)
def test_inputs_are_rounded_to_bfloat16(tolerance):
    y = mixed(paddle.full([2, 96, 8, 8], 1 + 2**-10), paddle.ones([96, 96, 1, 1]))
    assert (y.numpy() == 96).all()


def test_results_repeat_exactly_also_in_another_thread():
    first = run(mixed, ARRAYS, "float32")
    with ThreadPoolExecutor(1) as pool:
        second = pool.submit(lambda: (paddle.disable_static(), run(mixed, ARRAYS, "float32"))[1])
    assert_close(run(mixed, ARRAYS, "float32"), first, 0)
    assert_close(second.result(), first, 1e-5)


def test_a_layer_is_not_checked_again_for_each_size_of_input(tolerance, backward_passes):
    widths = range(9, 17)
    for width in widths:
        arrays = [noise(2, 96, 7, width), ARRAYS[1]]
        assert_close(run(mixed, arrays, "float32"), run(conv2d, arrays, "float32"), tolerance)
    assert len(widths) < backward_passes.call_count < 1.5 * len(widths)


@pytest.mark.parametrize("fault", ["_write_y", "_write_dx", "_write_dweight", "unsupported"])
def test_a_kernel_that_fails_its_check_is_not_used(monkeypatch, caplog, fault):
    class Faulty(onednn.Convolution):
        def __init__(self, shape, has_bias, dtype):
            super().__init__(shape, has_bias, 0 if fault == "unsupported" else dtype)
            write = getattr(self, fault)
            setattr(self, fault, lambda *arguments: write(*arguments) * 1.01)

    monkeypatch.setattr(onednn, "Convolution", Faulty)
    assert_close(run(mixed, ARRAYS, "float32"), run(conv2d, ARRAYS, "float32"), 0)
    assert "It runs in float32" in caplog.text


@pytest.mark.parametrize("tolerance", ["float32"], indirect=True)
@pytest.mark.parametrize(
    ("shape", "instructions"),
    [
        (Shape(8, 192, 20, 20, 192, 1, 1, 1), {"AMX", "AVX-512 BF16"}),
        (Shape(8, 64, 80, 80, 96, 3, 2, 1), {"AMX", "AVX-512 BF16"}),
        (Shape(8, 96, 20, 20, 96, 3, 1, 1), {"AMX"}),
        (Shape(8, 3, 320, 320, 32, 3, 2, 1), set()),
        (Shape(8, 384, 1, 1, 384, 1, 1, 1), set()),
        (Shape(8, 192, 20, 20, 192, 5, 1, 192), set()),
    ],
    ids=lambda value: str(sorted(value) if isinstance(value, set) else tuple(value)),
)
def test_layers_that_gain_nothing_stay_in_float32(tolerance, monkeypatch, shape, instructions):
    for name in ("AMX", "AVX-512 BF16"):
        monkeypatch.setattr(onednn, "bfloat16_instructions", lambda name=name: name)
        assert bfloat16._is_faster(shape) == (name in instructions)


@pytest.mark.parametrize("amp", [True, "auto", False])
def test_only_amp_true_turns_it_on_and_only_for_training(backward_passes, amp):
    precision = Precision(AmpSettings(amp), on_gpu=False)
    assert str(precision) == ("bfloat16 mixed precision" if amp is True else "float32")
    assert precision.loss_scale is None
    with precision.inference_autocast():
        run(conv2d, ARRAYS, "float32")
    assert not backward_passes.called
    with precision.autocast():
        run(conv2d, ARRAYS, "float32")
    assert backward_passes.called == (amp is True)
