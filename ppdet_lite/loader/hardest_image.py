"""The training image that takes the most memory, for a trial of the batch size."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ppdet_lite.datasets import Dataset
from ppdet_lite.loader.sampler import BatchIndex, TrainingSampler
from ppdet_lite.loader.source import BatchSource
from ppdet_lite.transforms import HostBatch, Pipeline

_DRAWS = 48  # of the augmentation. They miss the largest of ten sizes once in 150 runs.


@dataclass(frozen=True)
class _ChosenImages(TrainingSampler):
    indices: tuple[int, ...]

    def sample_index(self, epoch: int, position: int) -> int:
        return self.indices[position % len(self.indices)]


def hardest_image(dataset: Dataset, pipeline: Pipeline, epochs: int) -> HostBatch:
    """The most crowded image after augmentation, padded to the largest height and width."""
    sampler = _ChosenImages(_DRAWS, 1, 0, 0, 1, 1, False, True, tuple(_extreme_images(dataset)))
    source = BatchSource(dataset, pipeline, sampler)
    draws = (source.load(BatchIndex(n * epochs // _DRAWS, n)) for n in range(_DRAWS))
    crowded = next(draws)
    size = np.array(crowded.image_shape[2:])
    for draw in draws:
        crowded = max(crowded, draw, key=lambda one: one.counts)
        size = np.maximum(size, draw.image_shape[2:])
    rows, columns = size - crowded.image_shape[2:]
    return replace(
        crowded,
        pixels=np.pad(crowded.pixels, ((0, 0), (0, rows), (0, columns), (0, 0))),
        padded_sizes=(tuple(size.tolist()),),
    )


def _extreme_images(dataset: Dataset) -> Iterator[int]:
    """The indices of the most crowded, the tallest, the widest and the largest image."""
    rows = [(len(sample.objects), *(sample.size or (1, 1))) for sample in dataset]
    objects, height, width = np.array(rows, np.float64).T
    for measure in objects, height / width, width / height, height * width:
        yield int(measure.argmax())
