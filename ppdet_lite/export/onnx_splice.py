"""Converting a graph with operators that paddle2onnx lacks, or has for one image only.

They are cut out of `model.json`: what they took becomes an output of the graph, and what they gave
an input. After the conversion our own nodes join those ends again.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import count
from pathlib import Path
from typing import Any

from onnx import GraphProto, helper

from ppdet_lite.export.onnx_nms import Builder
from ppdet_lite.export.onnx_regions import OPERATORS
from ppdet_lite.export.program import Operation, attributes_of

_PREFIX = "cut."
_DTYPES = {"0.t_f32": "float32", "0.t_i32": "int32", "0.t_i64": "int64"}


@dataclass(frozen=True)
class Cut:
    operator: str
    attributes: dict[str, Any]
    inputs: list[str]
    outputs: list[str]


def cut_out(graph: Path) -> list[Cut]:
    """Paddle cannot run the graph afterwards."""
    if graph.suffix != ".json":
        return []
    model = json.loads(graph.read_bytes())
    block = model["program"]["regions"][0]["blocks"][0]
    operations = block["ops"]
    values = {value["%"]: value for operation in operations for value in _results(operation)}
    unpacked = {op["I"][0]["%"]: op for op in operations if op["#"] == "0.split"}
    ends = _named_ends(operations)
    names = {number: f"{_PREFIX}{number}" for number in values} | ends
    cuts, gone = [], set()
    taken: dict[str, Any] = {}
    given: dict[str, Any] = {}
    for operation in operations:
        operator = operation["#"].removeprefix("1.")
        if operator not in OPERATORS or any(value["%"] not in values for value in operation["I"]):
            continue  # without its counts, an operator is not one on regions
        gone.add(id(operation))
        results = []
        for result in _results(operation):
            unpacking = unpacked.get(result["%"])
            results += _results(unpacking) if unpacking else [result]
            gone.add(id(unpacking))
        inputs = {names[value["%"]]: values[value["%"]] for value in operation["I"]}
        outputs = {names[value["%"]]: value for value in results}
        attributes = {name: value["D"] for name, value in attributes_of(operation).items()}
        cuts.append(Cut(operator, attributes, list(inputs), list(outputs)))
        taken |= inputs
        given |= outputs
    if cuts:
        kept = [operation for operation in operations if id(operation) not in gone]
        columns = count(sum(operation["#"] == "1.fetch" for operation in kept))
        numbers = count(max(values) + 1)
        block["ops"] = [
            *(_data(name, value) for name, value in given.items()),
            *kept,
            *(
                _fetch(name, value, next(columns), next(numbers))
                for name, value in taken.items()
                if name not in given and value["%"] not in ends
            ),
        ]
        graph.write_text(json.dumps(model), encoding="utf-8")
    return cuts


def splice_in(graph: GraphProto, cuts: list[Cut]) -> None:
    """Put our nodes in the gaps that `cut_out` left."""
    if not cuts:
        return
    op = Builder(graph)
    for cut in cuts:
        results = OPERATORS[cut.operator](op, *cut.inputs, **cut.attributes)
        for result, name in zip(results, cut.outputs, strict=True):
            if result is not None:
                graph.node.append(helper.make_node("Identity", [result], [name]))
    for ends in (graph.input, graph.output):
        for end in [end for end in ends if end.name.startswith(_PREFIX)]:
            ends.remove(end)
    makers = {name: index for index, node in enumerate(graph.node) for name in node.output}
    needs = {
        index: [makers[name] for name in node.input if name and name in makers]
        for index, node in enumerate(graph.node)
    }
    nodes = [graph.node[index] for index in TopologicalSorter(needs).static_order()]
    graph.ClearField("node")
    graph.node.extend(nodes)


def _results(operation: Operation) -> list[dict[str, Any]]:
    """A parameter has its one result without a list around it."""
    results = operation["O"]
    return results if isinstance(results, list) else [results]


def _named_ends(operations: list[Operation]) -> dict[int, str]:
    """The values that are inputs or outputs already. The converter gives a value one name only."""
    sides = {"1.data": "O", "1.fetch": "I"}
    return {
        operation[sides[operation["#"]]][0]["%"]: attributes_of(operation)["name"]["D"]
        for operation in operations
        if operation["#"] in sides
    }


def _operation(kind: str, inputs: list[Any], output: Any, **attributes: Any) -> Operation:
    listed = [{"N": name, "AT": {"#": t, "D": d}} for name, (t, d) in attributes.items()]
    return {"#": kind, "A": listed, "I": inputs, "O": [output], "OA": []}


def _data(name: str, value: dict[str, Any]) -> Operation:
    dtype, shape, *_ = value["TT"]["D"]
    return _operation(
        "1.data",
        [],
        value,
        name=("0.a_str", name),
        shape=("1.a_intarray", shape),
        dtype=("1.a_dtype", _DTYPES[dtype["#"]]),
        place=("1.a_place", [0, 0, ""]),
    )


def _fetch(name: str, value: dict[str, Any], column: int, number: int) -> Operation:
    inputs, output = [{"%": value["%"]}], value | {"%": number}
    return _operation("1.fetch", inputs, output, name=("0.a_str", name), col=("0.a_i32", column))
