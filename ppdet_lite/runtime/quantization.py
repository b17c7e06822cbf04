"""An ONNX export's convolutions in 8-bit integers, with ranges taken from the user's images."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from ppdet_lite.errors import DataError, ExportError, import_extra
from ppdet_lite.runtime.backends.onnx_runtime import load_onnxruntime
from ppdet_lite.runtime.checksums import sha256_of
from ppdet_lite.runtime.exported import graph_inputs
from ppdet_lite.runtime.manifest import Manifest, graph_path, require_training_images
from ppdet_lite.runtime.scratch import scratch_folder
from ppdet_lite.runtime.staging import staged
from ppdet_lite.structures import Sample

if TYPE_CHECKING:
    from onnx import GraphProto, NodeProto

logger = logging.getLogger(__name__)

_ON_FEATURE_MAPS = {
    *("Conv", "Add", "Mul", "Concat", "Resize", "MaxPool", "AveragePool", "GlobalAveragePool"),
    *("Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish"),
}


def quantize_export(
    source: Path, target: Path, images: Sequence[Path], overwrite: bool = False
) -> None:
    """Write the folder `target`, which runs wherever the ONNX export `source` does."""
    manifest, graph = Manifest.read(source), graph_path(source)
    if graph.suffix != ".onnx":
        raise ExportError(f"{source} is in Paddle's format. Export it with --format onnx first.")
    if target.resolve() == source.resolve():
        raise ExportError(f"The INT8 model would replace {source}. Choose another --output_dir.")
    require_training_images(source)
    load_onnxruntime()
    onnx, tools = import_extra("onnx", "onnx"), import_extra("onnxruntime.quantization", "onnx")
    model = onnx.load(graph)
    if any(node.op_type == "DequantizeLinear" for node in model.graph.node):
        raise ExportError(f"{graph} is quantised already. Give the folder that export wrote.")
    feeds = _feeds(manifest, [entry.name for entry in model.graph.input], images)
    chosen = _feature_extractor(model.graph)
    tools.quant_utils.add_pre_process_metadata(model)  # the export has simplified it
    run_id = manifest.history.run_id or sha256_of([graph])[graph.name][:32]
    with (
        staged(target, run_id, is_onnx=True, overwrite=overwrite) as stage,
        scratch_folder() as scratch,
    ):
        onnx.save(model, scratch / graph.name)
        tools.quantize_static(
            scratch / graph.name,
            stage / "model.onnx",
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            op_types_to_quantize=sorted({node.op_type for node in chosen}),
            nodes_to_quantize=[node.name for node in chosen],
            activation_type=tools.QuantType.QUInt8,
            weight_type=tools.QuantType.QInt8,
            per_channel=True,
            reduce_range=True,  # full-range weights overflow on x86 processors without VNNI
            extra_options={"CalibMovingAverage": True},
        )
        replace(manifest, history=replace(manifest.history, run_id=run_id)).write(stage)


def _feeds(
    manifest: Manifest, inputs: list[str], images: Sequence[Path]
) -> Iterator[dict[str, NDArray[Any]]]:
    samples = [Sample(0, path) for path in images]
    pipeline, used = manifest.pipeline().for_images(samples), 0
    for sample in samples:
        try:
            arrays = graph_inputs(pipeline([sample]))
        except DataError as error:
            logger.warning("%s", error)
        else:
            used += 1
            yield {name: arrays[name] for name in inputs}
    if not used:
        raise DataError("No image could be read to calibrate on. Give others with --image_dir.")
    logger.info("Calibrated on %d images.", used)


def _feature_extractor(graph: GraphProto) -> list[NodeProto]:
    """What lies between the image and the last convolutions.

    Those, and all that turns their outputs into boxes and scores, need more than 256 values.
    """
    maps, on_maps = {"image"}, []
    for node in graph.node:
        if node.op_type in _ON_FEATURE_MAPS and maps.intersection(node.input):
            maps.update(node.output)
            on_maps.append(node)
    convolved: set[str] = set()
    chosen = []
    for node in reversed(on_maps):
        if is_needed := bool(convolved.intersection(node.output)):
            chosen.append(node)
        if is_needed or node.op_type == "Conv":
            convolved.update(node.input)
    return chosen
