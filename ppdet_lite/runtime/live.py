"""Read a camera or an RTSP stream, which does not wait for a slow model and may fail."""

from __future__ import annotations

import contextvars
import logging
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from fractions import Fraction
from functools import partial
from typing import Any

import cv2
from numpy.typing import NDArray

from ppdet_lite.errors import DataError, import_extra
from ppdet_lite.redaction import redacted
from ppdet_lite.runtime.native_io import capture_stderr
from ppdet_lite.runtime.video_sources import Frame, Video

logger = logging.getLogger(__name__)

_TIMEOUTS = (15.0, 5.0)  # in seconds: to connect, and for each packet
_RETRY_SECONDS = 0.5
_MAX_CLOCK_ERROR = 2  # in seconds; past this, a stream's timestamps have jumped
_POLL_SECONDS = 0.2  # on Windows, Ctrl-C does not interrupt a wait

_Undecoded = tuple[Callable[[], NDArray[Any]], float]
"""A function that gives RGB pixels, so that a dropped frame is never converted, and their time."""


class LiveVideo(Video):
    """A thread reads all frames, and keeps only the newest. It reconnects until it is closed.

    A source that never gave a frame is not tried again, since its address is probably wrong.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._newest: _Undecoded | None = None
        self._error: BaseException | None = None
        self._changed, self._closed = threading.Condition(), threading.Event()
        run = contextvars.copy_context().run  # so that the thread logs to the caller's run
        self._thread = threading.Thread(target=run, args=[self._read], name="live", daemon=True)
        self._thread.start()

    @abstractmethod
    def _connect(self) -> Generator[_Undecoded, None, None]:
        """The frames of one connection, timed by `time.monotonic`. Raises DataError."""

    def close(self) -> None:
        self._closed.set()
        self._thread.join(_TIMEOUTS[1])

    def __iter__(self) -> Iterator[Frame]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._newest or self._error, _POLL_SECONDS)
                newest, self._newest, error = self._newest, None, self._error
            if newest:
                yield newest[0](), newest[1]
            elif error:
                raise error

    def _read(self) -> None:
        try:
            self._read_and_reconnect()
        except BaseException as error:
            with self._changed:
                self._error = error
                self._changed.notify()

    def _read_and_reconnect(self) -> None:
        has_worked = is_lost = False
        while not self._closed.is_set():
            try:
                with closing(self._connect()) as frames:
                    for frame in frames:
                        if self._closed.is_set():
                            return
                        if is_lost:
                            logger.info("%s is back.", self.name)
                        has_worked, is_lost = True, False
                        with self._changed:
                            self._newest = frame
                            self._changed.notify()
                raise DataError(f"{self.name} gave no picture. Is another program using it?")
            except DataError:
                if not has_worked:
                    raise
            if not is_lost:
                logger.warning("%s is lost. Trying to reconnect, until Ctrl-C.", self.name)
            is_lost = True
            self._closed.wait(_RETRY_SECONDS)


class Stream(LiveVideo):
    """An RTSP stream, over TCP so that no part of a frame is lost."""

    def __init__(self, url: str) -> None:
        self._av, self._url = import_extra("av", "video"), url
        super().__init__(redacted(url))

    def _connect(self) -> Generator[_Undecoded, None, None]:
        options = {"rtsp_transport": "tcp", "allowed_media_types": "video", "fflags": "nobuffer"}
        try:
            with self._av.open(
                self._url, options=options, timeout=_TIMEOUTS, metadata_errors="replace"
            ) as container:
                for stream in container.streams.video[:1]:
                    self.fps = stream.guessed_rate or self.fps
                    self.pixel_aspect = stream.sample_aspect_ratio or self.pixel_aspect
                    yield from self._timed(self._decode(container.demux(stream)))
        except self._av.FFmpegError as error:
            raise DataError(
                f"{self.name} cannot be read: {error.strerror}. Check the address and the password."
            ) from None

    def _decode(self, packets: Iterator[Any]) -> Iterator[Any]:
        for packet in packets:
            try:
                yield from (frame for frame in packet.decode() if not frame.is_corrupt)
            except self._av.InvalidDataError:  # as before the first key frame
                continue

    def _timed(self, frames: Iterator[Any]) -> Iterator[_Undecoded]:
        """The stream's timestamps are free of the network's jitter, but start anywhere."""
        offset = -float("inf")
        for frame in frames:
            now, stated = time.monotonic(), frame.time or 0
            if frame.time is None or abs(stated + offset - now) > _MAX_CLOCK_ERROR:
                offset = now - stated
            yield partial(frame.to_ndarray, format="rgb24"), stated + offset


class Camera(LiveVideo):
    """A camera. OpenCV opens it by its number on every system, and chooses a mode that it has."""

    def __init__(self, number: int) -> None:
        self._number = number
        super().__init__(f"Camera {number}")

    def _connect(self) -> Generator[_Undecoded, None, None]:
        with capture_stderr():
            capture = cv2.VideoCapture(self._number)
        try:
            if not capture.isOpened():
                raise DataError(
                    f"{self.name} cannot be opened. Check --camera_id and your permissions."
                )
            if (fps := capture.get(cv2.CAP_PROP_FPS)) >= 1:
                self.fps = Fraction(fps).limit_denominator(1001)
            while (read := capture.read())[0]:
                yield partial(cv2.cvtColor, read[1], cv2.COLOR_BGR2RGB), time.monotonic()
        finally:
            capture.release()
