"""Write ONNX nodes as function calls: `op("Add", x, 1.0)`."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import GraphProto, helper, numpy_helper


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


def arange(op: Builder, tensor: str) -> str:
    """0, 1, 2, ... along the first axis."""
    return op("Range", 0, op("Squeeze", op("Shape", tensor, end=1), [0]), 1)
