"""The life of a worker process. Nothing here may touch Paddle, which does not survive a fork."""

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
from typing import NamedTuple, NoReturn

import cv2
from threadpoolctl import threadpool_limits

from ppdet_lite.errors import UserError
from ppdet_lite.loader.channel import Channel
from ppdet_lite.loader.source import BatchIndex, BatchSource, Loaded, LoaderError
from ppdet_lite.process import ENDING_SIGNALS

_PARENT_CHECK_SECONDS = 0.5


class Reply(NamedTuple):
    outcome: Loaded | Exception
    records: list[logging.LogRecord]  # what was logged meanwhile, for the parent's handlers


def work(source: BatchSource, number: int, channel: Channel, parent: int, forked: bool) -> None:
    """Answer tasks, in order, for as long as the parent lives."""
    # A terminal or a launcher signals the whole process group, while the trainer has a step to end.
    for ignored in ENDING_SIGNALS:
        signal.signal(ignored, signal.SIG_IGN)
    if forked:
        gc.freeze()  # collecting the parent's objects would copy their pages and free its tensors
        _release_inherited_files(keep={channel.connection.fileno(), *channel.slots})
    records = _collect_log_records()
    cv2.setNumThreads(0)  # 1 would wait for the parent's threads, which a fork does not have
    threadpool_limits(1, user_api="blas")

    tasks: queue.SimpleQueue[BatchIndex] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(channel.connection, tasks, parent), daemon=True).start()
    with suppress(ConnectionError):
        while True:
            outcome = _attempt(source, tasks.get(), number)
            channel.send_reply(Reply(outcome, [records.get() for _ in range(records.qsize())]))


def _attempt(source: BatchSource, task: BatchIndex, number: int) -> Loaded | Exception:
    try:
        return source.load(task, number)
    except UserError as error:
        # A user's subclass may not survive pickling, so it travels as the nearest one of ours.
        ours = next(cls for cls in type(error).__mro__ if cls.__module__ == UserError.__module__)
        return ours(str(error))
    except Exception as error:
        return LoaderError(f"{error}\n\nIn the loader's worker:\n{traceback.format_exc()}")


def _listen(connection: Connection, tasks: queue.SimpleQueue[BatchIndex], parent: int) -> NoReturn:
    """Pass tasks on, and end the process with its parent, even in the middle of a batch."""
    with suppress(EOFError, OSError):
        # The connection stays open after the parent's death if another fork of it lives on.
        while sys.platform == "win32" or os.getppid() == parent:
            if connection.poll(_PARENT_CHECK_SECONDS):
                tasks.put(connection.recv())
    os._exit(0)


def _release_inherited_files(keep: set[int]) -> None:
    """Let go of the parent's locks, logs and sockets.

    Each number stays taken, since inherited objects would otherwise write into a new file.
    """
    listing = Path("/proc/self/fd")
    inherited = {int(entry.name) for entry in listing.iterdir()} if listing.is_dir() else set()
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for descriptor in inherited - {0, 1, 2, nowhere} - keep:
        os.dup2(nowhere, descriptor, inheritable=False)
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
