"""The ONNX Runtime backend, with its CPU, CUDA or TensorRT provider."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from numpy.typing import NDArray

from ppdet_lite.errors import ExportError, UserError, import_extra
from ppdet_lite.runtime.backends import BackendOptions, NoGpuError

_CPU, _CUDA, _TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))
_FATAL_ONLY = 4  # a log level; errors are also raised as exceptions
_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"


def load_onnxruntime() -> ModuleType:
    """Import ONNX Runtime, and turn off its telemetry and its warnings about graphs."""
    onnxruntime = import_extra("onnxruntime", "onnx")
    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    return onnxruntime


class OnnxRuntime:
    def __init__(self, graph: Path, options: BackendOptions) -> None:
        onnxruntime = load_onnxruntime()
        if options.enable_mkldnn:
            raise UserError(f"enable_mkldnn is for Paddle's format, not {graph}. Leave it out.")
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = options.threads
        # Threads that spin between runs would slow down the decoding of the next image.
        settings.add_session_config_entry("session.force_spinning_stop", "1")
        # ONNX Runtime opens only UTF-8 paths, so pass the graph as bytes and its folder separately.
        settings.add_session_config_entry(_WEIGHTS_FOLDER, os.fsencode(graph.absolute().parent))
        providers = _providers(options, onnxruntime.get_available_providers())
        self._graph = graph
        try:
            self._session = onnxruntime.InferenceSession(
                graph.read_bytes(), settings, list(providers), list(providers.values())
            )
        except Exception as cause:  # ONNX Runtime's exceptions have no narrower base class
            raise ExportError(f"ONNX Runtime cannot load {graph}: {cause}") from None
        if (wanted := next(iter(providers))) not in self._session.get_providers():
            raise NoGpuError(f"{wanted} did not start. Check the CUDA libraries that it needs.")
        self._session.disable_fallback()  # otherwise a run that fails on the GPU moves to the CPU
        self.inputs = [entry.name for entry in self._session.get_inputs()]

    def run(self, inputs: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        try:
            return self._session.run(None, {name: inputs[name] for name in self.inputs})
        except Exception as cause:
            shape = list(inputs["image"].shape)
            raise ExportError(f"{self._graph} fails on images of shape {shape}: {cause}") from None


def _providers(options: BackendOptions, available: list[str]) -> dict[str, dict[str, Any]]:
    """Each provider with its settings, in order of preference."""
    chosen: dict[str, dict[str, Any]] = {}
    if options.uses_tensorrt:
        if _TENSORRT not in available:
            raise UserError(
                f"run_mode {options.run_mode} needs TensorRT, which this ONNX Runtime lacks. "
                "Install onnxruntime-gpu in place of onnxruntime."
            )
        chosen[_TENSORRT] = {"trt_fp16_enable": options.run_mode == "trt_fp16"}
    if options.device == "gpu" and _CUDA in available:
        chosen[_CUDA] = {}
    elif options.device == "gpu":
        raise NoGpuError(
            "This ONNX Runtime cannot use a GPU. Install onnxruntime-gpu in place of onnxruntime, "
            "or use --device cpu."
        )
    return chosen | {_CPU: {}}
