"""Run an exported folder and the live model on the same images."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import paddle

from ppdet_lite.batches import Images
from ppdet_lite.config import PixelScale, Workspace
from ppdet_lite.errors import UserError
from ppdet_lite.modeling.detector import Detector, output_tensors
from ppdet_lite.runtime import BackendOptions
from ppdet_lite.runtime.comparison import Difference, compare_candidates, synthetic_samples
from ppdet_lite.runtime.decoding import Arrays
from ppdet_lite.runtime.exported import ExportedNetwork, graph_inputs
from ppdet_lite.structures import Detections, Sample
from ppdet_lite.tasks import InstanceSegmentation
from ppdet_lite.transforms import HostBatch, Pipeline, read_sample

_BATCHES = (slice(0, 1), slice(1, None))  # two batch sizes, to show that the graph takes any


class SelfCheck:
    """The live model and the export each use their own preprocessing, so that is checked too."""

    def __init__(self, model: Detector, pipeline: Pipeline, workspace: Workspace) -> None:
        self._model: Any = model
        real_samples = _read_eval_samples(workspace, pipeline.pixel_scale)
        self._samples = (real_samples + synthetic_samples())[:3]
        self._batches = [pipeline(self._samples[part]) for part in _BATCHES]
        self.images = "images of EvalDataset" if real_samples else "synthetic images"
        self.expected: list[Detections] = []
        for batch in self._batches:
            outputs = _run_live(partial(output_tensors, model), batch)
            sizes = batch.im_shape / batch.scale_factor
            self.expected += model.task.for_comparison().decode(outputs, batch.image_ids, sizes)
        self.has_box_masks = type(model.task) is InstanceSegmentation and outputs[2].ndim == 4

    def exported_detections(self, folder: Path) -> list[Detections]:
        return [found for network, batch in self._open(folder) for found in network(batch)]

    def compare_candidates(self, folder: Path) -> Difference:
        """Compare a graph that ends before NMS with the live model."""
        expected = [_run_live(self._model.candidates, batch) for batch in self._batches]
        actual = [net.candidates(net.run_graph(batch), batch) for net, batch in self._open(folder)]
        return Difference.largest(map(compare_candidates, expected, actual))

    def _open(self, folder: Path) -> Iterator[tuple[ExportedNetwork, HostBatch]]:
        network = ExportedNetwork(folder, BackendOptions())
        network.task = network.task.for_comparison()
        pipeline = network.manifest.pipeline()
        return ((network, pipeline(self._samples[part])) for part in _BATCHES)


def _run_live(method: Callable[[Images], Any], batch: HostBatch) -> Arrays:
    inputs = {name: paddle.to_tensor(array) for name, array in graph_inputs(batch).items()}
    with paddle.no_grad():
        return [output.numpy() for output in method(Images(**inputs))]


def _read_eval_samples(workspace: Workspace, pixel_scale: PixelScale | None) -> list[Sample]:
    """The first images of `EvalDataset`, or none if they are not on this machine."""
    try:
        paths = [sample.path for sample in itertools.islice(workspace.create("EvalDataset"), 3)]
        return [read_sample(Sample(number, path), pixel_scale) for number, path in enumerate(paths)]
    except UserError:
        return []
