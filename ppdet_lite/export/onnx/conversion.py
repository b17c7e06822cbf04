"""Convert a saved Paddle graph to ONNX, with paddle2onnx and our own operators."""

from __future__ import annotations

import re
import subprocess
import sys
from collections.abc import Callable
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

import onnx

from ppdet_lite.errors import ExportError
from ppdet_lite.export.onnx import deformable, nms, roi_operators
from ppdet_lite.export.onnx.builder import Builder
from ppdet_lite.export.onnx.hard_swish import join_hard_swish
from ppdet_lite.export.onnx.paddle_json import CUT_PREFIX, Cut, prepare_for_conversion
from ppdet_lite.runtime.backends.onnx_runtime import load_onnxruntime

OPSET = 16
OPERATORS: dict[str, Callable[..., list[Any]]] = {  # those of Paddle's that we convert ourselves
    "generate_proposals": roi_operators.generate_proposals,
    "distribute_fpn_proposals": roi_operators.distribute_fpn_proposals,
    "roi_align": roi_operators.roi_align,
    "multiclass_nms3": nms.multiclass_nms,
    "matrix_nms": nms.matrix_nms,
    "deformable_conv": deformable.deformable_conv,
}

# This runs in a subprocess, since paddle2onnx aborts on what it cannot convert. Its default
# optimizer is turned off because it installs packages without asking.
_CONVERT = (
    "import sys, zlib, paddle2onnx; "
    f"paddle2onnx.export(*sys.argv[1:], opset_version={OPSET}, optimize_tool=None)"
)


def convert_to_onnx(graph: Path) -> None:
    """Replace the Paddle files of `graph` with `model.onnx`."""
    cuts = prepare_for_conversion(graph, OPERATORS)
    target = graph.with_suffix(".onnx")
    paths = map(str, (graph, graph.with_suffix(".pdiparams"), target))
    run = subprocess.run(
        [sys.executable, "-c", _CONVERT, *paths], capture_output=True, text=True, errors="replace"
    )
    if run.returncode or not target.is_file() or not target.stat().st_size:
        raise ExportError(
            f"paddle2onnx cannot convert this model: {_error_summary(run.stdout + run.stderr)} "
            "Use --format paddle."
        )
    model = onnx.load(target)
    for file in graph.parent.glob(f"{graph.stem}.*"):
        file.unlink()
    _fill_cuts(model.graph, cuts)
    for entry in model.graph.input:
        entry.type.tensor_type.shape.dim[0].dim_param = "batch"
    _save_simplified(model, target)


def _fill_cuts(graph: onnx.GraphProto, cuts: list[Cut]) -> None:
    """Add our own nodes for the operations that were cut out."""
    op = Builder(graph)
    for cut in cuts:
        results = OPERATORS[cut.operator](op, *cut.inputs, **cut.attributes)
        for result, name in zip(results, cut.outputs, strict=True):
            if result is not None:
                graph.node.append(onnx.helper.make_node("Identity", [result], [name]))
    added_inputs = {name for cut in cuts for name in cut.outputs}
    for entry in [entry for entry in graph.input if entry.name in added_inputs]:
        graph.input.remove(entry)
    for entry in [entry for entry in graph.output if entry.name.startswith(CUT_PREFIX)]:
        graph.output.remove(entry)
    producers = {name: index for index, node in enumerate(graph.node) for name in node.output}
    dependencies = {
        index: [producers[name] for name in node.input if name and name in producers]
        for index, node in enumerate(graph.node)
    }
    nodes = [graph.node[index] for index in TopologicalSorter(dependencies).static_order()]
    graph.ClearField("node")
    graph.node.extend(nodes)


def _save_simplified(model: onnx.ModelProto, path: Path) -> None:
    """Fold constants, and biases into their convolutions. Only standard operators are used."""
    onnxruntime = load_onnxruntime()
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    settings.optimized_model_filepath = str(path)
    settings.intra_op_num_threads = 1
    try:
        onnxruntime.InferenceSession(model.SerializeToString(), settings, ["CPUExecutionProvider"])
    except Exception as cause:  # ONNX Runtime's exceptions have no narrower base class
        raise ExportError(
            f"ONNX Runtime cannot load what paddle2onnx made of this model: {cause} "
            "Use --format paddle."
        ) from None
    model = onnx.load(path)
    join_hard_swish(model.graph)
    standard = [opset for opset in model.opset_import if opset.domain in ("", "ai.onnx")]
    del model.opset_import[:]
    model.opset_import.extend(standard)
    onnx.save(model, path)


def _error_summary(output: str) -> str:
    lines = [re.sub(r"\x1b\[[\d;]*m", "", line).strip() for line in output.splitlines()]
    lines = [line for line in lines if line]
    errors = [line for line in lines if re.search(r"ERROR|Error:|not support|Oops", line)]
    return " ".join(list(dict.fromkeys(errors))[:4] or lines[-2:])[:800]
