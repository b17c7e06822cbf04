"""A run's connection to one data server, which is checked again after each failure."""

from __future__ import annotations

import base64
import json
import logging
import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import urllib3

from ppdet_lite.loader.description import Description, difference
from ppdet_lite.loader.encoding import decode
from ppdet_lite.loader.protocol import BATCH_PATH, CHECKSUM_HEADER, DESCRIBE_PATH, Request, checksum
from ppdet_lite.redaction import TOKEN_VARIABLE
from ppdet_lite.transforms import HostBatch

logger = logging.getLogger(__name__)

T = TypeVar("T")

MIN_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 1.0, 60.0
_TIMEOUT = urllib3.Timeout(connect=5, read=300)
_RETRY = urllib3.Retry(1, allowed_methods=None, respect_retry_after_header=False)
_MAX_BATCH_BYTES, _MAX_TEXT_BYTES = 2**31, 2**24
_MAX_CONNECTIONS = 64
_REMEDY = (
    "Start it with this run's version, config, data and overrides, or take it out of "
    "TrainReader.servers."
)


class Failure(Exception):
    """A server gave no usable answer. The message says why."""


class Refusal(Failure):
    """A server works, but not for this run."""


class Server:
    """Requests run in threads of their own. All methods are for the loader's thread."""

    def __init__(
        self, address: str, first: Request, description: Description, accepts_fake_data: bool
    ) -> None:
        self.address = address
        self.workers = 1
        self.seconds = math.inf  # that its answers have lately taken
        self.last_asked = 0.0
        self.reported: str | None = None  # why it is passed over
        self._first, self._description = first, description
        self._accepts_fake_data = accepts_fake_data
        self._url = address if "://" in address else f"http://{address}"
        self._http = urllib3.PoolManager(maxsize=_MAX_CONNECTIONS, timeout=_TIMEOUT, retries=_RETRY)
        self._token = os.environ.get(TOKEN_VARIABLE, "")
        self._id: str | None = None  # None while it is passed over
        self._check: Future[tuple[str, int]] | None = None
        self._pause, self._next_check = MIN_PAUSE_SECONDS, 0.0

    def poll(self) -> bool:
        """Whether it may be asked for batches. If not, it is checked from time to time."""
        if self._check and self._check.done():
            check, self._check = self._check, None
            if error := check.exception():
                is_news = self.reported is None or isinstance(error, Refusal)
                self.pass_over(str(error) if is_news else self.reported or "")
            else:
                (self._id, self.workers), self.reported = check.result(), None
                logger.info("Using the data server %s (workers: %d).", self.address, self.workers)
        elif self._id is None and not self._check and time.monotonic() >= self._next_check:
            self.start_check()
        return self._id is not None

    def pass_over(self, reason: str) -> None:
        """The pause doubles with each failure, and shrinks with each batch."""
        self._id, self.seconds = None, math.inf
        self._next_check = time.monotonic() + self._pause
        self._pause = min(2 * self._pause, MAX_PAUSE_SECONDS)
        self.report(reason)

    def report(self, reason: str) -> None:
        if reason != self.reported:
            logger.warning(
                "The data server %s is passed over: %s.", self.address, reason.rstrip(".")
            )
        self.reported = reason

    def start_check(self) -> Future[tuple[str, int]]:
        self._check = self._in_thread(self._describe)
        return self._check

    def start_batch(self, request: Request, paths: tuple[Path, ...]) -> Future[HostBatch]:
        body = replace(request, server_id=self._id or "").to_json()
        self.last_asked = time.monotonic()
        return self._in_thread(lambda: self._fetch(body, paths))

    def disconnect(self) -> None:
        self._http.clear()

    def _describe(self) -> tuple[str, int]:
        reply = json.loads(self._post(DESCRIBE_PATH, self._first.to_json(), _MAX_TEXT_BYTES))
        if found := difference(self._description, reply["description"]):
            raise Refusal(f"{found}. {_REMEDY}")
        if reply["fake_data"] and not self._accepts_fake_data:
            raise Refusal("it repeats one batch, for benchmarks. Start it without --fake_data.")
        return str(reply["id"]), max(int(reply["workers"]), 1)

    def _fetch(self, body: bytes, paths: tuple[Path, ...]) -> HostBatch:
        start = time.monotonic()
        batch = decode(self._post(BATCH_PATH, body, _MAX_BATCH_BYTES), paths)
        seconds = time.monotonic() - start
        self.seconds = seconds if math.isinf(self.seconds) else 0.8 * self.seconds + 0.2 * seconds
        self._pause = max(0.98 * self._pause, MIN_PAUSE_SECONDS)
        return batch

    def _post(self, path: str, body: bytes, max_bytes: int) -> bytes:
        login = base64.b64encode(b":" + os.fsencode(self._token)).decode()
        headers = {"Authorization": f"Basic {login}", "Content-Type": "application/json"}
        with self._http.request(
            "POST", self._url + path, body, headers=headers, redirect=False, preload_content=False
        ) as response:
            size = int(response.headers["Content-Length"])
            if not 0 <= size <= max_bytes or "Transfer-Encoding" in response.headers:
                raise Failure("its reply is too large")
            data = response.read(decode_content=False)
        if response.status in (401, 403):
            raise Refusal(f"it needs a token. Set {TOKEN_VARIABLE} to the server's.")
        if response.status != 200:
            text = f"it answered {response.status}, {str(json.loads(data)['error'])[:400]!r}"
            raise Refusal(f"{text}. {_REMEDY}") if response.status in (400, 422) else Failure(text)
        if response.headers.get(CHECKSUM_HEADER) != checksum(body, data):
            raise Failure("its reply is damaged")
        return data

    def _in_thread(self, request: Callable[[], T]) -> Future[T]:
        """An executor's threads would keep the process from ending while a server hangs."""
        future: Future[T] = Future()

        def run() -> None:
            try:
                future.set_result(request())
            except Exception as error:
                future.set_exception(self._as_failure(error))

        threading.Thread(target=run, name="data server", daemon=True).start()
        return future

    def _as_failure(self, error: Exception) -> Failure:
        if isinstance(error, urllib3.exceptions.HTTPError | OSError):
            return Failure("it does not answer")
        return error if isinstance(error, Failure) else Failure("its reply is malformed")
