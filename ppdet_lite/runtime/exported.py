"""An exported folder as a `Network`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.errors import ExportError
from ppdet_lite.runtime.backends import BackendOptions, open_backend
from ppdet_lite.runtime.manifest import Manifest, manifest_path
from ppdet_lite.runtime.nms import NMS
from ppdet_lite.structures import Detections

if TYPE_CHECKING:
    from ppdet_lite.transforms import HostBatch

Arrays = list[NDArray[Any]]


def graph_inputs(batch: HostBatch) -> dict[str, NDArray[np.float32]]:
    """All that an exported graph may take, by name."""
    return {
        "image": np.ascontiguousarray(batch.image()),
        "im_shape": np.asarray(batch.im_shape, np.float32),
        "scale_factor": np.asarray(batch.scale_factor, np.float32),
    }


class ExportedNetwork:
    """Runs the graph, and then whatever was left out of it."""

    def __init__(self, folder: Path, options: BackendOptions, batch_size: int = 1) -> None:
        self.folder = folder
        self.manifest = Manifest.read(folder)
        self._nms = None if self.manifest.outputs == "detections" else self.manifest.nms()
        self._stricter = self.manifest.stricter_nms()
        self._backend = open_backend(folder, self.manifest, options, batch_size)
        if unknown := set(self._backend.inputs) - {"image", "im_shape", "scale_factor"}:
            raise ExportError(
                f"The model in {folder} takes '{min(unknown)}', so it is not a plain detector. "
                "Run it with the tool that exported it."
            )

    def __call__(self, batch: HostBatch) -> list[Detections]:
        outputs = self.outputs(batch)
        if self._nms:
            outputs = list(self._nms(*outputs))
        sizes = batch.im_shape / batch.scale_factor
        found = self.manifest.task.decode(outputs, batch.image_ids, sizes)
        last, count = (
            max(one.labels.max(initial=-1) for one in found),
            len(self.manifest.label_list),
        )
        if last >= count:
            raise self._mismatch(f"detects class {last}, but label_list has {count} names")
        return [_within(one, self._stricter) for one in found] if self._stricter else found

    def outputs(self, batch: HostBatch) -> Arrays:
        """The graph's detections or else its candidates, in the pixels of the originals."""
        inputs = graph_inputs(batch)
        outputs = self._backend.run({name: inputs[name] for name in self._backend.inputs})
        self._refuse_unexpected(outputs)
        if self.manifest.outputs != "raw":
            return outputs
        [raw] = outputs
        scale = np.tile(inputs["scale_factor"][:, None, ::-1], 2)
        return [raw[..., :4] / scale, raw[..., 4:].transpose(0, 2, 1)]

    def _refuse_unexpected(self, outputs: Arrays) -> None:
        """A manifest without hashes, such as PaddleDetection's, may be of another graph."""
        ranks, kind = [array.ndim for array in outputs], self.manifest.outputs
        if kind == "detections" and (ranks[1:2] != [1] or outputs[0].shape[-1] > 6):
            raise ExportError(
                f"The model in {self.folder} does not give finished boxes. Export it again with "
                "ppdet_lite, or with export.post_process and export.nms set to true."
            )
        if kind != "detections" and ranks != ([3] if kind == "raw" else [3, 3]):
            raise self._mismatch(f"does not give the outputs '{kind}'")
        if lacking := [*self.manifest.task.columns][max(len(outputs) - 2, 0) :]:
            raise self._mismatch(f"gives no {lacking[0]}")

    def _mismatch(self, fault: str) -> ExportError:
        return ExportError(
            f"{manifest_path(self.folder)} does not describe the graph beside it, which {fault}. "
            "Copy the whole folder again, or export the model again."
        )


def _within(found: Detections, limits: NMS) -> Detections:
    """Of detections by falling score, those that the score threshold and the cap leave."""
    rows = np.flatnonzero(found.scores > limits.score_threshold)
    return found.select(rows if limits.keep_top_k < 0 else rows[: limits.keep_top_k])
