"""An exported folder as a `Network`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.errors import ExportError
from ppdet_lite.runtime.backends import BackendOptions, open_backend
from ppdet_lite.runtime.detections import split_detections
from ppdet_lite.runtime.manifest import Manifest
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
        elif [array.shape[1:] for array in outputs[1:2]] != [()] or outputs[0].shape[-1] > 6:
            raise ExportError(
                f"The model in {self.folder} does not give finished boxes. Export it again with "
                "ppdet_lite, or with export.post_process and export.nms set to true."
            )
        masks = outputs[2] if self.manifest.mask else None
        sizes = batch.im_shape / batch.scale_factor
        return split_detections(outputs[0], outputs[1], masks, batch.image_ids, sizes)

    def outputs(self, batch: HostBatch) -> Arrays:
        """The graph's detections or else its candidates, in the pixels of the originals."""
        inputs = graph_inputs(batch)
        outputs = self._backend.run({name: inputs[name] for name in self._backend.inputs})
        if self.manifest.outputs != "raw":
            return outputs
        [raw] = outputs
        scale = np.tile(inputs["scale_factor"][:, None, ::-1], 2)
        return [raw[..., :4] / scale, raw[..., 4:].transpose(0, 2, 1)]
