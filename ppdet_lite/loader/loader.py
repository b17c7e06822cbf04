"""The data loader, which yields one rank's batches on the device and runs the worker processes."""

from __future__ import annotations

import itertools
import logging
import multiprocessing
import multiprocessing.util
import os
import pickle
import signal
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

import cloudpickle
import psutil

from ppdet_lite.batches import Batch
from ppdet_lite.errors import UserError
from ppdet_lite.loader.channel import Channel, create_slots
from ppdet_lite.loader.sampler import BatchIndex
from ppdet_lite.loader.source import BatchSource
from ppdet_lite.loader.worker import Reply, Source, serve
from ppdet_lite.process import block_signals
from ppdet_lite.transforms import HostBatch

START_METHOD = "fork" if sys.platform == "linux" else "spawn"
BATCHES_AHEAD = 2  # for each worker
_POLL_SECONDS = 1.0


class Worker(NamedTuple):
    process: BaseProcess
    channel: Channel

    def receive(self) -> Reply | None:
        """None if it has died."""
        with suppress(EOFError, OSError):
            while self.process.is_alive():
                if self.channel.connection.poll(_POLL_SECONDS):
                    return self.channel.receive_reply()
        _kill(self.process)
        self.process.join()
        return None

    def cause_of_death(self) -> str:
        code = self.process.exitcode or 0
        return f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit status {code}"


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
            outcome, records = self._receive()
            self._send(wanted[len(self._pending) + 1 :])
        except BaseException:
            self.close()  # a message may be half read
            raise
        for record in records:
            logging.getLogger(record.name).handle(record)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _send(self, indices: list[BatchIndex]) -> None:
        for index in indices:
            worker = self._workers[self._sent % self.worker_num]
            self._sent += 1
            self._pending.append((index, worker))
            with suppress(ConnectionError):  # a dead worker is reported when its batch is needed
                worker.channel.connection.send(index)

    def _receive(self) -> Reply:
        index, worker = self._pending.popleft()
        if reply := worker.receive():
            return reply
        how = worker.cause_of_death()
        raise UserError(
            f"A loader's worker died ({how}) before it had delivered "
            f"{', '.join(map(str, self._source.paths(index)))}. If memory ran out, lower "
            "worker_num, batch_size or cache_mb. With worker_num: 0 any other cause is shown."
        )


def start_workers(source: Source, numbers: Iterable[int], workers: list[Worker]) -> None:
    """Each joins the empty list `workers` as it starts, so that an interruption loses none."""
    if START_METHOD == "fork":
        for number in numbers:
            _start_worker(multiprocessing.get_context("fork"), source, number, workers)
        return
    # Unlike multiprocessing, loky does not run the user's script again, so the script needs no
    # main guard. The classes that it defines reach the workers through cloudpickle.
    from loky.backend import get_context

    pickled = _pickled(source)
    for number in numbers:
        _start_worker(get_context("loky"), None, number, workers)
    for worker in workers:
        with suppress(ConnectionError):  # a dead worker is reported when its batch is needed
            worker.channel.connection.send_bytes(pickled)


def _start_worker(
    context: Any, inherited: Source | None, number: int, workers: list[Worker]
) -> None:
    ours, theirs = context.Pipe()
    slots = create_slots(BATCHES_AHEAD) if inherited else ()
    arguments = (inherited, number, Channel(theirs, slots), os.getpid())
    process = context.Process(target=serve, args=arguments, name="loader", daemon=True)
    with theirs, block_signals():  # until the worker has begun to ignore them
        process.start()
        workers.append(Worker(process, Channel(ours, slots)))


def _pickled(source: Source) -> bytes:
    try:
        return cloudpickle.dumps(source)
    except (TypeError, pickle.PicklingError) as error:
        raise UserError(
            f"The data set and the transforms cannot be sent to the loader's workers: {error}. "
            "Create that object where it is used, or set worker_num: 0."
        ) from None


def _kill(process: BaseProcess) -> None:
    """A process of loky's has no `kill`."""
    if process.is_alive():
        with suppress(psutil.NoSuchProcess):
            psutil.Process(process.pid).kill()


def kill_workers(workers: list[Worker]) -> None:
    """Killing is safe, since workers have no state to save."""
    for process, _ in workers:
        _kill(process)
    while workers:
        process, channel = workers.pop()
        process.join(_POLL_SECONDS)  # a worker that is blocked on a hung disk cannot exit yet
        channel.close()
