"""Paddle's private API is used in one package, which falls back on the public one where it can."""

import ast
import re

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from ppdet_lite import paddle_api
from ppdet_lite.paddle_api import optimization
from tests.engine.project import ROOT

paddle = paddle_api.load_paddle()


PRIVATE_MODULE = re.compile(r"paddle\.(base|fluid|framework|pir|jit\.dy2static|(\w+\.)*_[a-zA-Z])")
# The last two run in PaddleDetection's interpreter, where ppdet_lite is not installed.
EXEMPT = ("paddle_api/", "benchmark/peer.py", "benchmark/probe.py")
# Two keys of weight files, and members of NamedTuple, sys and os.
ALLOWED = {"_mean", "_variance", "_replace", "_asdict", "_fields", "_current_frames", "_exit"}


def private_names(source):
    """Paddle's private modules, and the underscored attributes that the file does not define."""
    used, own = set(), set(ALLOWED)
    for node in ast.walk(ast.parse(source)):
        paths = []
        if isinstance(node, ast.FunctionDef):
            own.add(node.name)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            paths = [f"{getattr(node, 'module', '')}.{one.name}".lstrip(".") for one in node.names]
        elif isinstance(node, ast.Attribute):
            owner = getattr(node.value, "id", getattr(node.value, "attr", ""))
            paths = [f"paddle.jit.{node.attr}" if owner == "jit" else f"{owner}.{node.attr}"]
            if re.match("_[a-zA-Z]", node.attr):
                (own if owner in ("self", "cls") else used).add(node.attr)
        used.update(filter(PRIVATE_MODULE.match, paths))
    return used - own


def test_no_other_module_uses_paddles_private_names():
    package = ROOT / "ppdet_lite"
    found = {
        file.relative_to(package).as_posix(): private_names(source)
        for file in package.rglob("*.py")
        if re.search(r"^ *(import|from) paddle|load_paddle", source := file.read_text(), re.M)
    }
    assert {"paddle.base", "paddle._C_ops", "_accumulators"} <= found["paddle_api/optimization.py"]
    assert {
        file: names for file, names in found.items() if names and not file.startswith(EXEMPT)
    } == {}


@pytest.fixture
def public_only(monkeypatch):
    for module in paddle_api, optimization:
        monkeypatch.setattr(module, "_private", lambda path: None)


@pytest.fixture(params=["private", "public"])
def either_api(request):
    if request.param == "public":
        request.getfixturevalue("public_only")


SCALE = 2.0


class Scaling(paddle.nn.Layer):
    def __init__(self, shift):
        super().__init__()
        self.shift = shift

    def scaled(self, x):
        return x * SCALE + float(np.abs(self.shift))


class Chain(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.second = Scaling(-1.0), Scaling(5.0)

    def forward(self, x):
        return self.second.scaled(self.first.scaled(x))


@pytest.mark.parametrize(("scale", "expected"), [(2.0, 11), (3.0, 17)])
def test_a_method_that_is_converted_once_sees_its_own_layer_and_the_present_globals(
    either_api, monkeypatch, scale, expected
):
    monkeypatch.setitem(globals(), "SCALE", scale)
    with paddle_api.convert_methods_once(), paddle_api.index_library_functions():
        static = paddle.jit.to_static(Chain(), full_graph=True)
        assert static(paddle.ones([1])).item() == expected


def test_tensors_are_divided_in_place(either_api):
    tensors = [paddle.to_tensor([2.0, 4.0]), paddle.to_tensor([[8.0]])]
    optimization.divide_in_place(tensors, paddle.to_tensor([2.0]))
    assert [tensor.tolist() for tensor in tensors] == [[1, 2], [[4]]]


def test_an_empty_tensor_is_float32_on_the_cpu(either_api, monkeypatch):
    monkeypatch.setattr(paddle_api, "_allocator", paddle_api._allocator.__wrapped__)
    tensor = paddle_api.empty_on_cpu((2, 3))
    assert (tensor.shape, tensor.dtype) == ([2, 3], paddle.float32)
    assert tensor.place.is_cpu_place()


def test_the_number_of_threads_is_set(either_api):
    with threadpool_limits(1, user_api="openmp"):
        paddle_api.set_num_threads(2)
        counts = [one["num_threads"] for one in threadpool_info() if one["prefix"] == "libiomp"]
        paddle_api.set_num_threads(1)
    assert set(counts) == {2}


@pytest.mark.needs("paddle3")
def test_the_random_state_is_restored(either_api):
    with paddle_api.preserve_paddle_rng():
        inside = paddle.rand([4]).numpy()
    assert np.array_equal(paddle.rand([4]).numpy(), inside)


def test_float_is_patched_only_while_the_scaler_updates():
    class Scaler:
        def __init__(self):
            self._cache_found_inf = None

        def update(self):
            self.printed = float(paddle.to_tensor([8.0]))

    optimization.update_scaler(scaler := Scaler(), overflowed=True)
    assert (scaler.printed, scaler._cache_found_inf) == (8, True)
    assert paddle.Tensor.__float__.__module__.startswith("paddle.")


@pytest.mark.parametrize(("version", "count"), [("3.3.9", 0), ("3.30.0", 1), ("4.0.0", 1)])
def test_an_untested_version_warns_once(monkeypatch, caplog, version, count):
    monkeypatch.setattr(paddle, "__version__", version)
    paddle_api._load_paddle.cache_clear()
    assert paddle_api.load_paddle() is paddle_api.load_paddle()
    assert caplog.text.count(f"not tested with Paddle {version}") == count
