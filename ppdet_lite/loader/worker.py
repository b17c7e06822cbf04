"""The main loop of a worker process. It must not use Paddle, which does not survive a fork."""

from __future__ import annotations

import gc
import logging
import logging.handlers
import os
import queue
import signal
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Protocol

import cv2
from threadpoolctl import threadpool_limits

from ppdet_lite.errors import UserError
from ppdet_lite.loader.channel import Channel
from ppdet_lite.process import ENDING_SIGNALS
from ppdet_lite.transforms.base import PipelineError

_PARENT_CHECK_SECONDS = 0.5


class Source(Protocol):
    """A `BatchSource`, or a data server's `_RequestSource`."""

    def load(self, index: Any, worker: int, /) -> Any: ...


class Reply(NamedTuple):
    outcome: Any  # what the source loaded, or an exception
    records: list[logging.LogRecord]  # logged since the last reply, for the parent's handlers

    def result(self) -> Any:
        """Log the records, then return the outcome or raise it."""
        for record in self.records:
            logging.getLogger(record.name).handle(record)
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome


def serve(inherited: Source | None, number: int, channel: Channel, parent: int) -> None:
    """Load the requested batches, in order, until the parent exits.

    A forked worker inherits its source. A spawned one receives it as its first message.
    """
    # Terminals and launchers signal the whole process group, but the trainer must finish its step.
    for ignored in ENDING_SIGNALS:
        signal.signal(ignored, signal.SIG_IGN)
    if inherited:
        gc.freeze()  # collecting the parent's objects would copy their pages and free its tensors
        _release_inherited_files(keep={channel.connection.fileno(), *channel.slots})
    records = _collect_log_records()
    source = inherited or _receive_source(channel.connection)
    cv2.setNumThreads(0)  # 1 would wait for the parent's threads, which a fork does not have
    threadpool_limits(1, user_api="blas")

    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(channel.connection, inbox, parent), daemon=True).start()
    with suppress(ConnectionError):
        while True:
            outcome = _load_or_error(source, inbox.get(), number)
            channel.send_reply(Reply(outcome, [records.get() for _ in range(records.qsize())]))


def _receive_source(connection: Connection) -> Source | UserError:
    try:
        return connection.recv()
    except (Exception, SystemExit) as error:
        return UserError(
            f"A loader's worker cannot import the data set or a transform: {error!r}\n"
            "Each worker imports their modules, so such a module may start training only under "
            '`if __name__ == "__main__":`. With worker_num: 0 there are no workers.'
        )


def _load_or_error(source: Source | UserError, index: Any, number: int) -> Any:
    if isinstance(source, UserError):
        return source
    try:
        return source.load(index, number)
    except UserError as error:
        # A user's subclass may not survive pickling, so send its nearest built-in base class.
        ours = next(cls for cls in type(error).__mro__ if cls.__module__ == UserError.__module__)
        return ours(str(error))
    except Exception as error:
        return PipelineError(f"{error}\n\nIn the loader's worker:\n{traceback.format_exc()}")


def _listen(connection: Connection, inbox: queue.SimpleQueue[Any], parent: int) -> NoReturn:
    """Queue the incoming indices. Exit when the parent does, even in the middle of a batch."""
    with suppress(EOFError, OSError):
        # The connection stays open after the parent exits if another of its forks is running.
        while sys.platform == "win32" or os.getppid() == parent:
            if connection.poll(_PARENT_CHECK_SECONDS):
                inbox.put(connection.recv())
    os._exit(0)


def _release_inherited_files(keep: set[int]) -> None:
    """Release the parent's locks, logs and sockets.

    Each descriptor is pointed at /dev/null and not closed, since inherited file objects would
    otherwise write into whatever file reuses its number.
    """
    listing = Path("/proc/self/fd")
    inherited = {int(entry.name) for entry in listing.iterdir()} if listing.is_dir() else set()
    devnull = os.open(os.devnull, os.O_WRONLY)
    for descriptor in inherited - {0, 1, 2, devnull} - keep:
        os.dup2(devnull, descriptor, inheritable=False)
    # A progress bar replaces the streams, and its thread may have held their lock at the fork.
    with suppress(OSError):
        sys.stdout, sys.stderr = (os.fdopen(n, "w", 1, errors="replace") for n in (1, 2))


def _collect_log_records() -> queue.SimpleQueue[logging.LogRecord]:
    records: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
    for logger in logging.root.manager.loggerDict.values():
        if isinstance(logger, logging.Logger):
            logger.handlers, logger.propagate = [], True
    logging.root.handlers = [logging.handlers.QueueHandler(records)]
    return records
