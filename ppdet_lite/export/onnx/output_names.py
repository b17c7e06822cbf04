"""Give the outputs of an ONNX graph plain names, in place of Paddle's `fetch_name_0` and so on."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path

import onnx

from ppdet_lite.runtime.manifest import Manifest


def name_outputs(path: Path, manifest: Manifest) -> None:
    model = onnx.load(path)
    graphs = list(_with_subgraphs(model.graph))
    nodes = [node for graph in graphs for node in graph.node]
    entries = [
        entry
        for graph in graphs
        for entry in (*graph.input, *graph.output, *graph.initializer, *graph.value_info)
    ]
    taken = {entry.name for entry in entries} | {name for node in nodes for name in node.output}
    renamed = {}
    for output, name in zip(model.graph.output, _names(manifest), strict=False):
        while name in taken:  # a column may be called `image` or `counts`
            name += "_"
        taken.add(name)
        renamed[output.name] = name
    for entry in entries:
        entry.name = renamed.get(entry.name, entry.name)
    for node in nodes:
        for names in (node.input, node.output):
            names[:] = [renamed.get(name, name) for name in names]
    onnx.save(model, path)


def _names(manifest: Manifest) -> list[str]:
    levels = itertools.product(("scores", "distances"), manifest.fpn_stride or ())
    return {
        "detections": ["detections", "counts", *manifest.task.columns],
        "candidates": ["boxes", "scores"],
        "input_candidates": ["boxes", "scores"],
        "raw": ["boxes_and_scores"],
        "scores": ["scores"],
        "queries": ["boxes", "logits"],
        "levels": [f"{name}_{stride}" for name, stride in levels],
    }[manifest.outputs]


def _with_subgraphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _with_subgraphs(attribute.g)
