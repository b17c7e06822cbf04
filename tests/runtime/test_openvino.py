"""The OpenVINO backend. tests/zoo runs every family's export on it."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import ppdet_lite
from ppdet_lite.errors import UserError
from ppdet_lite.runtime import BackendOptions, Predictor
from ppdet_lite.runtime.backends import open_backend
from ppdet_lite.runtime.backends.openvino import OpenVino
from ppdet_lite.runtime.quantization import quantize_export
from ppdet_lite.structures import Sample
from ppdet_lite.transforms import Normalization
from tests.release.test_promises import EXPECTED, FORMAT_1
from tests.runtime.patches import picture, square, squares_in, write_pictures

OPENVINO = BackendOptions(cpu_threads=1, run_mode="openvino")

PROGRAM = """
import sys
def watch(event, arguments):
    if event.startswith("socket.") and event not in ("socket.__new__", "socket.bind"):
        print(event)
        raise OSError(event)
sys.addaudithook(watch)
import numpy, ppdet_lite
ppdet_lite.load(sys.argv[1], run_mode="openvino").predict(numpy.zeros((8, 8, 3), "uint8"))
import openvino
print("ours is done", callable(openvino.convert_model))
for name in [name for name in sys.modules if name.startswith("openvino.tools")]:
    del sys.modules[name]
import openvino.tools.ovc
"""


@pytest.mark.slow
def test_no_telemetry_is_loaded_and_the_home_folder_stays(model_dir, tmp_path):
    """A stand-in hides the real package. OpenVINO's own import, at the end, does reach it."""
    (tmp_path / "openvino_telemetry.py").write_text("print('telemetry'); raise ImportError")
    (home := tmp_path / "home").mkdir()
    path = os.pathsep.join([str(tmp_path), str(Path(ppdet_lite.__file__).parents[1])])
    environment = os.environ | {"HOME": str(home), "PYTHONPATH": path}
    command = [sys.executable, "-c", PROGRAM, model_dir]
    run = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert run.stdout.splitlines()[:2] == ["ours is done True", "telemetry"]
    assert not [*home.iterdir()]


SIGNAL_AFTER_TWO_MODELS = """
import gc, signal, sys, numpy, ppdet_lite
signal.signal(signal.SIGTERM, lambda *_: print("handled"))
models = [ppdet_lite.load(sys.argv[1], run_mode="openvino") for _ in range(2)]
[model(numpy.zeros((8, 8, 3), "uint8")) for model in models]
while models:
    del models[0]
    gc.collect()
signal.raise_signal(signal.SIGTERM)
"""


@pytest.mark.slow
def test_a_signal_is_handled_after_models_end_in_any_order(model_dir):
    command = [sys.executable, "-c", SIGNAL_AFTER_TWO_MODELS, model_dir]
    assert "handled" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_any_batch_size_gives_the_same_boxes_in_float32(model_dir):
    predictor = Predictor.from_export(model_dir, OPENVINO)
    for predictor.batch_size in (1, 2, 3, 4, 5, 1):
        results = predictor.predict([picture(square(n)) for n in range(5)])
        assert [*map(squares_in, results)] == [[square(n)] for n in range(5)]
    compiled = predictor.network.backend._request
    assert compiled.cache_info().currsize == 4
    graph = compiled(1, None).get_compiled_model()
    assert graph.get_property("INFERENCE_PRECISION_HINT").get_type_name() == "f32"


@pytest.mark.parametrize("extent", [32, 20])
def test_pixels_are_normalised_as_for_onnx_runtime_also_with_padding(predictor, model_dir, extent):
    batch = replace(
        predictor.pipeline([Sample(0, Path(), image=picture(square(1), square(14)))]),
        normalization=Normalization((0.1, 0.02, 0.3), (-1.0, 2.0, 0.5)),
        extents=np.array([[extent, 32]]),
    )
    actual = Predictor.from_export(model_dir, OPENVINO).network.run_graph(batch)
    np.testing.assert_allclose(actual[1], predictor.network.run_graph(batch)[1], atol=1e-4)


