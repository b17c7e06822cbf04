"""The Paddle Inference backend, on the CPU or a GPU."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ppdet_lite.cuda import NO_CARD, explain_unused_gpu, require_working_gpu
from ppdet_lite.errors import ExportError
from ppdet_lite.machine import selected_gpu
from ppdet_lite.paddle_api import load_paddle
from ppdet_lite.runtime.backends import Backend, BackendOptions, NoGpuError

_PADDLE_ERRORS = (RuntimeError, ValueError, OSError, IndexError, TypeError, MemoryError)
_INITIAL_GPU_POOL_MIB = 256
_ONEDNN_SHAPES_CACHED = 8


class PaddleInference(Backend):
    def __init__(
        self, graph: Path, options: BackendOptions, adjust: Callable[[Any], object] | None = None
    ) -> None:
        """`adjust` may change Paddle's `inference.Config` before the graph is loaded."""
        self._paddle = load_paddle()
        self._graph, self._options = graph, options
        if not (weights := graph.with_suffix(".pdiparams")).is_file():
            raise ExportError(f"{weights} is missing. Copy the whole folder.")
        if options.device == "gpu":
            _require_gpu(selected_gpu(options.gpu_id))
        config = self._config(graph)
        if adjust:
            adjust(config)
        self._predictor = self._create_predictor(config)
        self.inputs = list(self._predictor.get_input_names())

    def run(self, inputs: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        predictor = self._predictor
        for name in self.inputs:
            predictor.get_input_handle(name).copy_from_cpu(inputs[name])
        try:
            predictor.run()
        except _PADDLE_ERRORS as cause:
            shape = list(inputs["image"].shape)
            raise ExportError(
                f"{self._graph} fails on images of shape {shape}: {error_summary(cause)}"
            ) from None
        names = predictor.get_output_names()
        return [predictor.get_output_handle(name).copy_to_cpu() for name in names]

    def _config(self, graph: Path) -> Any:
        files = graph, graph.with_suffix(".pdiparams")
        config = self._paddle.inference.Config(*map(os.fsencode, files))  # a str must be UTF-8
        config.disable_glog_info()
        if self._options.device == "gpu":
            config.enable_use_gpu(_INITIAL_GPU_POOL_MIB, selected_gpu(self._options.gpu_id))
            return config
        config.set_cpu_math_library_num_threads(self._options.threads)
        if self._options.enable_mkldnn:
            config.enable_mkldnn()
            config.set_mkldnn_cache_capacity(_ONEDNN_SHAPES_CACHED)
            # This pass also moves resize operators to oneDNN, and Paddle 3.3 fails on those.
            config.delete_pass("onednn_placement_pass")
        else:
            config.disable_mkldnn()  # on by default, and crashes on some detectors
        return config

    def _create_predictor(self, config: Any) -> Any:
        try:
            return self._paddle.inference.create_predictor(config)
        except _PADDLE_ERRORS as cause:
            raise ExportError(
                f"Paddle {self._paddle.__version__} cannot load {self._graph}: "
                f"{error_summary(cause)} Copy the folder again, or export with this version."
            ) from None


def _require_gpu(gpu: int) -> None:
    count = load_paddle().device.cuda.device_count()
    if not count:
        raise NoGpuError(
            f"Paddle finds no GPU. {explain_unused_gpu() or NO_CARD}\n"
            "To use the CPU, pass --device cpu."
        )
    if gpu >= count:
        raise NoGpuError(f"There is no GPU {gpu}: Paddle finds {count}, from 0.")
    require_working_gpu(gpu, "--device cpu")


def error_summary(error: BaseException) -> str:
    """The main line of a Paddle error, without its stack traces and source lines."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    marked = [line for line in lines if "Error: " in line or line.startswith("(")]
    return (marked or lines or [type(error).__name__])[-1][:500]
