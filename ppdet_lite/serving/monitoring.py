"""What the server reports to Prometheus."""

from __future__ import annotations

import time
from collections.abc import Collection

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class Monitor:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter("ppdet_requests", "Answers", ["path", "status"], registry=registry)
        self._seconds = Histogram(
            "ppdet_request_seconds", "Time to the answer", ["path"], registry=registry
        )
        self.in_flight = Gauge("ppdet_requests_in_flight", "Length of the queue", registry=registry)
        sizes = (1, 2, 4, 8, 16, 32, 64)
        self.batch_sizes = Histogram(
            "ppdet_batch_size", "Images in a batch", buckets=sizes, registry=registry
        )

    def watching(self, app: ASGIApp, paths: Collection[str]) -> ASGIApp:
        """Other paths share one label, so that clients cannot add series without end."""

        async def watched(scope: Scope, receive: Receive, send: Send) -> None:
            path, start = scope["path"] if scope["path"] in paths else "other", time.perf_counter()

            async def record(message: Message) -> None:
                if message["type"] == "http.response.start":
                    self._requests.labels(path, message["status"]).inc()
                    self._seconds.labels(path).observe(time.perf_counter() - start)
                await send(message)

            await app(scope, receive, record)

        return watched
