"""A data server's work: make the batches that runs ask for, in worker processes."""

from __future__ import annotations

import copy
import queue
import threading
from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from ppdet_lite.datasets import Dataset
from ppdet_lite.errors import UserError
from ppdet_lite.loader.cache import ImageCache
from ppdet_lite.loader.description import Description, describe_data, describe_transforms
from ppdet_lite.loader.encoding import encode
from ppdet_lite.loader.pool import Worker, kill_workers, start_workers
from ppdet_lite.loader.protocol import Request
from ppdet_lite.loader.readers import TrainReader
from ppdet_lite.loader.sampler import BatchIndex, TrainingSampler
from ppdet_lite.loader.source import BatchSource
from ppdet_lite.transforms import Pipeline
from ppdet_lite.transforms.photometric import NormalizeImage
from ppdet_lite.transforms.rotating import RandomRotatedCrop

_MAX_BATCH_SIZE = 512  # or the config's, if that is larger
_MAX_EPOCH_IMAGES = 2**25  # likewise
_MAX_CROP_SIZE = 4096
_MAX_COUNT = 2**31


class Supplier(AbstractContextManager["Supplier"]):
    """It is thread-safe. A worker that dies is replaced.

    `adaptable` are the classes of the transforms that take their arguments from each run.
    """

    def __init__(
        self,
        reader: TrainReader,
        dataset: Dataset,
        workers: int,
        adaptable: Collection[type] = (NormalizeImage, RandomRotatedCrop),
        fake_data: bool = False,
    ) -> None:
        self.workers, self.fake_data = workers, fake_data
        self._data = describe_data(dataset)
        self._max_batch_size = max(_MAX_BATCH_SIZE, reader.batch_size)
        pipeline, cache = reader.pipeline.for_images(dataset), reader.make_cache(dataset, workers)
        self._source = _RequestSource(dataset, pipeline, cache, tuple(adaptable), fake_data)
        self._started: list[list[Worker]] = [[] for _ in range(workers)]  # empty if it has died
        self._starting = threading.Lock()
        self._idle: queue.SimpleQueue[int] = queue.SimpleQueue()
        for number in range(workers):
            self._idle.put(number)

    def __enter__(self) -> Supplier:
        """Start the workers now, before the server has threads."""
        for number, started in enumerate(self._started):
            start_workers(self._source, [number], started)
        return self

    def __exit__(self, *exception: object) -> None:
        for started in self._started:
            kill_workers(started)

    def describe(self, request: Request) -> Description:
        return self._data | self._run(request, describes=True)

    def batch(self, request: Request) -> bytes:
        return self._run(request, describes=False)

    def check(self, request: Request) -> None:
        """Refuse a request for no batch, or for one that would take too much memory."""
        dataset = self._source.dataset
        if request.samples != len(dataset):
            raise UserError(f"The server has {len(dataset)} images, and the run {request.samples}.")
        limits = {
            "batch_size": (1, self._max_batch_size),
            "world_size": (1, _MAX_COUNT),
            "rank": (0, request.world_size - 1),
            "repeat": (1, max(_MAX_EPOCH_IMAGES // len(dataset), dataset.repeat)),
            "epoch": (0, _MAX_COUNT),
            "crop_size": (1, _MAX_CROP_SIZE),
        }
        for name, (low, high) in limits.items():
            if (value := getattr(request, name)) is not None and not low <= value <= high:
                raise UserError(f"{name} must be from {low} to {high}.")
        if request.batch not in (batches := range(len(_sampler(request)))):
            raise UserError(f"batch must be below {len(batches)}, and not negative.")
        if request.pixel_scale is not None:
            *black, white = np.atleast_1d(request.pixel_scale).tolist()
            if not -np.inf < sum(black) < white < np.inf:
                raise UserError("pixel_scale must have white above black.")

    def _run(self, request: Request, describes: bool) -> Any:
        number = self._idle.get()
        try:
            worker = self._worker(number)
            worker.send((request, describes))
            if (reply := worker.receive()) is None:
                raise RuntimeError(f"A worker died ({worker.cause_of_death()}).")
        finally:
            self._idle.put(number)
        return reply.result()

    def _worker(self, number: int) -> Worker:
        """A replacement is spawned, since a fork could inherit a lock that a thread holds."""
        started = self._started[number]
        with self._starting:
            if not (started and started[0].process.is_alive()):
                kill_workers(started)
                start_workers(self._source, [number], started, may_fork=False)
        return started[0]


@dataclass
class _RequestSource:
    """Runs in a worker, and builds a `BatchSource` for each request."""

    dataset: Dataset
    pipeline: Pipeline
    cache: ImageCache | None
    adaptable: tuple[type, ...]
    fake_data: bool
    _repeated: dict[Request, bytes] = field(default_factory=dict)

    def load(self, task: tuple[Request, bool], worker: int) -> bytes | Description:
        request, describes = task
        if describes:  # without the cache, which would hide a file that has changed
            return describe_transforms(replace(self._batch_source(request), cache=None))
        if not (self.fake_data or request.fake_data):
            return self._batch(request, worker)
        size = len(_sampler(request).positions(request.batch))
        first = replace(request, epoch=0, batch=0, batch_size=size)
        if first not in self._repeated:
            self._repeated = {first: self._batch(first, worker)}
        return self._repeated[first]

    def _batch(self, request: Request, worker: int) -> bytes:
        index = BatchIndex(request.epoch, request.batch)
        return encode(self._batch_source(request).load(index, worker))

    def _batch_source(self, request: Request) -> BatchSource:
        dataset, own = copy.copy(self.dataset), self.pipeline
        dataset.repeat = request.repeat
        pipeline = replace(
            own,
            sample_transforms=[self._adapt(step, request) for step in own.sample_transforms],
            batch_transforms=[self._adapt(step, request) for step in own.batch_transforms],
            active=lambda name, _: name not in request.inactive,
            pixel_scale=request.pixel_scale,
        )
        cache = self.cache if request.pixel_scale == own.pixel_scale else None
        return BatchSource(dataset, pipeline, _sampler(request), cache)

    def _adapt(self, step: Any, request: Request) -> Any:
        if type(step) not in self.adaptable:
            return step
        if isinstance(step, NormalizeImage):
            return request.normalization or step
        return replace(step, crop_size=request.crop_size or step.crop_size)


def _sampler(request: Request) -> TrainingSampler:
    return TrainingSampler(*(getattr(request, one.name) for one in fields(TrainingSampler)))
