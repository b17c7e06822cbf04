"""The backend that runs Paddle's format with TensorRT.

TensorRT needs the range of shapes of each tensor that enters a subgraph, and Paddle finds those by
running the model. Some depend on what the images show, so the engines are built from the first
batch, resized to the smallest, the optimal and the largest size.
"""

from __future__ import annotations

import importlib
import json
import logging
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from ppdet_lite.errors import ExportError, UserError
from ppdet_lite.files import write_atomically
from ppdet_lite.machine import selected_gpu
from ppdet_lite.paddle_api import load_paddle
from ppdet_lite.runtime.backends import Backend, BackendOptions, TensorRTHints
from ppdet_lite.runtime.backends.engine_cache import engine_folder
from ppdet_lite.runtime.backends.paddle_inference import PaddleInference, error_summary
from ppdet_lite.runtime.native_io import temporary_folder

logger = logging.getLogger(__name__)

Inputs = Mapping[str, NDArray[Any]]

_STRIDE = 64  # feature pyramids need sides that their largest stride divides
_SMALLEST_SIDE = 128  # a smaller image has fewer positions than RT-DETR has queries
_IMAGE_RANGE_FILE = "image_range.json"  # written last, so it also marks the engines as complete


class PaddleTensorRT(Backend):
    """A batch that the engines cannot take runs on the GPU without TensorRT."""

    def __init__(self, graph: Path, options: BackendOptions, hints: TensorRTHints) -> None:
        self._graph, self._options, self._hints = graph, options, hints
        self._plain = PaddleInference(graph, options)
        self.inputs = self._plain.inputs
        if not any(load_paddle().inference.get_trt_compile_version()):
            raise UserError(
                f"run_mode {options.run_mode} needs a Paddle built with TensorRT. "
                "Use --run_mode paddle."
            )
        self._engines: PaddleInference | None = None
        self._has_warned = False

    def run(self, inputs: Inputs) -> list[NDArray[Any]]:
        self._engines = self._engines or self._load_or_build(inputs)
        shape = np.array(inputs["image"].shape)
        if (shape < self._smallest).any() or (shape > self._largest).any():
            return self._run_plain(
                inputs,
                f"Images of shape {shape.tolist()} are outside the range {self._smallest} to "
                f"{self._largest}, which trt_min_shape, trt_max_shape and batch_size set.",
            )
        try:
            return self._engines.run(inputs)
        except ExportError as error:  # such as for more RoIs than the first batch had
            return self._run_plain(inputs, str(error))

    def _run_plain(self, inputs: Inputs, reason: str) -> list[NDArray[Any]]:
        outputs = self._plain.run(inputs)
        if not self._has_warned:
            logger.warning("Some batches run on the GPU without TensorRT. %s", reason)
            self._has_warned = True
        return outputs

    def _load_or_build(self, first: Inputs) -> PaddleInference:
        paddle, options = load_paddle(), self._options
        folder = engine_folder(
            [self._graph, self._graph.with_suffix(".pdiparams")],
            paddle.__version__,
            paddle.inference.get_trt_runtime_version(),
            paddle.device.cuda.get_device_name(selected_gpu(options.gpu_id)),
            (options.run_mode, *self._hints),
            (options.trt_min_shape, options.trt_opt_shape, options.trt_max_shape),
        )
        is_paddle2_graph = self._graph.suffix == ".pdmodel"
        build = self._collect_ranges if is_paddle2_graph else self._convert
        load = self._load_with_ranges if is_paddle2_graph else self._load_converted
        files, range_file = folder / "engines", folder / _IMAGE_RANGE_FILE
        with FileLock(folder / "lock"):
            if range_file.exists():
                self._smallest, self._largest = json.loads(range_file.read_bytes())
                return load(files)
            logger.info("Building TensorRT's engines in %s. This takes minutes, once.", folder)
            shutil.rmtree(files, ignore_errors=True)  # of a build that was interrupted
            files.mkdir()
            batches = self._sample_batches(first)
            build(batches, files)
            engines = load(files)
            shapes = np.array([batch["image"].shape for batch in batches])
            self._smallest, self._largest = shapes.min(0).tolist(), shapes.max(0).tolist()
            with write_atomically(range_file) as file:
                file.write(json.dumps([self._smallest, self._largest]).encode())
            return engines

    def _sample_batches(self, first: Inputs) -> list[Inputs]:
        """The optimal batch comes twice, since Paddle optimizes for the most frequent shape."""
        options = self._options

        def batch(count: int, side: int) -> Inputs:
            side = max(side + -side % _STRIDE, _SMALLEST_SIDE)
            size = first["image"].shape[2:] if self._hints.has_fixed_size else (side, side)
            return _resized(first, count, *size)

        optimal = batch(self._hints.batch_size, options.trt_opt_shape)
        largest = batch(self._hints.batch_size, options.trt_max_shape)
        return [batch(1, options.trt_min_shape), optimal, optimal, largest, first]

    def _collect_ranges(self, batches: list[Inputs], files: Path) -> None:
        """Paddle writes the file when the predictor is destroyed, which is on return."""
        path = str(files / "shape_ranges.pbtxt")
        collector = PaddleInference(
            self._graph, self._options, lambda config: config.collect_shape_range_info(path)
        )
        for batch in batches:
            collector.run(batch)

    def _load_with_ranges(self, files: Path) -> PaddleInference:
        """The first load builds the engines, and saves them in `files`."""
        precision = "Half" if self._options.run_mode == "trt_fp16" else "Float32"

        def use_tensorrt(config: Any) -> None:
            config.set_optim_cache_dir(str(files))
            config.enable_tensorrt_engine(
                max_batch_size=self._hints.batch_size,
                min_subgraph_size=self._hints.min_subgraph_size,
                precision_mode=getattr(load_paddle().inference.PrecisionType, precision),
                use_static=True,
                use_calib_mode=False,
            )
            config.enable_tuned_tensorrt_dynamic_shape(str(files / "shape_ranges.pbtxt"), True)

        return PaddleInference(self._graph, self._options, use_tensorrt)

    def _convert(self, batches: list[Inputs], files: Path) -> None:
        try:
            trt = importlib.import_module("paddle.tensorrt.export")
        except ImportError as cause:
            raise UserError(
                f"Paddle's converter to TensorRT cannot be imported: {cause}. Install TensorRT's "
                "Python package, or use --run_mode paddle."
            ) from None
        is_half = self._options.run_mode == "trt_fp16"
        settings = trt.TensorRTConfig(
            [
                trt.Input(warmup_data=tuple(batch[name] for batch in batches), name=name)
                for name in self.inputs
            ],
            min_subgraph_size=self._hints.min_subgraph_size,
            save_model_dir=str(files / "model"),
            precision_mode=trt.PrecisionMode.FP16 if is_half else trt.PrecisionMode.FP32,
        )
        with temporary_folder() as folder:
            for suffix in (".json", ".pdiparams"):  # the converter needs a UTF-8 path
                shutil.copyfile(self._graph.with_suffix(suffix), folder / f"source{suffix}")
            try:
                trt.convert(str(folder / "source"), settings)
            except Exception as cause:  # its own checks are assertions
                raise ExportError(
                    f"Paddle cannot convert {self._graph} to TensorRT: {error_summary(cause)} "
                    "Use --run_mode paddle, or export with --format onnx."
                ) from None

    def _load_converted(self, files: Path) -> PaddleInference:
        return PaddleInference(files / "model.json", self._options)


def _resized(inputs: Inputs, count: int, height: int, width: int) -> Inputs:
    """A batch of `count` of these images, repeated if need be, and stretched to this size."""
    rows = np.arange(count) % len(inputs["image"])
    *_, old_height, old_width = inputs["image"].shape
    ys, xs = np.arange(height) * old_height // height, np.arange(width) * old_width // width
    stretch = np.array([height / old_height, width / old_width], np.float32)
    return {
        "image": inputs["image"][rows].take(ys, axis=2).take(xs, axis=3),
        "im_shape": inputs["im_shape"][rows] * stretch,
        "scale_factor": inputs["scale_factor"][rows] * stretch,
    }
