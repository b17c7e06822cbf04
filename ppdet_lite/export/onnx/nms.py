"""Paddle's multi-class NMS built from standard ONNX operators, for any batch size."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, helper, numpy_helper

from ppdet_lite.runtime.nms import NMS

_NO_LIMIT = 1 << 30
NO_SCORE = -1.0


class Builder:
    """Appends nodes to a graph. An input is a tensor's name, or a value that becomes a constant."""

    def __init__(self, graph: GraphProto) -> None:
        self._graph = graph

    def __call__(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        name = f"nms.{len(self._graph.node)}.{operator}"
        names = [self._tensor(value, f"{name}.in{i}") for i, value in enumerate(inputs)]
        results = [f"{name}.out{i}" for i in range(outputs)]
        self._graph.node.append(helper.make_node(operator, names, results, name, **attributes))
        return results[0] if outputs == 1 else results

    def _tensor(self, value: Any, name: str) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name


def append_nms(graph: GraphProto, nms: NMS) -> None:
    """Replace a graph's outputs, boxes and scores, with rows and counts under the same names."""
    names = [output.name for output in graph.output]
    boxes, scores = (f"candidates.{name}" for name in ("boxes", "scores"))
    renamed = dict(zip(names, (boxes, scores), strict=True))
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        node.output[:] = [renamed.get(name, name) for name in node.output]
    rows, _, counts = dense_nms(Builder(graph), boxes, scores, nms)
    graph.node.extend(
        helper.make_node("Identity", [value], [name])
        for value, name in zip((rows, counts), names, strict=True)
    )
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info(names[0], TensorProto.FLOAT, ["rows", 6]))
    graph.output.append(helper.make_tensor_value_info(names[1], TensorProto.INT32, ["batch"]))


def dense_nms(op: Builder, boxes: str, scores: str, nms: NMS) -> list[str]:
    """NMS on boxes [B, M, 4] and scores [B, classes, M]. Returns rows, kept indices and counts."""
    top_scores = scores
    if nms.nms_top_k >= 0:
        limit = op("Min", op("Shape", scores, start=2), [nms.nms_top_k])
        best, indices = op("TopK", scores, limit, outputs=2, axis=2, sorted=0)
        blank = op("Expand", [NO_SCORE], op("Shape", scores))
        top_scores = op("ScatterElements", blank, indices, best, axis=2)
    selected = non_max_suppression(op, boxes, top_scores, nms)
    kept, counts = keep_top_k(op, selected, scores, nms.keep_top_k)
    kept_boxes = op("GatherND", boxes, op("Gather", kept, [0, 2], axis=1))
    return [detection_rows(op, kept, scores, kept_boxes), kept, counts]


def non_max_suppression(op: Builder, boxes: str, scores: str, nms: NMS) -> str:
    """ONNX's own operator. [N, 3]: the batch item, class and box index of each kept box."""
    if not nms.normalized:
        boxes = op("Add", boxes, [0.0, 0.0, 1.0, 1.0])
    max_kept = _NO_LIMIT if nms.keep_top_k < 0 else nms.keep_top_k
    thresholds = [float(nms.nms_threshold)], [float(nms.score_threshold)]
    return op("NonMaxSuppression", boxes, scores, [max_kept], *thresholds)


def keep_top_k(op: Builder, selected: str, scores: str, limit: int) -> tuple[str, str]:
    """The `limit` best rows of `selected` for each image, in image order, and their counts."""
    batch = op("Squeeze", op("Shape", scores, end=1))
    images = op("Unsqueeze", op("Range", 0, batch, 1), [1])
    in_image = op("Equal", images, op("Gather", selected, 0, axis=1))
    table = op("Where", in_image, op("GatherND", scores, selected), NO_SCORE)
    table = op("Pad", table, [0, 0, 0, 1], NO_SCORE)  # at least one column, even with no detections
    width = op("Min", op("Shape", table, start=1), [_NO_LIMIT if limit < 0 else limit])
    best, indices = op("TopK", table, width, outputs=2, axis=1)
    is_valid = op("Greater", best, NO_SCORE)
    kept = op("Gather", selected, op("Compress", indices, op("Reshape", is_valid, [-1])), axis=0)
    counts = op("ReduceSum", op("Cast", is_valid, to=TensorProto.INT32), [1], keepdims=0)
    return kept, counts


def detection_rows(op: Builder, kept: str, scores: str, kept_boxes: str) -> str:
    """[N, 6]: the label, score and box of each kept row."""
    labels = op("Cast", op("Gather", kept, [1], axis=1), to=TensorProto.FLOAT)
    kept_scores = op("Unsqueeze", op("GatherND", scores, kept), [1])
    return op("Concat", labels, kept_scores, kept_boxes, axis=1)
