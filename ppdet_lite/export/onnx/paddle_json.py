"""Edit Paddle's `model.json` so that paddle2onnx can convert it.

Operators that paddle2onnx lacks, or supports for one image only, are cut out: their inputs become
outputs of the graph, and their outputs become inputs. After the conversion, our own ONNX nodes
fill these gaps.
"""

from __future__ import annotations

import json
from collections.abc import Container, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

Operation = dict[str, Any]
"""Its keys are "#" (the type), "I" (inputs), "O" (outputs) and "A" (attributes)."""

CUT_PREFIX = "cut."  # of the graph inputs and outputs that are added
_WITH_DOUBLES = ("_interp", "_norm", ".leaky_relu", ".softplus", ".pad3d", ".pad")
_DTYPES = {"0.t_f32": "float32", "0.t_i32": "int32", "0.t_i64": "int64"}


@dataclass(frozen=True)
class Cut:
    """An operation that was cut out, with the names of its inputs and outputs."""

    operator: str
    attributes: dict[str, Any]
    inputs: list[str]
    outputs: list[str]


def prepare_for_conversion(graph: Path, operators: Container[str]) -> list[Cut]:
    """Rewrite the file without `operators`. Paddle cannot load it afterwards."""
    model = json.loads(graph.read_bytes())
    for operation in _all_operations(model["program"]):
        if operation["#"].endswith(_WITH_DOUBLES):
            _doubles_to_floats(operation)
    cuts = _cut_out(model["program"]["regions"][0]["blocks"][0], operators)
    graph.write_text(json.dumps(model, separators=(",", ":")), encoding="utf-8")
    return cuts


def _doubles_to_floats(operation: Operation) -> None:
    """Paddle 3.3 stores these attributes as doubles, but paddle2onnx reads only floats."""
    for attribute in _attributes(operation).values():
        for value in attribute["D"] if attribute["#"].endswith("a_array") else [attribute]:
            value["#"] = value["#"].replace("a_f64", "a_f32")


def _cut_out(block: dict[str, Any], operators: Container[str]) -> list[Cut]:
    operations = block["ops"]
    values = {value["%"]: value for operation in operations for value in _results(operation)}
    unpacked = {op["I"][0]["%"]: op for op in operations if op["#"] == "0.split"}
    io_names = _io_names(operations) | _parameter_names(operations)
    names = {number: f"{CUT_PREFIX}{number}" for number in values} | io_names
    cuts, removed = [], set()
    all_inputs: dict[str, Any] = {}
    all_outputs: dict[str, Any] = {}
    for operation in operations:
        operator = operation["#"].removeprefix("1.")
        if operator not in operators:
            continue
        given = [value["%"] for value in operation["I"] if value["%"] in values]
        if len(given) < len(operation["I"]) and operator != "multiclass_nms3":
            continue  # our other operators need the optional RoI counts
        if operator == "multiclass_nms3" and len(values[given[1]]["TT"]["D"][1]) == 3:
            given = given[:2]  # with scores [B, classes, M], the counts are not read
        removed.add(id(operation))
        results = []
        for result in _results(operation):
            unpacking = unpacked.get(result["%"])
            results += _results(unpacking) if unpacking else [result]
            removed.add(id(unpacking))
        inputs = {names[number]: values[number] for number in given}
        outputs = {names[value["%"]]: value for value in results}
        attributes = {name: value["D"] for name, value in _attributes(operation).items()}
        cuts.append(Cut(operator, attributes, list(inputs), list(outputs)))
        all_inputs |= inputs
        all_outputs |= outputs
    kept = [operation for operation in operations if id(operation) not in removed]
    columns = count(sum(operation["#"] == "1.fetch" for operation in kept))
    numbers = count(max(values) + 1)
    fetches = [
        _fetch(name, value, next(columns), next(numbers))
        for name, value in all_inputs.items()
        if name not in all_outputs and value["%"] not in io_names
    ]
    block["ops"] = [*(_data(name, value) for name, value in all_outputs.items()), *kept, *fetches]
    return cuts


def _all_operations(owner: dict[str, Any]) -> Iterator[Operation]:
    """Includes the operations inside loops and branches."""
    for region in owner.get("regions", ()):
        for block in region["blocks"]:
            for operation in block["ops"]:
                yield operation
                yield from _all_operations(operation)


def _attributes(operation: Operation) -> dict[str, Any]:
    return {attribute["N"]: attribute["AT"] for attribute in operation["A"]}


def _results(operation: Operation) -> list[dict[str, Any]]:
    """The single result of a parameter is not stored in a list."""
    results = operation["O"]
    return results if isinstance(results, list) else [results]


def _io_names(operations: list[Operation]) -> dict[int, str]:
    """The names of the graph's inputs and outputs, by value. A value can have only one name."""
    sides = {"1.data": "O", "1.fetch": "I"}
    return {
        operation[sides[operation["#"]]][0]["%"]: _attributes(operation)["name"]["D"]
        for operation in operations
        if operation["#"] in sides
    }


def _parameter_names(operations: list[Operation]) -> dict[int, str]:
    """By value. paddle2onnx keeps these names, which are each parameter's fourth attribute."""
    return {one["O"]["%"]: one["A"][3] for one in operations if one["#"] == "p"}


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
