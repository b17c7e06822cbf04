"""A barrier to put before each collective on the CPU, since gloo times out after 30 seconds."""

from __future__ import annotations

import os
import socket
import time
from contextlib import suppress

import paddle.distributed as dist
import psutil

from ppdet_lite.paddle_api import tcp_store
from ppdet_lite.process import is_alive

FAILURES_KEY = "ppdet_lite/failures"
_ARRIVALS_KEY = "ppdet_lite/arrivals"
_MULTI_NODE_TIMEOUT = 1800  # seconds, as NCCL's; we cannot see if a remote rank is alive


class StoreBarrier:
    """Each rank increments a counter in Paddle's TCP store, and waits until all ranks have."""

    def __init__(self) -> None:
        self._store = tcp_store()
        self._world_size = dist.get_world_size()
        ranks: list[tuple[str, int, float]] = []
        host = socket.gethostname()
        dist.all_gather_object(ranks, (host, os.getpid(), psutil.Process().create_time()))
        self._local: dict[int, psutil.Process] = {}
        for rank, (its_host, pid, created) in enumerate(ranks):
            with suppress(psutil.Error):  # containers may share a host name but not process ids
                if its_host == host and abs(psutil.Process(pid).create_time() - created) < 1:
                    self._local[rank] = psutil.Process(pid)

    def wait(self) -> None:
        """Returns early if a rank has failed. The collective that follows then raises."""
        started = time.monotonic()
        with suppress(RuntimeError, ValueError, OSError):  # the store ends with the main rank
            arrived = self._store.add(_ARRIVALS_KEY, 1)
            target = arrived + -arrived % self._world_size
            while arrived < target:
                waited = time.monotonic() - started
                if waited > 0.1 and self._cannot_complete(waited):
                    return
                time.sleep(min(waited / 20, 0.05))
                arrived = self._store.add(_ARRIVALS_KEY, 0)

    def ended_ranks(self) -> list[int]:
        return [rank for rank, process in self._local.items() if not is_alive(process)]

    def _cannot_complete(self, waited: float) -> bool:
        if self.ended_ranks() or self._store.add(FAILURES_KEY, 0):
            return True
        return len(self._local) < self._world_size and waited > _MULTI_NODE_TIMEOUT
