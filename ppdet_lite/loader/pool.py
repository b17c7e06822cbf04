"""Start and kill worker processes, and receive their replies."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

import cloudpickle
import psutil

from ppdet_lite.errors import UserError
from ppdet_lite.loader.channel import Channel, create_slots
from ppdet_lite.loader.worker import Reply, Source, serve
from ppdet_lite.process import block_signals

START_METHOD = "fork" if sys.platform == "linux" else "spawn"
BATCHES_AHEAD = 2  # for each worker
_POLL_SECONDS = 1.0


class Worker(NamedTuple):
    process: BaseProcess
    channel: Channel

    def send(self, message: Any) -> None:
        with suppress(ConnectionError):  # `receive` reports a dead worker
            self.channel.connection.send(message)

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


def start_workers(
    source: Source, numbers: Iterable[int], workers: list[Worker], *, may_fork: bool = True
) -> None:
    """Each is added to the empty list `workers` at once, so that an interruption loses none."""
    if may_fork and START_METHOD == "fork":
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
        with suppress(ConnectionError):  # `receive` reports a dead worker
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
