"""The parent's side of a loader's worker processes."""

from __future__ import annotations

import itertools
import logging
import multiprocessing
import multiprocessing.util
import os
import signal
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from ppdet_lite.errors import UserError
from ppdet_lite.loader.channel import Channel, new_slots
from ppdet_lite.loader.source import BatchIndex, BatchSource, Loaded
from ppdet_lite.loader.worker import Reply, work
from ppdet_lite.process import ENDING_SIGNALS

# Spawning runs the user's script again, and PaddleDetection's users write no main guard.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
BATCHES_AHEAD = 2  # for each worker
_LIFE_CHECK_SECONDS = 1.0


class _Worker(NamedTuple):
    process: BaseProcess
    channel: Channel


class WorkerPool:
    """Workers that start on first use, and again on use after `close`."""

    def __init__(self, source: BatchSource, size: int) -> None:
        self._source = source
        self._size = size
        self._workers: list[_Worker] = []
        self._pending: deque[tuple[BatchIndex, _Worker]] = deque()
        self._sent = 0
        # With a priority this runs before multiprocessing's own exit handler, which would send
        # the workers a SIGTERM and wait for them for ever.
        multiprocessing.util.Finalize(self, _end, (self._workers,), exitpriority=10)

    def load(self, tasks: Iterator[BatchIndex]) -> Loaded:
        """The batch of the first task. The tasks after it are started, as far as there is room."""
        room = self._size * BATCHES_AHEAD
        wanted = list(itertools.islice(tasks, room + 1))
        try:
            while len(self._workers) < self._size:
                self._start_worker()
            while any(task != due for (task, _), due in zip(self._pending, wanted, strict=False)):
                self._receive()  # asked for by an epoch that was left early
            self._send(wanted[len(self._pending) : room])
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

    def close(self) -> None:
        self._pending.clear()
        _end(self._workers)

    def _start_worker(self) -> None:
        context: Any = multiprocessing.get_context(START_METHOD)
        forked = START_METHOD == "fork"
        ours, theirs = context.Pipe()
        slots = new_slots(BATCHES_AHEAD) if forked else ()
        arguments = (self._source, len(self._workers), Channel(theirs, slots), os.getpid(), forked)
        process = context.Process(target=work, args=arguments, name="loader", daemon=True)
        with theirs, _signals_held():
            process.start()
            self._workers.append(_Worker(process, Channel(ours, slots)))

    def _send(self, tasks: list[BatchIndex]) -> None:
        for task in tasks:
            worker = self._workers[self._sent % self._size]
            self._sent += 1
            self._pending.append((task, worker))
            with suppress(ConnectionError):  # a dead worker is reported when its batch is due
                worker.channel.connection.send(task)

    def _receive(self) -> Reply:
        task, (process, channel) = self._pending.popleft()
        with suppress(EOFError, OSError):
            while process.is_alive():
                if channel.connection.poll(_LIFE_CHECK_SECONDS):
                    return channel.receive_reply()
        process.kill()
        process.join()
        code = process.exitcode or 0
        how = f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit status {code}"
        raise UserError(
            f"A loader's worker died ({how}) before it had delivered "
            f"{', '.join(map(str, self._source.paths(task)))}. If memory ran out, lower "
            "worker_num, batch_size or cache_mb. With worker_num: 0 any other cause shows itself."
        )


def _end(workers: list[_Worker]) -> None:
    """Workers hold nothing that needs saving."""
    for process, _ in workers:
        process.kill()
    while workers:
        process, channel = workers.pop()
        process.join(_LIFE_CHECK_SECONDS)  # one that waits for a hung disk cannot die yet
        if not process.is_alive():
            process.close()
        channel.close()


@contextmanager
def _signals_held() -> Iterator[None]:
    """A new worker must not meet a signal before it has begun to ignore it."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