def test_the_command_and_python_choose_it_and_any_file_name_works(predict, model_dir):
    [image] = write_pictures(Path("images"), 1)
    assert predict(f"--image_file {image} --run_mode openvino") == 0
    folder = model_dir.rename(model_dir.with_name(os.fsdecode(b"caf\xe9")))
    graph = (folder / "model.onnx").rename(folder / "blob.xml")
    assert isinstance(open_backend(graph, OPENVINO), OpenVino)
    model = ppdet_lite.load(FORMAT_1 / "onnx", run_mode="openvino")
    rows = model.predict(FORMAT_1 / "image.png", threshold=0).to_numpy()
    np.testing.assert_allclose(rows, EXPECTED["rows"], atol=0.01)


def test_int8_rounds_only_what_a_convolution_reads(model_dir, tmp_path):
    model = onnx.load(model_dir / "model.onnx")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(3, -0.5, "f"), "shift"))
    model.graph.node[0].input.append("shift")
    model.graph.node[0].output[0] = "sums"
    model.graph.node.insert(1, onnx.helper.make_node("HardSwish", ["sums"], ["features"], "act"))
    onnx.save(model, model_dir / "model.onnx")
    quantize_export(model_dir, tmp_path / "int8", write_pictures(tmp_path / "images", 2))
    nodes = onnx.load(tmp_path / "int8/model.onnx").graph.node
    assert sum(node.op_type == "QuantizeLinear" for node in nodes) == 3
    predictor = Predictor.from_export(tmp_path / "int8", OPENVINO)
    nodes = predictor.network.backend._model.get_ops()
    assert sum(node.get_type_name() == "FakeQuantize" for node in nodes) == 2
    found = predictor(picture(square(9)))
    assert squares_in(found) == [square(9)]
    assert found.scores == pytest.approx(
        [0.9 * 0.5 * 3.5 / 6], abs=0.005
    )  # so no sum has saturated


@pytest.mark.parametrize("bounds", [(), (0, 0.25), (-0.25, 0.25)], ids=str)
def test_int8_keeps_an_activation_that_the_quantizer_folds_into_a_range(
    model_dir, tmp_path, bounds
):
    model, node = onnx.load(model_dir / "model.onnx"), onnx.helper.make_node
    constants = {"shift": [-1.5, -0.5, -0.5]} | dict(zip(("low", "high"), bounds, strict=False))
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(value, "f"), name))
    model.graph.node[0].input.append("shift")
    model.graph.node[0].output[0] = "sums"
    inputs = ["sums", *list(constants)[1:]]
    model.graph.node.insert(1, node("Clip" if bounds else "Relu", inputs, ["active"], "act"))
    model.graph.node.insert(2, node("Add", ["active", "image"], ["features"], "residual"))
    onnx.save(model, model_dir / "model.onnx")
    images = write_pictures(tmp_path / "images", 2)
    quantize_export(model_dir, tmp_path / "int8", images)
    float32, int8 = (Predictor.from_export(one, OPENVINO) for one in (model_dir, tmp_path / "int8"))
    batch = float32.pipeline([Sample(0, images[0])])
    expected, actual = (one.network.run_graph(batch)[1] for one in (float32, int8))
    np.testing.assert_allclose(actual, expected, atol=0.02)


def test_what_cannot_run_is_refused(model_dir):
    with pytest.raises(UserError, match="CPU only"):
        BackendOptions("gpu", run_mode="openvino")
    with pytest.raises(UserError, match="--format onnx"):
        open_backend(model_dir / "model.json", OPENVINO)
    with pytest.raises(UserError, match="run_mode is for exports"):
        ppdet_lite.load("picodet_xs_320", run_mode="openvino").predict(picture())
    with pytest.raises(UserError, match=r"cannot run .*model\.onnx on a batch \[1, 3, 9, 9\]"):
        inputs = {"image": np.zeros((1, 3, 9, 9), "f"), "scale_factor": np.ones((1, 2), "f")}
        open_backend(model_dir / "model.onnx", OPENVINO).run(inputs)
    (model_dir / "model.onnx").write_bytes((model_dir / "model.onnx").read_bytes()[:200])
    with pytest.raises(UserError, match=r"cannot load .*model\.onnx"):
        open_backend(model_dir / "model.onnx", OPENVINO)
