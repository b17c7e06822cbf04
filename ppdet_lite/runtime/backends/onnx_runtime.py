"""The ONNX Runtime backend, with its CPU, CUDA or TensorRT provider."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from numpy.typing import NDArray

from ppdet_lite.errors import ExportError, UserError, import_extra
from ppdet_lite.machine import selected_gpu
from ppdet_lite.runtime.backends import Backend, BackendOptions, NoGpuError
from ppdet_lite.runtime.backends.engine_cache import engine_folder

_CPU, _CUDA, _TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))
_ERRORS, _FATAL_ONLY = 3, 4  # log levels
_INSTALL_FOR_GPU = (
    "Run `pip uninstall onnxruntime onnxruntime-gpu`, and install ppdet_lite with its extra "
    "'onnx-gpu' in place of 'onnx'"
)
_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"


def load_onnxruntime() -> ModuleType:
    """Import ONNX Runtime, and turn off its telemetry and its warnings about graphs."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or the import itself stores an id and reports it
    onnxruntime = import_extra("onnxruntime", "onnx")
    onnxruntime.disable_telemetry_events()  # if it was imported earlier
    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    return onnxruntime


class OnnxRuntime(Backend):
    def __init__(self, graph: Path, options: BackendOptions) -> None:
        onnxruntime = load_onnxruntime()
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = options.threads
        # Threads that spin between runs would slow down the decoding of the next image.
        settings.add_session_config_entry("session.force_spinning_stop", "1")
        self.runs_concurrently = options.is_shared and options.device == "cpu"
        if self.runs_concurrently:  # a waiting thread leaves its core to another run
            settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # ONNX Runtime opens only UTF-8 paths, so pass the graph as bytes and its folder separately.
        settings.add_session_config_entry(_WEIGHTS_FOLDER, os.fsencode(graph.absolute().parent))
        self._graph = graph
        self._session = _open_session(onnxruntime, graph, settings, options)
        self.inputs = [entry.name for entry in self._session.get_inputs()]

    def run(self, inputs: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        try:
            return self._session.run(None, {name: inputs[name] for name in self.inputs})
        except Exception as cause:
            shape = list(inputs["image"].shape)
            raise ExportError(f"{self._graph} fails on images of shape {shape}: {cause}") from None


def _open_session(onnxruntime: Any, graph: Path, settings: Any, options: BackendOptions) -> Any:
    """Left to itself, ONNX Runtime moves to the CPU whenever a GPU's provider fails."""
    providers, on_gpu = _providers(onnxruntime, graph, options), options.device == "gpu"
    remedy = "Check the driver, and the CUDA, cuDNN and TensorRT that onnxruntime-gpu needs."
    if on_gpu:  # only its log names a library that is missing
        onnxruntime.set_default_logger_severity(_ERRORS)
    try:
        session = onnxruntime.InferenceSession(
            graph.read_bytes(), settings, [*providers], [*providers.values()], enable_fallback=False
        )
    except Exception as cause:  # ONNX Runtime's exceptions have no narrower base class
        if on_gpu and isinstance(cause, RuntimeError):  # a provider's; a graph's have other types
            raise NoGpuError(f"ONNX Runtime cannot use the GPU: {cause} {remedy}") from None
        raise ExportError(f"ONNX Runtime cannot load {graph}: {cause}") from None
    finally:
        onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    if missing := [name for name in providers if name not in session.get_providers()]:
        raise NoGpuError(f"{missing[0]} did not start. {remedy}")
    session.disable_fallback()  # older versions ignore `enable_fallback`
    return session


def _providers(onnxruntime: Any, graph: Path, options: BackendOptions) -> dict[str, dict[str, Any]]:
    """Each provider with its settings, in order of preference."""
    available = onnxruntime.get_available_providers()
    chosen: dict[str, dict[str, Any]] = {}
    if options.uses_tensorrt:
        if _TENSORRT not in available:
            raise UserError(
                f"run_mode {options.run_mode} needs TensorRT, which this ONNX Runtime lacks. "
                f"{_INSTALL_FOR_GPU}."
            )
        # ONNX Runtime names an engine after the graph's tensors and the GPU, but not the weights.
        cache = engine_folder([graph], onnxruntime.__version__, options.run_mode)
        chosen[_TENSORRT] = {
            "device_id": selected_gpu(options.gpu_id),
            "trt_fp16_enable": options.run_mode == "trt_fp16",
            "trt_engine_cache_enable": True,
            "trt_engine_cache_path": str(cache),
        }
    if options.device == "gpu":
        if _CUDA not in available:
            raise NoGpuError(
                f"This ONNX Runtime cannot use a GPU. {_INSTALL_FOR_GPU}, or use --device cpu."
            )
        chosen[_CUDA] = {"device_id": selected_gpu(options.gpu_id)}
    return chosen | {_CPU: {}}
