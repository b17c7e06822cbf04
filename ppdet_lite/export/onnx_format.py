"""From Paddle's graph to ONNX."""

from __future__ import annotations

import re
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ppdet_lite.errors import ExportError, import_extra
from ppdet_lite.export.program import narrow_doubles
from ppdet_lite.runtime.backends.onnx_runtime import load_onnxruntime
from ppdet_lite.runtime.nms import NMS

if TYPE_CHECKING:
    from onnx import ModelProto

OPSET = 16

# In a process of its own, since the converter aborts on what it cannot do. Its default optimiser
# would install packages unasked.
_CONVERT = (
    "import sys, zlib, paddle2onnx; "
    f"paddle2onnx.export(*sys.argv[1:], opset_version={OPSET}, optimize_tool=None)"
)


def convert_to_onnx(graph: Path, nms: NMS | None) -> None:
    """Replace the Paddle files of `graph` by `model.onnx`, which ends in `nms` if there is one."""
    onnx = import_extra("onnx", "onnx")
    from ppdet_lite.export.onnx_nms import append_nms
    from ppdet_lite.export.onnx_splice import cut_out, splice_in

    narrow_doubles(graph)
    cuts = cut_out(graph)
    target = graph.with_suffix(".onnx")
    paths = map(str, (graph, graph.with_suffix(".pdiparams"), target))
    run = subprocess.run(
        [sys.executable, "-c", _CONVERT, *paths], capture_output=True, text=True, errors="replace"
    )
    if run.returncode or not target.is_file() or not target.stat().st_size:
        raise ExportError(
            f"paddle2onnx cannot convert this model: {_reason(run.stdout + run.stderr)} "
            "Use --format paddle."
        )
    for file in graph.parent.glob(f"{graph.stem}.*"):
        if file != target:
            file.unlink()
    model = onnx.load(target)
    splice_in(model.graph, cuts)
    for entry in model.graph.input:
        entry.type.tensor_type.shape.dim[0].dim_param = "batch"
    if nms is not None:
        append_nms(model.graph, nms)
    onnx.save(model, target)
    onnx.save(_simplified(target), target)


def _simplified(path: Path) -> ModelProto:
    """With constants folded, biases in their convolutions, and still only standard operators."""
    onnx, onnxruntime = import_extra("onnx", "onnx"), load_onnxruntime()
    simple = path.with_name("simplified.onnx")
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    settings.optimized_model_filepath = str(simple)
    settings.intra_op_num_threads = 1
    try:
        onnxruntime.InferenceSession(str(path), settings, ["CPUExecutionProvider"])
    except Exception as cause:  # its exceptions share no narrower base
        raise ExportError(
            f"ONNX Runtime cannot load what paddle2onnx made of this model: {cause} "
            "Use --format paddle."
        ) from None
    model = onnx.load(simple)
    simple.unlink()
    standard = [opset for opset in model.opset_import if opset.domain in ("", "ai.onnx")]
    del model.opset_import[:]
    model.opset_import.extend(standard)
    return model


def _reason(output: str) -> str:
    lines = [re.sub(r"\x1b\[[\d;]*m", "", line).strip() for line in output.splitlines()]
    lines = [line for line in lines if line]
    complaints = [line for line in lines if re.search(r"ERROR|Error:|not support|Oops", line)]
    return " ".join(list(dict.fromkeys(complaints))[:4] or lines[-2:])[:800]
