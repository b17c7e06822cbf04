"""The OpenVINO backend, which runs an ONNX graph on the CPU."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from functools import cache, lru_cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.errors import ExportError, import_extra
from ppdet_lite.runtime.backends import Backend, BackendOptions
from ppdet_lite.transforms import Normalization

_TELEMETRY = "openvino_telemetry"
_COMPILED_GRAPHS = 4  # kept at once; each has its own copy of the weights
_DEQUANTIZED = "_DequantizeLinear_Output"  # how ONNX Runtime's quantizer names a rounded tensor
_CONVOLUTIONS = ("Convolution", "GroupConvolution")


def load_openvino() -> ModuleType:
    """Import OpenVINO as if its telemetry package were not installed.

    With that package, the import itself sends an event and writes an id to the home folder.
    """
    theirs = sys.modules.get(_TELEMETRY)
    sys.modules[_TELEMETRY] = None  # type: ignore[assignment]
    try:
        return import_extra("openvino", "openvino")
    finally:
        sys.modules.pop(_TELEMETRY, None)
        if theirs:
            sys.modules[_TELEMETRY] = theirs


@cache
def shared_core() -> Any:
    """Each Core swaps the signal stack. If two end out of order, the next signal is a crash."""
    return load_openvino().Core()


class OpenVino(Backend):
    def __init__(self, graph: Path, options: BackendOptions) -> None:
        self._graph, core = graph, shared_core()
        try:
            # OpenVINO 2025 opens only UTF-8 paths. A path lets it find weights beside the graph.
            source = graph if str(graph).isprintable() else graph.read_bytes()
            self._model = core.read_model(source)
        except Exception as cause:  # OpenVINO's exceptions have no narrower base class
            raise self._error(f"cannot load {graph}", cause) from None
        _skip_surplus_quantizers(self._model)
        self.inputs = [entry.any_name for entry in self._model.inputs]
        self._request = lru_cache(_COMPILED_GRAPHS)(partial(_compile, self._model, options.threads))

    def run(
        self, inputs: Mapping[str, NDArray[Any]], normalization: Normalization | None = None
    ) -> list[NDArray[Any]]:
        """With `normalization`, the image is uint8 [B, H, W, 3], and the graph normalises it."""
        shape = list(inputs["image"].shape)
        try:
            request = self._request(shape[0], normalization)
            arrays = [inputs[name] for name in self.inputs]
            return list(request.infer(arrays, share_inputs=True).to_tuple())
        except Exception as cause:
            raise self._error(f"cannot run {self._graph} on a batch {shape}", cause) from None

    def _error(self, failure: str, cause: Exception) -> ExportError:
        lines = [line for line in str(cause).splitlines() if line.strip()]
        return ExportError(
            f"OpenVINO {failure}: {' '.join(lines[-2:])} Export the model again, or leave "
            "--run_mode out to use ONNX Runtime."
        )


def _compile(model: Any, threads: int, batch_size: int, normalization: Normalization | None) -> Any:
    """Each batch size gets its own graph, since fixed shapes run faster."""
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # or it picks 16 bits where the processor has them
        "ENABLE_CPU_PINNING": False,  # or all processes share the same first cores
    }
    model = model.clone()
    model.reshape({one: [batch_size, *list(one.partial_shape)[1:]] for one in model.inputs})
    if normalization:
        model = _with_uint8_input(model, normalization)
    return shared_core().compile_model(model, "CPU", settings).create_infer_request()


def _with_uint8_input(model: Any, normalization: Normalization) -> Any:
    """Pixels come in the layout that OpenVINO computes in, so this spares two copies."""
    openvino = load_openvino()
    scale, shift = np.array(normalization, np.float64)
    steps = openvino.preprocess.PrePostProcessor(model)
    image = steps.input("image")
    image.tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
    image.model().set_layout(openvino.Layout("NCHW"))
    floats = image.preprocess().convert_element_type().convert_layout(openvino.Layout("NCHW"))
    floats.mean((-shift / scale).tolist()).scale((1 / scale).tolist())
    return steps.build()


def _skip_surplus_quantizers(model: Any) -> None:
    """Of an INT8 graph's quantised tensors, keep only those that a convolution reads.

    ONNX Runtime needs 8 bits between all operators. OpenVINO applies an activation inside the
    convolution, before it rounds, which is faster and more exact.
    """
    outputs = [output for node in model.get_ops() for output in node.outputs()]
    by_name = {name: output for output in outputs for name in output.get_names()}
    for name, dequantized in by_name.items():
        exact = by_name.get(name.removesuffix(_DEQUANTIZED))
        if name.endswith(_DEQUANTIZED) and exact is not None and _is_only_rounded(exact):
            for reader in dequantized.get_target_inputs():
                if reader.get_node().get_type_name() not in _CONVOLUTIONS:
                    reader.replace_source_output(exact)


def _is_only_rounded(tensor: Any) -> bool:
    """A range that starts at 0 may stand for a ReLU or a ReLU6, which the quantizer deletes."""
    if tensor.get_node().get_type_name() in ("Sigmoid", "HardSigmoid"):
        return True
    readers = [reader.get_node() for reader in tensor.get_target_inputs()]
    lows = [
        one.input_value(1).get_node() for one in readers if one.get_type_name() == "FakeQuantize"
    ]
    return any(low.get_type_name() == "Constant" and low.get_data().max() < 0 for low in lows)
