"""Run the images of concurrent requests in shared batches."""

from __future__ import annotations

import asyncio
import contextvars
import io
import logging
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from prometheus_client import Histogram
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from ppdet_lite.errors import DataError
from ppdet_lite.runtime import Predictor
from ppdet_lite.serving.limits import Limits
from ppdet_lite.tasks import Result
from ppdet_lite.transforms import read_image
from ppdet_lite.transforms.formats import read_header

logger = logging.getLogger(__name__)

T = TypeVar("T")
Image = bytes | NDArray[np.uint8]
"""A file's content, or RGB pixels."""

_NAME = Path("upload")
_THREADS = 2  # one decodes its batch, or fills idle cores, while the other runs the network


@dataclass(eq=False)
class _Job:
    image: Image
    pixels: int
    threshold: float
    reply: Callable[[Result], Any]
    future: Future[Any] = field(default_factory=Future)


class Batcher:
    """A batch is whatever is waiting when a thread comes free, so a lone request never waits.

    Images wait encoded, and a batch has at most `max_pixels`, so few pixels are ever in memory.
    """

    def __init__(self, predictor: Predictor, limits: Limits, batch_sizes: Histogram) -> None:
        self.predictor, self.limits, self._batch_sizes = predictor, limits, batch_sizes
        self._waiting: deque[_Job] = deque()
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(_THREADS, "batch")
        self._busy_threads = 0

    async def predict(
        self, images: Sequence[Image], threshold: float, reply: Callable[[Result], T]
    ) -> list[T]:
        """What `reply` makes of each image's result. It is called in the batch's thread."""
        jobs = await run_in_threadpool(
            lambda: [_Job(image, self._count_pixels(image), threshold, reply) for image in images]
        )
        with self._lock:
            self._waiting.extend(jobs)
            for _ in range(min(len(jobs), _THREADS - self._busy_threads)):
                self._busy_threads += 1
                self._threads.submit(contextvars.copy_context().run, self._work)
        outcomes = await asyncio.gather(*(asyncio.wrap_future(job.future) for job in jobs))
        for outcome in outcomes:
            if isinstance(outcome, HTTPException):
                raise HTTPException(outcome.status_code, outcome.detail)
        return outcomes

    def _count_pixels(self, image: Image) -> int:
        height, width = _stated_size(image) if isinstance(image, bytes) else image.shape[:2]
        if min(height, width) < 1:
            raise HTTPException(400, "The image has no pixels.")
        self.limits.check_pixels(height, width)
        return height * width

    def _work(self) -> None:
        while batch := self._next_batch():
            self._run(batch)

    def _next_batch(self) -> list[_Job]:
        batch: list[_Job] = []
        room = self.limits.max_pixels
        with self._lock:
            while self._waiting and len(batch) < self.predictor.batch_size:
                if (room := room - self._waiting[0].pixels) < 0:
                    break
                if (job := self._waiting.popleft()).future.set_running_or_notify_cancel():
                    batch.append(job)
            if not batch:
                self._busy_threads -= 1
        return batch

    def _run(self, batch: list[_Job]) -> None:
        """A failure is an outcome like any other: its traceback would keep the pixels alive."""
        try:
            if not (readable := [job for job in batch if self._decode(job)]):
                return
            predictor = self.predictor.above(min(job.threshold for job in readable))
            results = list(predictor.predict([job.image for job in readable]))
            self._batch_sizes.observe(len(readable))
            for job, result in zip(readable, results, strict=True):
                outcome, job.image = job.reply(result.above(job.threshold)), b""
                job.future.set_result(outcome)
        except Exception:
            unanswered = [job for job in batch if not job.future.done()]
            if len(batch) == 1:
                logger.exception("The model failed on an image.")
                text = "The model failed on this image. The server's log says why."
                batch[0].future.set_result(HTTPException(500, text))
            else:  # one image must not fail the others
                for job in unanswered:
                    self._run([job])

    def _decode(self, job: _Job) -> bool:
        if isinstance(job.image, bytes):
            try:
                job.image = read_image(_NAME, self.predictor.pipeline.pixel_scale, job.image)
            except DataError as error:
                job.future.set_result(HTTPException(400, str(error)))
        return not job.future.done()


def _stated_size(file: bytes) -> tuple[int, int]:
    try:
        height, width = read_header(io.BytesIO(file), _NAME).stored_size
        return int(height), int(width)
    except Exception:  # parsers raise many kinds of error on damaged bytes
        raise HTTPException(
            400, "This is not a JPEG, PNG, BMP, WebP, TIFF, GIF or PNM image, or is damaged."
        ) from None
