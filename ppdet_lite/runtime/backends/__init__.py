"""The engines that run an exported graph. Each is imported only when a folder needs it."""

from __future__ import annotations

from pathlib import Path

from ppdet_lite.errors import ExportError
from ppdet_lite.runtime.backends.base import Backend, BackendOptions
from ppdet_lite.runtime.manifest import Manifest

__all__ = ["Backend", "BackendOptions", "graph_path", "open_backend"]

_GRAPH_NAMES = [
    f"{stem}{suffix}"
    for stem in ("model", "inference")
    for suffix in (".json", ".pdmodel", ".onnx")
]


def graph_path(folder: Path) -> Path:
    for name in _GRAPH_NAMES:
        if (folder / name).is_file():
            return folder / name
    raise ExportError(
        f"{folder} has no model.json, model.pdmodel or model.onnx. Copy the whole folder, "
        "or export the model again."
    )


def open_backend(
    folder: Path, manifest: Manifest, options: BackendOptions, batch_size: int
) -> Backend:
    graph = graph_path(folder)
    if graph.suffix == ".onnx":
        from ppdet_lite.runtime.backends.onnx_runtime import OnnxRuntime

        return OnnxRuntime(graph, options)
    from ppdet_lite.runtime.backends.paddle_inference import PaddleInference

    return PaddleInference(graph, options, manifest, batch_size)
