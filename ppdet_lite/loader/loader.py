"""The data loader, which yields one rank's batches on the device."""

from __future__ import annotations

import itertools
import multiprocessing.util
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager

from ppdet_lite.batches import Batch
from ppdet_lite.errors import UserError
from ppdet_lite.loader.pool import BATCHES_AHEAD, Worker, kill_workers, start_workers
from ppdet_lite.loader.sampler import BatchIndex
from ppdet_lite.loader.source import BatchSource
from ppdet_lite.loader.worker import Reply
from ppdet_lite.transforms import HostBatch


class Loader(AbstractContextManager["Loader"]):
    """Its workers start with the first batch and run until `close`. A later batch restarts them."""

    def __init__(self, source: BatchSource, worker_num: int) -> None:
        self.dataset = source.dataset
        self.worker_num = worker_num
        self._source = source
        self._workers: list[Worker] = []
        self._pending: deque[tuple[BatchIndex, Worker]] = deque()
        self._sent = 0
        # With a priority this runs before multiprocessing's own exit handler, which would send
        # the workers a SIGTERM and wait for them forever.
        multiprocessing.util.Finalize(self, kill_workers, (self._workers,), exitpriority=10)

    def __len__(self) -> int:
        return len(self._source.sampler)

    def epoch(self, epoch: int, start: int = 0) -> Iterator[Batch]:
        """Yield this epoch's batches from number `start`. Earlier batches are not read."""
        from ppdet_lite.loader.device import on_device  # spawned workers must not import Paddle

        return on_device(self.host_batches(epoch, start), epoch)

    def host_batches(self, epoch: int, start: int = 0) -> Iterator[HostBatch]:
        return (self._load(epoch, batch) for batch in range(start, len(self)))

    def __iter__(self) -> Iterator[Batch]:
        return self.epoch(0)

    def close(self) -> None:
        self._pending.clear()
        kill_workers(self._workers)

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _load(self, epoch: int, batch: int) -> HostBatch:
        """Return this batch, and have the workers prefetch the next ones."""
        indices = self._source.sampler.batches_from(epoch, batch)
        if not self.worker_num:
            return self._source.load(next(indices))
        capacity = self.worker_num * BATCHES_AHEAD
        wanted = list(itertools.islice(indices, capacity + 1))
        try:
            if not self._workers:
                start_workers(self._source, range(self.worker_num), self._workers)
            while any(a != b for (a, _), b in zip(self._pending, wanted, strict=False)):
                self._receive()  # discard what was prefetched for an epoch that ended early
            self._send(wanted[len(self._pending) : capacity])
            reply = self._receive()
            self._send(wanted[len(self._pending) + 1 :])
        except BaseException:
            self.close()  # a message may be half read
            raise
        return reply.result()

    def _send(self, indices: list[BatchIndex]) -> None:
        for index in indices:
            worker = self._workers[self._sent % self.worker_num]
            self._sent += 1
            self._pending.append((index, worker))
            worker.send(index)

    def _receive(self) -> Reply:
        index, worker = self._pending.popleft()
        if reply := worker.receive():
            return reply
        raise UserError(
            f"A loader's worker died ({worker.cause_of_death()}) before it had delivered "
            f"{', '.join(map(str, self._source.paths(index)))}. If memory ran out, lower "
            "worker_num, batch_size or cache_mb. With worker_num: 0 any other cause is shown."
        )
