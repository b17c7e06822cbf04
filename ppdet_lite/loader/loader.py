"""The data loader, which yields one rank's batches on the device."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager

from ppdet_lite.batches import Batch
from ppdet_lite.loader.pool import WorkerPool
from ppdet_lite.loader.source import BatchSource
from ppdet_lite.transforms import HostBatch


class Loader(AbstractContextManager["Loader"]):
    """Its worker processes start with the first batch and run until `close`."""

    def __init__(self, source: BatchSource, worker_num: int) -> None:
        self.dataset = source.dataset
        self.worker_num = worker_num
        self._source = source
        self._pool = WorkerPool(source, worker_num)

    def __len__(self) -> int:
        return len(self._source.sampler)

    def epoch(self, epoch: int, start: int = 0) -> Iterator[Batch]:
        """Yield this epoch's batches from number `start`. Earlier batches are not read."""
        from ppdet_lite.loader.device import on_device  # spawned workers must not import Paddle

        return on_device((self._load(epoch, batch) for batch in range(start, len(self))), epoch)

    def __iter__(self) -> Iterator[Batch]:
        return self.epoch(0)

    def close(self) -> None:
        self._pool.close()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _load(self, epoch: int, batch: int) -> HostBatch:
        upcoming = self._source.sampler.batches_from(epoch, batch)
        return self._pool.load(upcoming) if self.worker_num else self._source.load(next(upcoming))
