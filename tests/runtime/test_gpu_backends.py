"""The GPU backends with stand-ins for CUDA and TensorRT. `test_gpu.py` runs the real ones."""

import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import onnxruntime
import paddle
import pytest

from ppdet_lite.cli import main
from ppdet_lite.errors import ExportError, UserError
from ppdet_lite.runtime.backends import (
    BackendOptions,
    NoGpuError,
    TensorRTHints,
    open_backend,
    paddle_inference,
)
from ppdet_lite.runtime.backends.engine_cache import MAX_FOLDERS, engine_folder
from tests.runtime.patches import write_pictures

TENSORRT = BackendOptions("gpu", run_mode="trt_fp16")
PROVIDERS = [f"{name}ExecutionProvider" for name in ("Tensorrt", "CUDA", "CPU")]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PPDET_LITE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_an_unwritable_cache_costs_a_warning(cache, model_dir, caplog):
    cache.write_text("in the way")
    assert engine_folder([model_dir / "model.onnx"]).is_dir()
    assert "PPDET_LITE_CACHE" in caplog.text


def test_the_engines_that_were_used_longest_ago_are_deleted(cache):
    folders = [engine_folder([], number) for number in range(MAX_FOLDERS)]
    (own := cache / "tensorrt" / "notes").mkdir()
    for age, folder in enumerate([own, *folders]):
        os.utime(folder, (age, age))
    assert engine_folder([], 0) == folders[0] and engine_folder([], "new").is_dir()
    assert [folder for folder in (own, *folders) if not folder.exists()] == [folders[1]]


@pytest.fixture
def cuda(monkeypatch):
    """ONNX Runtime's own Python, around a session that only claims to have these providers."""
    cuda = SimpleNamespace(started=PROVIDERS, failure=None, settings=[])
    create = onnxruntime.InferenceSession._create_inference_session

    def create_on_cpu(session, providers, settings, *_):
        cuda.settings.append(settings)
        create(session, PROVIDERS[-1:], None)
        session._providers = cuda.started
        if cuda.failure and settings:
            raise cuda.failure

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: PROVIDERS)
    monkeypatch.setattr(onnxruntime.InferenceSession, "_create_inference_session", create_on_cpu)
    return cuda


def test_onnx_runtime_never_leaves_the_gpu(cuda, model_dir):
    graph = model_dir / "model.onnx"
    backend = open_backend(graph, BackendOptions("gpu"))

    def fail(*_):
        raise onnxruntime.capi.onnxruntime_pybind11_state.EPFail("the card is lost")

    backend._session._sess = Mock(wraps=backend._session._sess, run=fail)
    with pytest.raises(ExportError, match="the card is lost"):
        backend.run({"image": np.zeros((1, 3, 32, 32)), "scale_factor": np.ones((1, 2))})
    cuda.started = PROVIDERS[::2]
    with pytest.raises(NoGpuError, match="CUDAExecutionProvider did not start"):
        open_backend(graph, TENSORRT)
    cuda.failure = RuntimeError("CUDA failure 100")
    with pytest.raises(NoGpuError, match="Check the driver"):
        open_backend(graph, TENSORRT)


@pytest.mark.parametrize("command", ["predict", "track"])
def test_device_chooses_the_gpu_of_an_export(cuda, model_dir, tmp_path, command):
    write_pictures(images := tmp_path / "images", 1)
    flags = ["--model_dir", model_dir, "--image_dir", images, "--output_dir", tmp_path / "found"]
    assert main([command, *map(str, flags), "--device", "1"]) == 0
    assert int(cuda.settings[0][0]["device_id"]) == 1


def test_onnx_runtimes_engines_are_kept_for_one_graph_and_precision(cuda, model_dir, cache):
    def folder(options=TENSORRT):
        open_backend(graph, options)
        assert cuda.settings[-1][0]["trt_engine_cache_enable"]
        return Path(cuda.settings[-1][0]["trt_engine_cache_path"])

    graph = model_dir / "model.onnx"
    first = folder()
    assert first.is_relative_to(cache) and first.is_dir() and folder() == first
    assert folder(BackendOptions("gpu", run_mode="trt_fp32")) != first
    one, two = np.float32(1).tobytes(), np.float32(2).tobytes()
    graph.write_bytes(graph.read_bytes().replace(one, two))
    assert folder() != first


