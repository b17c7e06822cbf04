"""Mending `model.json` for its readers that lag behind Paddle 3.3, which writes doubles."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Operation = dict[str, Any]

_WITH_DOUBLES = ("_interp", "_norm", ".leaky_relu", ".softplus", ".pad3d", ".pad")


def state_resize_sizes(graph: Path) -> None:
    """Give each resize its size, where that is known: oneDNN cannot read a scale factor."""
    _edit(graph, _state_size)


def narrow_doubles(graph: Path) -> None:
    """For paddle2onnx, which reads these attributes as floats. Paddle cannot load the result."""
    _edit(graph, _narrow)


def _state_size(operation: Operation) -> None:
    if not operation["#"].endswith(("nearest_interp", "bilinear_interp")):
        return
    attributes = attributes_of(operation)
    sides = operation["O"][0]["TT"]["D"][1][2:]
    factors = [factor["D"] for factor in attributes["scale"]["D"]]
    is_whole = bool(factors) and all(factor % 1 == 0 for factor in factors)
    if is_whole and min(sides) > 0 and attributes["data_format"]["D"] == "NCHW":
        attributes["out_h"]["D"], attributes["out_w"]["D"] = sides
        attributes["scale"]["D"] = []


def _narrow(operation: Operation) -> None:
    if operation["#"].endswith(_WITH_DOUBLES):
        for attribute in attributes_of(operation).values():
            for value in attribute["D"] if attribute["#"].endswith("a_array") else [attribute]:
                value["#"] = value["#"].replace("a_f64", "a_f32")


def attributes_of(operation: Operation) -> dict[str, Any]:
    return {attribute["N"]: attribute["AT"] for attribute in operation["A"]}


def _edit(graph: Path, edit: Callable[[Operation], None]) -> None:
    if graph.suffix != ".json":
        return
    model = json.loads(graph.read_bytes())
    for operation in _operations(model["program"]):
        edit(operation)
    graph.write_text(json.dumps(model, separators=(",", ":")), encoding="utf-8")


def _operations(owner: dict[str, Any]) -> Iterator[Operation]:
    """Also those inside loops and branches."""
    for region in owner.get("regions", ()):
        for block in region["blocks"]:
            for operation in block["ops"]:
                yield operation
                yield from _operations(operation)
