"""From Paddle's graph to ONNX."""

from __future__ import annotations

import re
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ppdet_lite.errors import ExportError, import_extra
from ppdet_lite.export.program import narrow_doubles
from ppdet_lite.runtime.nms import NMS

if TYPE_CHECKING:
    from onnx import GraphProto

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
    narrow_doubles(graph)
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
    _lift_constants(model.graph)
    for entry in model.graph.input:
        entry.type.tensor_type.shape.dim[0].dim_param = "batch"
    if nms is not None:
        from ppdet_lite.export.onnx_nms import append_nms

        append_nms(model.graph, nms)
    onnx.save(model, target)


def _lift_constants(graph: GraphProto) -> None:
    """Store weights as initialisers, where quantisers and viewers look for them."""
    used = {name for node in graph.node for name in node.input}
    for index, node in reversed(list(enumerate(graph.node))):
        if (
            node.op_type == "Constant"
            and node.attribute[0].name == "value"
            and node.output[0] in used
        ):
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
            del graph.node[index]


def _reason(output: str) -> str:
    lines = [re.sub(r"\x1b\[[\d;]*m", "", line).strip() for line in output.splitlines()]
    lines = [line for line in lines if line]
    complaints = [line for line in lines if re.search(r"ERROR|Error:|not support|Oops", line)]
    return " ".join(list(dict.fromkeys(complaints))[:4] or lines[-2:])[:800]
