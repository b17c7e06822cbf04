"""Mending `model.json` for paddle2onnx, which lags behind Paddle 3.3."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Operation = dict[str, Any]

_WITH_DOUBLES = ("_interp", "_norm", ".leaky_relu", ".softplus", ".pad3d", ".pad")


def narrow_doubles(graph: Path) -> None:
    """Make floats of the attributes that are now doubles. Paddle cannot load the result."""
    if graph.suffix != ".json":
        return
    model = json.loads(graph.read_bytes())
    for operation in _operations(model["program"]):
        _narrow(operation)
    graph.write_text(json.dumps(model, separators=(",", ":")), encoding="utf-8")


def _narrow(operation: Operation) -> None:
    if operation["#"].endswith(_WITH_DOUBLES):
        for attribute in attributes_of(operation).values():
            for value in attribute["D"] if attribute["#"].endswith("a_array") else [attribute]:
                value["#"] = value["#"].replace("a_f64", "a_f32")


def attributes_of(operation: Operation) -> dict[str, Any]:
    return {attribute["N"]: attribute["AT"] for attribute in operation["A"]}


def _operations(owner: dict[str, Any]) -> Iterator[Operation]:
    """Also those inside loops and branches."""
    for region in owner.get("regions", ()):
        for block in region["blocks"]:
            for operation in block["ops"]:
                yield operation
                yield from _operations(operation)
