"""The inference backends that run an exported graph, and their options."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from numpy.typing import NDArray

from ppdet_lite.config.settings import RUN_MODES, RunMode
from ppdet_lite.errors import UserError
from ppdet_lite.machine import usable_cores
from ppdet_lite.runtime.export_folder import is_onnx


class NoGpuError(UserError):
    """A GPU was asked for, and the backend cannot use one."""


class Backend(Protocol):
    inputs: list[str]
    runs_concurrently: bool = False  # whether several threads may be in `run` at once

    def run(self, inputs: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        """The graph's outputs, in order. Inputs that the graph does not take are ignored."""


@dataclass(frozen=True)
class BackendOptions:
    """Where and how a graph runs. The flags of `ppdet-lite predict` are named like the fields."""

    device: Literal["cpu", "gpu"] = "cpu"
    cpu_threads: int | None = None  # None: all the cores that the process may use
    run_mode: RunMode = "paddle"
    enable_mkldnn: bool = False
    trt_min_shape: int = 1  # image sides, for a model whose input size is not fixed
    trt_opt_shape: int = 640
    trt_max_shape: int = 1344
    gpu_id: int = 0  # a position among the visible GPUs
    is_shared: bool = False  # several threads will keep the graph busy, as a server's do

    def __post_init__(self) -> None:
        if self.device not in ("cpu", "gpu"):
            raise UserError(f"device is {self.device!r}, but must be cpu or gpu.")
        if self.run_mode not in RUN_MODES:
            choices = f"{', '.join(RUN_MODES[:-1])} or {RUN_MODES[-1]}"
            raise UserError(f"run_mode is {self.run_mode!r}, but must be {choices}.")
        if self.run_mode == "openvino" and self.device != "cpu":
            raise UserError("run_mode openvino runs on the CPU only. Use --device cpu.")
        if self.uses_tensorrt and self.device != "gpu":
            raise UserError(f"run_mode {self.run_mode} needs a GPU. Add --device gpu.")
        if self.enable_mkldnn and self.device != "cpu":
            raise UserError("oneDNN runs on the CPU only. Leave --enable_mkldnn out.")
        if self.cpu_threads is not None and self.cpu_threads < 1:
            raise UserError(f"cpu_threads is {self.cpu_threads}, but must be at least 1.")
        if self.gpu_id < 0 or (self.gpu_id and self.device != "gpu"):
            raise UserError(f"gpu_id is {self.gpu_id}, but counts from 0 and needs --device gpu.")
        if not 1 <= self.trt_min_shape <= self.trt_opt_shape <= self.trt_max_shape:
            raise UserError("Set 1 <= trt_min_shape <= trt_opt_shape <= trt_max_shape.")

    @property
    def threads(self) -> int:
        return self.cpu_threads or usable_cores()

    @property
    def uses_tensorrt(self) -> bool:
        return self.run_mode.startswith("trt_")


class TensorRTHints(NamedTuple):
    """What building engines from Paddle's format needs to know, and the graph does not tell."""

    batch_size: int = 1
    min_subgraph_size: int = 3
    has_fixed_size: bool = True


def open_backend(
    graph: Path, options: BackendOptions, hints: TensorRTHints | None = None
) -> Backend:
    """Load a graph file with the backend for its format."""
    from ppdet_lite.runtime.backends.onnx_runtime import OnnxRuntime
    from ppdet_lite.runtime.backends.openvino import OpenVino
    from ppdet_lite.runtime.backends.paddle_inference import PaddleInference
    from ppdet_lite.runtime.backends.paddle_tensorrt import PaddleTensorRT

    if is_onnx(graph):
        if options.enable_mkldnn:
            raise UserError(f"enable_mkldnn is for Paddle's format, not {graph}. Leave it out.")
        return (OpenVino if options.run_mode == "openvino" else OnnxRuntime)(graph, options)
    if options.run_mode == "openvino":
        raise UserError(f"OpenVINO needs ONNX, not {graph}. Export the model with --format onnx.")
    if options.uses_tensorrt:
        return PaddleTensorRT(graph, options, hints or TensorRTHints())
    return PaddleInference(graph, options)