class Averages(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv = paddle.nn.Conv2D(3, 2, 3)

    def forward(self, image, scale_factor):
        return self.conv(image).mean([2, 3]) / scale_factor


def save_graph(folder):
    shapes = {"image": [None, 3, None, None], "scale_factor": [None, 2]}
    specs = [paddle.static.InputSpec(shape, name=name) for name, shape in shapes.items()]
    paddle.jit.save(Averages(), str(folder / "model"), specs)
    return next(file for file in folder.iterdir() if file.suffix in (".json", ".pdmodel"))


def images(count, height, width):
    pixels = np.random.default_rng(0).integers(2, 9, (count, 3, height, width)).astype("float32")
    ones = np.ones((count, 2), np.float32)
    return {"image": pixels, "im_shape": ones * np.float32([height, width]), "scale_factor": ones}


@pytest.fixture
def builds(monkeypatch):
    """Paddle Inference runs on the CPU. Lists the smallest and largest image of each build."""
    builds = []

    def convert(source, settings):  # Paddle 3
        [image] = [one["warmup_data"] for one in settings["inputs"] if one["name"] == "image"]
        assert all(batch.min() >= 2 for batch in image), "these are not the user's pixels"
        shapes = np.array([batch.shape for batch in image])
        builds.append((shapes.min(0).tolist(), shapes.max(0).tolist()))
        for suffix in (".json", ".pdiparams"):
            shutil.copyfile(source + suffix, settings["save_model_dir"] + suffix)

    def use_ranges(config, path, _):  # Paddle 2, whose CPU collects real ranges
        text = Path(path).read_text()
        assert text.count("shape_range_info") > 4, "the inner tensors have no ranges"
        lines = text.partition('"image"')[2].partition("}")[0].split("\n")
        if not (engine := Path(path).with_name("engine")).exists():
            engine.touch()
            builds.append(
                tuple([int(x.split()[1]) for x in lines if end in x] for end in ("min", "max"))
            )

    converter = SimpleNamespace(
        Input=dict,
        TensorRTConfig=lambda inputs, **more: {"inputs": inputs, **more},
        PrecisionMode=SimpleNamespace(FP16=16, FP32=32),
        convert=convert,
    )
    monkeypatch.setitem(sys.modules, "paddle.tensorrt.export", converter)
    monkeypatch.setattr(paddle_inference, "_require_gpu", lambda _: None)
    monkeypatch.setattr(paddle.device.cuda, "get_device_name", lambda _: "a card")
    for name in ("get_trt_compile_version", "get_trt_runtime_version"):
        monkeypatch.setattr(paddle.inference, name, lambda: (8, 6, 1))
    config = paddle.inference.Config
    monkeypatch.setattr(config, "enable_use_gpu", lambda self, *_: self.disable_mkldnn())
    monkeypatch.setattr(config, "enable_tensorrt_engine", lambda *_, **__: None)
    monkeypatch.setattr(config, "enable_tuned_tensorrt_dynamic_shape", use_ranges)
    return builds


def test_paddles_engines_are_built_once_from_the_users_images(builds, tmp_path, caplog):
    options = BackendOptions("gpu", run_mode="trt_fp16", trt_opt_shape=150, trt_max_shape=250)
    graph = save_graph(tmp_path / "export")
    files, hints = set(graph.parent.iterdir()), TensorRTHints(2, has_fixed_size=False)
    for batch in (images(1, 96, 160), images(2, 200, 130)):
        [expected] = open_backend(graph, BackendOptions()).run(batch)
        [actual] = open_backend(graph, options, hints).run(batch)
        np.testing.assert_allclose(actual, expected, rtol=1e-5)
    assert builds == [([1, 3, 96, 128], [2, 3, 256, 256])]
    assert set(graph.parent.iterdir()) == files and "without TensorRT" not in caplog.text

    backend = open_backend(save_graph(graph.parent), options, hints)
    backend.run(images(1, 128, 128))
    assert len(builds) == 2
    for _ in range(2):
        assert backend.run(images(1, 300, 128))[0].shape == (1, 2)
    assert caplog.text.count("without TensorRT") == 1


@pytest.mark.needs("paddle3")
def test_a_failed_build_gives_its_reason_and_is_not_kept(builds, tmp_path, monkeypatch):
    graph = save_graph(tmp_path / "export")
    options = BackendOptions("gpu", run_mode="trt_fp32")
    with monkeypatch.context() as patch:
        patch.setattr(sys.modules["paddle.tensorrt.export"], "convert", lambda *_: 1 / 0)
        with pytest.raises(UserError, match=r"division by zero.*--run_mode paddle"):
            open_backend(graph, options).run(images(1, 64, 64))
    open_backend(graph, options).run(images(1, 64, 64))
    assert builds == [([1, 3, 64, 64], [1, 3, 64, 64])]
