"""The engines that run an exported graph. Each is imported only when a folder needs it."""

from __future__ import annotations

from pathlib import Path

from ppdet_lite.runtime.backends.base import Backend, BackendOptions, NoGpuError
from ppdet_lite.runtime.manifest import Manifest, graph_path

__all__ = ["Backend", "BackendOptions", "NoGpuError", "open_backend"]


def open_backend(
    folder: Path, manifest: Manifest, options: BackendOptions, batch_size: int
) -> Backend:
    graph = graph_path(folder)
    if graph.suffix == ".onnx":
        from ppdet_lite.runtime.backends.onnx_runtime import OnnxRuntime

        return OnnxRuntime(graph, options)
    from ppdet_lite.runtime.backends.paddle_inference import PaddleInference

    return PaddleInference(graph, options, manifest, batch_size)
