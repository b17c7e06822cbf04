"""Save drawn results as a video that browsers can play."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.errors import import_extra
from ppdet_lite.outputs import Opener, OutputError, unused_paths
from ppdet_lite.runtime.live import LiveVideo
from ppdet_lite.runtime.video_sources import Video
from ppdet_lite.runtime.writers import OnResult
from ppdet_lite.tasks import Result

logger = logging.getLogger(__name__)

_TICKS_PER_SECOND = 90_000
_BT_601 = 6  # FFmpeg's number for the colour matrix that it uses to convert from RGB
# A recording is flushed every second, so that it still plays after a kill or a full disk.
_FRAGMENTED = {"movflags": "hybrid_fragmented", "frag_duration": "1000000", "flush_packets": "1"}
_RECORDING_SECONDS = 3600  # an MP4's index stays in memory until its file is closed


@contextmanager
def video_writer(
    path: Path, open_file: Opener, video: Video, threshold: float | None = None
) -> Iterator[OnResult]:
    """A live source goes on in a new file each hour."""
    with ExitStack() as stack:
        encoder = None

        def add(result: Result) -> None:
            nonlocal encoder
            seconds = result.time or 0.0
            if encoder is None:
                encoder = stack.enter_context(_encoding(path, open_file, video, seconds))
            elif isinstance(video, LiveVideo) and seconds - encoder.start >= _RECORDING_SECONDS:
                stack.close()
                [following] = unused_paths([path])
                encoder = stack.enter_context(_encoding(following, open_file, video, seconds))
            encoder.add(result.draw(threshold), seconds)

        yield add


@contextmanager
def _encoding(path: Path, open_file: Opener, video: Video, start: float) -> Iterator[_Encoder]:
    av = import_extra("av", "video")
    options = _FRAGMENTED if isinstance(video, LiveVideo) else {"movflags": "faststart"}
    try:
        with (
            open_file(path) as file,
            av.open(str(Path(file.name).absolute()), "w", "mp4", options) as container,
        ):
            yield (encoder := _Encoder(container, video, start))
            encoder.flush()
    except av.FFmpegError as error:
        raise OutputError(
            f"{path} cannot be encoded: {error.strerror}. Add --save_images False."
        ) from None
    logger.info("Saved %d frames: %s", encoder.count, path)


class _Encoder:
    """Encodes RGB frames as H.264 that browsers can play, and keeps their timestamps."""

    def __init__(self, container: Any, video: Video, start: float) -> None:
        self._container, self.start = container, start
        # With B-frames, an MP4 file states a wrong duration when the frame rate varies.
        self._stream = container.add_stream("libx264", video.fps, {"preset": "veryfast", "bf": "0"})
        codec = self._stream.codec_context
        codec.pix_fmt, codec.colorspace = "yuv420p", _BT_601
        codec.sample_aspect_ratio = video.pixel_aspect
        codec.time_base = self._stream.time_base = Fraction(1, _TICKS_PER_SECOND)
        self._duration = max(1, round(_TICKS_PER_SECOND / video.fps))
        self._last_pts = -1
        self.count = 0

    def add(self, image: NDArray[np.uint8], seconds: float) -> None:
        height, width = image.shape[:2]
        image = np.pad(image, ((0, height % 2), (0, width % 2), (0, 0)), "edge")  # for yuv420p
        if not self.count:
            self._stream.height, self._stream.width = image.shape[:2]
        frame = import_extra("av", "video").VideoFrame.from_ndarray(image, format="rgb24")
        ticks = round((seconds - self.start) * _TICKS_PER_SECOND)
        frame.pts = self._last_pts = max(ticks, self._last_pts + 1)
        frame.duration, frame.time_base = self._duration, self._stream.codec_context.time_base
        self._container.mux(self._stream.encode(frame))
        self.count += 1

    def flush(self) -> None:
        self._container.mux(self._stream.encode(None))
