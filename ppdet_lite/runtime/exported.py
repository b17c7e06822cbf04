"""Run an exported folder: its graph, and the post-processing that the graph leaves out."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.columns.patches import BOX_MASK_LEVELS
from ppdet_lite.errors import ExportError
from ppdet_lite.runtime.backends import BackendOptions, TensorRTHints, open_backend
from ppdet_lite.runtime.backends.openvino import OpenVino
from ppdet_lite.runtime.decoding import Arrays, decode_levels
from ppdet_lite.runtime.export_folder import graph_path, is_onnx
from ppdet_lite.runtime.manifest import Manifest
from ppdet_lite.runtime.nms import NMS, Suppression
from ppdet_lite.structures import Detections
from ppdet_lite.tasks import RotatedDetection
from ppdet_lite.transforms import HostBatch


def graph_inputs(batch: HostBatch, box_masks: bool = False) -> dict[str, NDArray[np.float32]]:
    """Every input that an exported graph may take, by name. See `export.masks` for `box_masks`."""
    return {"image": np.ascontiguousarray(batch.image()), **_size_inputs(batch, box_masks)}


def _size_inputs(batch: HostBatch, box_masks: bool) -> dict[str, NDArray[np.float32]]:
    return {
        "im_shape": np.asarray(batch.im_shape, np.float32),
        "scale_factor": np.asarray(batch.scale_factor * (-1 if box_masks else 1), np.float32),
    }


class ExportedNetwork:
    """The `Network` of an exported model."""

    def __init__(self, folder: Path, options: BackendOptions, batch_size: int = 1) -> None:
        self.folder = folder
        self.manifest = manifest = Manifest.read(folder)
        is_final = manifest.outputs in ("detections", "queries", "scores")
        self._nms = None if is_final else manifest.nms()
        self.task = manifest.task
        self._stricter_nms = manifest.stricter_nms()
        has_fixed_size = not manifest.use_dynamic_shape
        hints = TensorRTHints(batch_size, manifest.min_subgraph_size, has_fixed_size)
        graph = graph_path(folder)
        manifest.warn_of_other_manifest(graph)
        self.backend = open_backend(graph, options, hints)
        # In others' exports, paddle2onnx's NMS and some mask heads are right for one image only.
        self._takes_batches = bool(manifest.format_version) or not (
            is_onnx(graph) or manifest.task.columns
        )
        if unknown := set(self.backend.inputs) - {"image", "im_shape", "scale_factor"}:
            raise ExportError(
                f"The model in {folder} takes '{min(unknown)}', so it is not a plain detector. "
                "Run it with the tool that exported it."
            )

    def __call__(self, batch: HostBatch) -> list[Detections]:
        rows = enumerate(batch.padded_sizes)
        parts = [batch] if self._takes_batches else [batch.select([n], size) for n, size in rows]
        return [found for part in parts for found in self.decode(self.run_graph(part), part)]

    def set_iou(self, iou: float) -> None:
        """Change the IoU threshold of NMS, which is possible only outside the graph."""
        nms = self._nms or self.manifest.nms()
        if not isinstance(nms, NMS):
            raise ExportError(
                f"--iou has no effect on the {nms.name} of {self.folder}. Leave it out."
            )
        if self._nms:
            self._nms = replace(nms, nms_threshold=iou)
        elif isinstance(self.task, RotatedDetection):
            self.task = replace(self.task, nms_threshold=iou)
        elif not (self.manifest.NMS and nms.nms_threshold == iou):
            raise ExportError(
                f"--iou cannot be set for {self.folder}: its graph gives finished boxes. Use the "
                "weights, or export again with -o MultiClassNMS.nms_threshold=VALUE, or with "
                "-o exclude_nms=true to choose at each call. A DETR has no NMS."
            )

    def run_graph(self, batch: HostBatch) -> Arrays:
        backend, box_masks = self.backend, bool(self.manifest.box_masks)
        if isinstance(backend, OpenVino) and _has_plain_pixels(batch):
            inputs = {"image": batch.pixels, **_size_inputs(batch, box_masks)}
            outputs = backend.run(inputs, batch.normalization)
        else:
            outputs = backend.run(graph_inputs(batch, box_masks))
        if self.manifest.is_layout_model and self.manifest.outputs == "detections":
            outputs = [outputs[0][..., :6], *outputs[1:2]]
        self._check_outputs(outputs, batch)
        if self.manifest.box_masks:
            outputs = [*outputs[:2], outputs[2][:, None].astype(np.float32) / BOX_MASK_LEVELS]
        return outputs

    def decode(self, outputs: Arrays, batch: HostBatch) -> list[Detections]:
        """Turn the graph's outputs into each image's detections."""
        if self._nms:
            outputs = list(self._nms(*self.candidates(outputs, batch)))
        elif self.manifest.outputs == "queries" and (decoder := self.manifest.DETRPostProcess):
            outputs = decoder(outputs[0], outputs[1], batch)
        sizes = batch.im_shape / batch.scale_factor
        found = self.task.decode(outputs, batch.image_ids, sizes)
        label = max(one.labels.max(initial=-1) for one in found)
        if label >= (count := len(self.manifest.label_list)):
            raise self._mismatch(f"detects class {label}, but label_list has {count} names")
        return [_limit(one, self._stricter_nms) for one in found] if self._stricter_nms else found

    def candidates(self, outputs: Arrays, batch: HostBatch) -> Arrays:
        """For a graph that ends before NMS: its boxes, in original pixels, and their scores."""
        manifest = self.manifest
        if manifest.outputs == "candidates":
            return outputs
        if manifest.outputs == "raw":
            outputs = [outputs[0][..., :4], outputs[0][..., 4:].transpose(0, 2, 1)]
        elif manifest.outputs == "levels":
            strides, offset = manifest.fpn_stride or (), manifest.cell_offset or 0.0
            outputs = decode_levels(outputs, batch.image_shape[2:], strides, offset)
        return [outputs[0] / np.tile(batch.scale_factor[:, None, ::-1], 2), outputs[1]]

    def _check_outputs(self, outputs: Arrays, batch: HostBatch) -> None:
        """A manifest may have been edited or, if it has no hashes, belong to another graph."""
        shapes, kind = [array.shape for array in outputs], self.manifest.outputs
        if kind == "detections" and (list(map(len, shapes[1:2])) != [1] or shapes[0][-1] > 6):
            raise ExportError(
                f"The model in {self.folder} does not give finished boxes. Export it again with "
                "ppdet_lite, or with export.post_process and export.nms set to true."
            )
        if kind != "detections" and not self._fits(shapes, batch):
            raise self._mismatch(f"does not give the outputs '{kind}'")
        columns, column_outputs = list(self.manifest.task.columns), outputs[2:]
        if len(column_outputs) < len(columns):
            raise self._mismatch(f"gives no {columns[len(column_outputs)]}")

    def _fits(self, shapes: list[tuple[int, ...]], batch: HostBatch) -> bool:
        """Whether a graph that ends before the detections gives the shapes of its kind."""
        match self.manifest.outputs, shapes:
            case "scores", [(_, _)]:
                return True
            case "raw", [(_, _, width)]:
                return width > 4
            case "candidates" | "input_candidates", [(_, boxes, 4), (_, _, scored)]:
                return boxes == scored
            case "queries", [(_, boxes, 4), (_, scored, _)]:
                return boxes == scored
            case "levels", _:
                sides = np.array(batch.image_shape[2:])
                points = [np.ceil(sides / one).prod() for one in self.manifest.fpn_stride or ()]
                return [shape[1:-1] for shape in shapes] == [(count,) for count in points] * 2
        return False

    def _mismatch(self, fault: str) -> ExportError:
        return ExportError(
            f"{self.manifest.path} does not describe the graph, which {fault}. "
            "Copy the whole folder again, or export the model again."
        )


def _has_plain_pixels(batch: HostBatch) -> bool:
    """Whether the pixels are 8-bit and have no padding, which must be 0 once normalised."""
    return batch.pixels.dtype == np.uint8 and bool((batch.extents == batch.image_shape[2:]).all())


def _limit(found: Detections, nms: Suppression) -> Detections:
    """Apply the score threshold and `keep_top_k` to detections that are sorted by score."""
    rows = np.flatnonzero(found.scores > nms.score_threshold)
    return found.select(rows if nms.keep_top_k < 0 else rows[: nms.keep_top_k])
