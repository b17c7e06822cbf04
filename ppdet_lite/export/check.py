"""Running an exported folder beside the live model."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import paddle

from ppdet_lite.batches import Images
from ppdet_lite.config import Workspace
from ppdet_lite.errors import UserError
from ppdet_lite.modeling.detector import Detector, output_tensors
from ppdet_lite.runtime import BackendOptions
from ppdet_lite.runtime.agreement import (
    Difference,
    between_candidates,
    between_detections,
    drawn_samples,
)
from ppdet_lite.runtime.exported import Arrays, ExportedNetwork, graph_inputs
from ppdet_lite.structures import Detections, Sample
from ppdet_lite.transforms import HostBatch, Pipeline, read_sample

_BATCHES = (slice(0, 1), slice(1, None))  # two sizes, to show that the graph takes any


class SelfCheck:
    """Each side prepares the images in its own way, so that is checked as well."""

    def __init__(self, model: Detector, pipeline: Pipeline, workspace: Workspace) -> None:
        self._model: Any = model
        photographs = _photographs(workspace, pipeline.pixel_scale)
        self._samples = (photographs + drawn_samples())[:3]
        self._batches = [pipeline(self._samples[part]) for part in _BATCHES]
        self.images = "images of EvalDataset" if photographs else "drawn pictures"

    def live_detections(self) -> list[Detections]:
        found = []
        for batch in self._batches:
            outputs = self._live(partial(output_tensors, self._model), batch)
            sizes = batch.im_shape / batch.scale_factor
            found += self._model.task.decode(outputs, batch.image_ids, sizes)
        return found

    def detections(self, folder: Path) -> list[Detections]:
        return [found for network, batch in self._fed(folder) for found in network(batch)]

    def candidates_against_live(self, folder: Path) -> Difference:
        """For a folder whose graph ends before NMS."""
        return Difference.largest(
            between_candidates(self._live(self._model.candidates, live), network.outputs(batch))
            for live, (network, batch) in zip(self._batches, self._fed(folder), strict=True)
        )

    def _fed(self, folder: Path) -> Iterator[tuple[ExportedNetwork, HostBatch]]:
        network = ExportedNetwork(folder, BackendOptions())
        pipeline = network.manifest.pipeline()
        return ((network, pipeline(self._samples[part])) for part in _BATCHES)

    @staticmethod
    def _live(method: Any, batch: HostBatch) -> Arrays:
        inputs = {name: paddle.to_tensor(array) for name, array in graph_inputs(batch).items()}
        with paddle.no_grad():
            return [output.numpy() for output in method(Images(**inputs))]


def compare(expected: list[Detections], actual: list[Detections]) -> Difference:
    return Difference.largest(
        itertools.starmap(between_detections, zip(expected, actual, strict=True))
    )


def _photographs(workspace: Workspace, pixel_scale: float | None) -> list[Sample]:
    """A few images in which the model should find something, if the data is on this machine."""
    try:
        paths = [sample.path for sample in itertools.islice(workspace.create("EvalDataset"), 3)]
        return [read_sample(Sample(number, path), pixel_scale) for number, path in enumerate(paths)]
    except UserError:
        return []
