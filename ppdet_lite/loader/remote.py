"""A loader that gets its batches from data servers, and loads them itself while none answers."""

from __future__ import annotations

import itertools
import logging
import math
import time
from collections.abc import Sequence
from concurrent.futures import Future, wait
from dataclasses import asdict, replace
from typing import NamedTuple

from ppdet_lite.errors import UserError
from ppdet_lite.loader.client import Refusal, Server
from ppdet_lite.loader.description import describe_data, describe_transforms
from ppdet_lite.loader.loader import Loader
from ppdet_lite.loader.pool import BATCHES_AHEAD
from ppdet_lite.loader.protocol import Request
from ppdet_lite.loader.sampler import BatchIndex
from ppdet_lite.loader.source import BatchSource
from ppdet_lite.transforms import HostBatch
from ppdet_lite.transforms.base import name_of
from ppdet_lite.transforms.photometric import NormalizeImage
from ppdet_lite.transforms.rotating import RandomRotatedCrop

logger = logging.getLogger(__name__)

SECONDS_TO_START = 30.0
MIN_WAIT_SECONDS = 0.5  # for a batch that another server could make
MIN_WAIT_SECONDS_ALONE = 10.0  # for one from the last server
_SLOWDOWN = 4  # a server is slow if it takes this many times as long as the alternative
_MAX_AHEAD = 32  # batches, for each server


class _Pending(NamedTuple):
    server: Server
    reply: Future[HostBatch]


class RemoteLoader(Loader):
    """It yields the same batches as a `Loader`. A server that would make others is refused."""

    # For benchmarks: whether to ask for one batch repeated, and to use servers that always do so.
    asks_for_fake_data = accepts_fake_data = False

    def __init__(self, source: BatchSource, worker_num: int, addresses: Sequence[str]) -> None:
        super().__init__(source, worker_num)
        self._uncached = replace(source, cache=None)  # only workers may write to the cache
        self._requested: dict[BatchIndex, _Pending] = {}
        self._is_local = False
        description = describe_data(source.dataset)
        start = time.monotonic()
        description |= describe_transforms(self._uncached)
        self._local_seconds = time.monotonic() - start
        request = self._request(BatchIndex(0, 0))
        self.servers = [
            Server(address, request, description, self.accepts_fake_data) for address in addresses
        ]
        self._check_servers()

    def close(self) -> None:
        self._requested.clear()
        for server in self.servers:
            server.disconnect()
        super().close()

    def _check_servers(self) -> None:
        checks = [server.start_check() for server in self.servers]
        wait(checks, SECONDS_TO_START + _SLOWDOWN * self._local_seconds)
        for server, check in zip(self.servers, checks, strict=True):
            if check.done() and isinstance(refusal := check.exception(), Refusal):
                raise UserError(f"The data server {server.address} is refused: {refusal}")
        for server, check in zip(self.servers, checks, strict=True):
            if not check.done():
                server.report("it does not answer")
            server.poll()

    def _load(self, epoch: int, batch: int) -> HostBatch:
        index = BatchIndex(epoch, batch)
        while ready := [server for server in self.servers if server.poll()]:
            self._is_local = False
            self._request_from(index, ready)
            if (received := self._receive_from(index, ready)) is not None:
                return received
        if not self._is_local:
            logger.warning("No data server is left, so this run loads its images locally.")
        self._is_local = True
        self._requested.clear()
        return super()._load(epoch, batch)

    def _request_from(self, first: BatchIndex, ready: list[Server]) -> None:
        """Ask for the coming batches, each from the server that has the least to do."""
        sampler = self._source.sampler
        shares = (math.ceil(server.workers / sampler.world_size) for server in ready)
        count = sum(min(BATCHES_AHEAD * share, _MAX_AHEAD) for share in shares)
        wanted = list(itertools.islice(sampler.batches_from(*first), count + 1))
        self._requested = {
            index: pending
            for index, pending in self._requested.items()
            if index in wanted and pending.server in ready
        }
        for index in wanted:
            if index not in self._requested:
                server = min(ready, key=self._workload)
                reply = server.start_batch(self._request(index), tuple(self._source.paths(index)))
                self._requested[index] = _Pending(server, reply)

    def _workload(self, server: Server) -> tuple[float, float]:
        pending = self._requested.values()
        unanswered = sum(one.server is server and not one.reply.done() for one in pending)
        return unanswered / server.workers, server.last_asked

    def _receive_from(self, index: BatchIndex, ready: list[Server]) -> HostBatch | None:
        """None if the server was passed over."""
        server, reply = self._requested.pop(index)
        seconds = self._wait_for(reply, [other for other in ready if other is not server])
        if not reply.done():
            server.pass_over(f"a batch was {seconds:.1f} seconds late")
            return None
        if error := reply.exception():
            server.pass_over(str(error))
            return None
        if not (batch := reply.result()).skipped:
            return batch
        own = self._uncached.load(index)  # it may be only the server's copy that is damaged
        if len(own.skipped) < len(batch.skipped):
            server.pass_over("it cannot read some of the images")
        return own

    def _wait_for(self, reply: Future[HostBatch], others: list[Server]) -> float:
        """Wait until it is done, or is slow beside the others or this machine. Returns the time."""
        start = time.monotonic()
        local = self._local_seconds * self._source.sampler.world_size
        limit = max(MIN_WAIT_SECONDS_ALONE, _SLOWDOWN * local)
        while not wait([reply], MIN_WAIT_SECONDS).done:
            limits = [limit, *(_SLOWDOWN * other.seconds for other in others)]
            if time.monotonic() - start > min(limits):
                break
        return time.monotonic() - start

    def _request(self, index: BatchIndex) -> Request:
        pipeline = self._source.pipeline
        by_type, active = {type(step): step for step in pipeline.steps}, pipeline.active
        names = map(name_of, pipeline.steps)
        return Request(
            **asdict(self._source.sampler),
            epoch=index.epoch,
            batch=index.batch,
            inactive=tuple(name for name in names if active and not active(name, index.epoch)),
            pixel_scale=pipeline.pixel_scale,
            crop_size=getattr(by_type.get(RandomRotatedCrop), "crop_size", None),
            normalization=by_type.get(NormalizeImage),
            fake_data=self.asks_for_fake_data,
        )
