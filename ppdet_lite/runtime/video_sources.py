"""Read the frames of a video file, or images as frames."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.datasets import find_images
from ppdet_lite.errors import DataError, import_extra

_MAX_MISSING_FRACTION, _MAX_MISSING_SECONDS = 0.1, 5

Frame = tuple[Any, float | None]
"""An upright image, and its time in seconds if it has one."""


class Video(ABC):
    """Frames that can be read once. The attributes are final once the first has been read."""

    path: Path | None = None
    fps = Fraction(30)
    pixel_aspect = Fraction(1)
    problem: str | None = None

    @abstractmethod
    def __iter__(self) -> Iterator[Frame]: ...

    def close(self) -> None:  # noqa: B027  Not every video holds something open.
        pass


class VideoFile(Video):
    """Yields every frame that can be decoded. Afterwards, `problem` describes any damage."""

    def __init__(self, path: Path) -> None:
        self._av = import_extra("av", "video")
        self.path = path
        self._is_damaged = False
        if not path.is_file():
            raise DataError(f"{path.absolute()} is not a file. Check the path.")
        try:
            # An absolute path, since FFmpeg reads the text before a colon as a protocol.
            self._container = self._av.open(str(path.absolute()), metadata_errors="replace")
        except self._av.FFmpegError as error:
            raise DataError(
                f"{path} is not a video that can be read: {error.strerror}. Convert it to MP4."
            ) from None
        self._stream = self._container.streams.best("video")
        if self._stream is None or self._stream.codec_context is None:
            self.close()
            raise DataError(f"{path} is not a video: it has no video track that can be decoded.")
        self.fps = self._stream.guessed_rate or self.fps
        self.pixel_aspect = self._stream.sample_aspect_ratio or Fraction(1)

    def close(self) -> None:
        self._container.close()

    def __iter__(self) -> Iterator[Frame]:
        count, matrix = 0, None
        for count, frame in enumerate(self._decode(), 1):
            if count == 1 and (tag := frame.side_data.get("DISPLAYMATRIX")) is not None:
                matrix = np.frombuffer(bytes(tag), np.int32).reshape(3, 3)[:2, :2]
                if _is_sideways(matrix):
                    self.pixel_aspect = 1 / self.pixel_aspect
            image = frame.to_ndarray(format="rgb24")
            yield image if matrix is None else _apply_display_matrix(image, matrix), frame.time
        if not count:
            self.problem = f"{self.path} has no frame that can be decoded. Is it damaged?"
        elif self._is_damaged:
            stated = f" of {self._stream.frames}" if self._stream.frames > count else ""
            self.problem = (
                f"{self.path} is damaged or cut short. {count}{stated} frames could be decoded, "
                "and their results are kept. For the rest, copy the file again."
            )

    def _decode(self) -> Iterator[Any]:
        has_started = False  # earlier errors only mean that the file does not start at a key frame
        for packet in self._packets():
            try:
                frames = packet.decode()
            except self._av.FFmpegError:
                self._is_damaged |= has_started
                continue
            for frame in frames:
                self._is_damaged |= has_started and frame.is_corrupt
                has_started = True
                yield frame

    def _packets(self) -> Iterator[Any]:
        """The video's packets. The other tracks are read too, to see where the file ends."""
        end, longest_gap, is_truncated = 0.0, 0.0, False
        try:
            for packet in self._container.demux():
                if packet.size:
                    is_truncated = packet.is_corrupt
                if packet.pts is not None:
                    packet_end = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                    end, longest_gap = max(end, packet_end), max(longest_gap, packet_end - end)
                if packet.stream is self._stream:
                    yield packet
        except self._av.FFmpegError:
            is_truncated = True
        # The Matroska demuxer reports no error for a truncated file.
        if "matroska" in self._container.format.name and self._container.duration:
            stated = self._container.duration / self._av.time_base
            allowed = min(_MAX_MISSING_FRACTION * stated, _MAX_MISSING_SECONDS)
            is_truncated |= end + longest_gap < stated - allowed
        self._is_damaged |= is_truncated


class Images(Video):
    """Images as the frames of a video. They are anything that a `Predictor` reads."""

    def __init__(self, images: Iterable[Any], path: Path | None = None) -> None:
        self._images, self.path = images, path

    @classmethod
    def in_folder(cls, folder: Path) -> Images:
        """In the order of the numbers in their names, so that 9.jpg comes before 10.jpg."""

        def by_numbers(path: Path) -> list[Any]:
            parts = re.split(r"(\d+)", str(path))
            return [int(part) if index % 2 else part for index, part in enumerate(parts)]

        return cls(sorted(find_images(folder), key=by_numbers), folder)

    def __iter__(self) -> Iterator[Frame]:
        return ((image, None) for image in self._images)


def _is_sideways(matrix: NDArray[Any]) -> bool:
    return bool(abs(matrix[0, 1]) > abs(matrix[0, 0]))


def _apply_display_matrix(image: NDArray[Any], matrix: NDArray[Any]) -> NDArray[Any]:
    """Apply a display matrix, which maps (x, y) to (x, y) @ matrix: 90° rotations and flips."""
    if _is_sideways(matrix):
        image, matrix = image.swapaxes(0, 1), matrix[::-1]
    step_x, step_y = np.where(matrix.diagonal() < 0, -1, 1)
    return image[::step_y, ::step_x]
