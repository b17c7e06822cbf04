"""Batches on the device, epoch by epoch."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from ppdet_lite.batches import Batch
from ppdet_lite.loader.pool import WorkerPool
from ppdet_lite.loader.source import BatchIndex, BatchSource, Loaded


class Loader:
    """One rank's batches. Its workers start with the first batch and last until `close`."""

    def __init__(self, source: BatchSource, worker_num: int) -> None:
        self.dataset = source.dataset
        self.worker_num = worker_num
        self._source = source
        self._pool = WorkerPool(source, worker_num) if worker_num else None

    def __len__(self) -> int:
        return len(self._source.order)

    def epoch(self, epoch: int, start: int = 0) -> Iterator[Batch]:
        """This epoch's batches from number `start`. Those before it are not read."""
        from ppdet_lite.loader.device import on_device  # spawned workers must not import Paddle

        return on_device((self._load(epoch, batch) for batch in range(start, len(self))), epoch)

    def __iter__(self) -> Iterator[Batch]:
        return self.epoch(0)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()

    def __enter__(self) -> Loader:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _load(self, epoch: int, batch: int) -> Loaded:
        tasks = self._tasks_from(epoch, batch)
        return self._source.load(next(tasks)) if self._pool is None else self._pool.load(tasks)

    def _tasks_from(self, epoch: int, batch: int) -> Iterator[BatchIndex]:
        """Training runs on into the next epoch. Evaluation is the same in every epoch."""
        if self._source.training:
            steps = itertools.count(epoch * len(self) + batch)
            return (BatchIndex(*divmod(step, len(self))) for step in steps)
        return (BatchIndex(0, number) for number in range(batch, len(self)))
