"""The Paddle Inference backend, on the CPU, a GPU or TensorRT."""

from __future__ import annotations

import importlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ppdet_lite.errors import ExportError, UserError
from ppdet_lite.paddle_api import load_paddle
from ppdet_lite.runtime.backends import BackendOptions, NoGpuError
from ppdet_lite.runtime.native_io import temporary_folder

_PADDLE_ERRORS = (RuntimeError, ValueError, OSError, IndexError, TypeError, MemoryError)
_INITIAL_GPU_POOL_MIB = 256
_ONEDNN_SHAPES_CACHED = 8


class PaddleInference:
    def __init__(
        self, graph: Path, options: BackendOptions, batch_size: int, min_subgraph_size: int
    ) -> None:
        self._paddle = paddle = load_paddle()
        self._graph, self._options = graph, options
        if not (weights := graph.with_suffix(".pdiparams")).is_file():
            raise ExportError(f"{weights} is missing. Copy the whole folder.")
        if options.device == "gpu" and not paddle.device.cuda.device_count():
            raise NoGpuError(
                "Paddle finds no GPU. Install paddlepaddle-gpu and check the driver, or use "
                "--device cpu."
            )
        self._predictor = self._create_predictor(self._config(graph))
        self.inputs = list(self._predictor.get_input_names())
        if options.uses_tensorrt:
            self._predictor = self._with_tensorrt(min_subgraph_size, batch_size)

    def run(self, inputs: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        predictor = self._predictor
        for name in self.inputs:
            predictor.get_input_handle(name).copy_from_cpu(inputs[name])
        try:
            predictor.run()
        except _PADDLE_ERRORS as cause:
            shape = list(inputs["image"].shape)
            raise ExportError(
                f"{self._graph} fails on images of shape {shape}: {_summary(cause)}"
            ) from None
        names = predictor.get_output_names()
        return [predictor.get_output_handle(name).copy_to_cpu() for name in names]

    def _config(self, graph: Path) -> Any:
        files = graph, graph.with_suffix(".pdiparams")
        config = self._paddle.inference.Config(*map(os.fsencode, files))  # a str must be UTF-8
        config.disable_glog_info()
        if self._options.device == "gpu":
            config.enable_use_gpu(_INITIAL_GPU_POOL_MIB, 0)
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
                f"Paddle {self._paddle.__version__} cannot load {self._graph}: {_summary(cause)} "
                "Copy the folder again, or export with this version."
            ) from None

    def _with_tensorrt(self, min_subgraph_size: int, batch_size: int) -> Any:
        inference, options = self._paddle.inference, self._options
        if not any(inference.get_trt_compile_version()):
            raise UserError(
                f"run_mode {options.run_mode} needs a Paddle built with TensorRT. "
                "Use --run_mode paddle."
            )
        min_shapes = self._shapes(1, options.trt_min_shape)
        opt_shapes = self._shapes(batch_size, options.trt_opt_shape)
        max_shapes = self._shapes(batch_size, options.trt_max_shape)
        is_half = options.run_mode == "trt_fp16"
        if self._graph.suffix == ".pdmodel":
            config = self._config(self._graph)
            config.enable_tensorrt_engine(
                max_batch_size=batch_size,
                min_subgraph_size=min_subgraph_size,
                precision_mode=getattr(inference.PrecisionType, "Half" if is_half else "Float32"),
            )
            config.set_trt_dynamic_shape_info(min_shapes, max_shapes, opt_shapes)
            return self._create_predictor(config)
        # A Paddle 3 graph is converted to TensorRT before it is loaded.
        trt = importlib.import_module("paddle.tensorrt.export")
        ranges = [
            trt.Input(
                min_input_shape=tuple(min_shapes[name]),
                optim_input_shape=tuple(opt_shapes[name]),
                max_input_shape=tuple(max_shapes[name]),
                input_range=(0.0, 1.0) if name == "image" else (1.0, 1.0),
            )
            for name in self.inputs
        ]
        with temporary_folder() as folder:
            for suffix in (".json", ".pdiparams"):  # the converter needs a UTF-8 path
                shutil.copyfile(self._graph.with_suffix(suffix), folder / f"source{suffix}")
            converted = folder / "model.json"
            settings = trt.TensorRTConfig(
                ranges,
                min_subgraph_size=min_subgraph_size,
                save_model_dir=str(converted.with_suffix("")),
                precision_mode=trt.PrecisionMode.FP16 if is_half else trt.PrecisionMode.FP32,
            )
            trt.convert(str(folder / "source"), settings)
            return self._create_predictor(self._config(converted))

    def _shapes(self, batch_size: int, side: int) -> dict[str, list[int]]:
        """Each input's shape, with `side` for the dynamic dimensions after the batch."""
        declared = self._predictor.get_input_tensor_shape()
        return {
            name: [batch_size, *(side if length < 0 else length for length in declared[name][1:])]
            for name in self.inputs
        }


def _summary(error: BaseException) -> str:
    """The main line of a Paddle error, without its stack traces and source lines."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    marked = [line for line in lines if "Error: " in line or line.startswith("(")]
    return (marked or lines or [type(error).__name__])[-1][:500]
