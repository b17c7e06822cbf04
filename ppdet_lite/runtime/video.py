"""Predicting over a video file or a camera."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.errors import DataError, import_extra
from ppdet_lite.outputs import OutputError, OutputFiles, unused_paths
from ppdet_lite.runtime.predictor import Predictor
from ppdet_lite.runtime.saving import Opener, Outputs, Writer, record_writer, save_each
from ppdet_lite.runtime.thresholds import resolve_threshold
from ppdet_lite.runtime.video_sources import Camera, VideoFile
from ppdet_lite.tasks import Result

logger = logging.getLogger(__name__)

_TICKS_A_SECOND = 90_000
_LONGEST_PAUSE = 3600 * _TICKS_A_SECOND  # a longer one is a jump in the timestamps
_BT_601 = 6  # FFmpeg's number for the matrix with which it converts from RGB
# A recording reaches the disk a second at a time, so that it plays after a kill or a full disk.
_FRAGMENTS = {"movflags": "hybrid_fragmented", "frag_duration": "1000000", "flush_packets": "1"}


def predict_video(
    predictor: Predictor,
    source: Path | int,
    outputs: Outputs,
    on_result: Callable[[Result], None] | None = None,
) -> None:
    """Predict on each frame of a file, or of the camera with this number, and write `outputs`.

    A result's `image_id` is its frame's number. Ctrl-C ends a recording, which takes the next
    free names since it cannot be made again.
    """
    folder, is_camera = OutputFiles(), isinstance(source, int)
    name = "output.mp4" if isinstance(source, int) else f"{source.stem}.mp4"
    paths = outputs.record_paths(predictor.task)
    records = len(paths)
    if outputs.save_images:
        paths.append(outputs.folder / name)
    if is_camera:
        paths = unused_paths(paths)
    folder.check(paths, inputs=[] if isinstance(source, int) else [source])
    open_file = folder.create if is_camera else folder.open
    times: deque[float | None] = deque()  # of the frames between decoding and saving

    def images() -> Iterator[NDArray[Any]]:
        for image, seconds in video:
            if outputs.save_images:
                times.append(seconds)
            yield image

    with closing(Camera(source) if isinstance(source, int) else VideoFile(source)) as video:
        writers = []
        if outputs.save_results:
            writers.append(
                record_writer(paths[:records], open_file, outputs.least_saved(predictor))
            )
        if outputs.save_images:
            threshold = resolve_threshold(predictor, outputs.draw_threshold)
            writers.append(_video_writer(paths[-1], open_file, video, times, threshold))
        try:
            save_each(predictor.predict(images()), writers, on_result)
        except KeyboardInterrupt:
            if not is_camera:
                raise
    if video.problem:
        raise DataError(video.problem)


def _video_writer(
    path: Path,
    open_file: Opener,
    video: VideoFile | Camera,
    times: deque[float | None],
    threshold: float,
) -> Writer:
    """H.264 in MP4, which browsers play. Each frame keeps its time."""
    av = import_extra("av", "video")
    result = yield
    layout = _FRAGMENTS if isinstance(video, Camera) else {"movflags": "faststart"}
    step = max(1, round(_TICKS_A_SECOND / video.rate))
    start, tick, count = times[0], -step, 0
    try:
        with (
            open_file(path) as file,
            av.open(str(Path(file.name).absolute()), "w", "mp4", layout) as container,
        ):
            stream = _add_stream(container, video, _even(result.image).shape)
            with suppress(GeneratorExit):
                while True:
                    picture = _even(result.draw(threshold))
                    frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
                    tick = _next_tick(times.popleft(), start, tick, step)
                    frame.pts, frame.duration = tick, step
                    frame.time_base = stream.codec_context.time_base
                    container.mux(stream.encode(frame))
                    count += 1
                    result = yield
            container.mux(stream.encode(None))
    except av.FFmpegError as error:
        raise OutputError(
            f"{path} cannot be encoded: {error.strerror}. Add --save_images False."
        ) from None
    logger.info("Saved %d frames: %s", count, path)


def _add_stream(container: Any, video: VideoFile | Camera, shape: tuple[int, ...]) -> Any:
    # Without B-frames, MP4 states the right duration at a varying frame rate.
    options = {"preset": "veryfast", "bf": "0"}
    stream = container.add_stream("libx264", video.rate, options)
    codec = stream.codec_context
    codec.height, codec.width = shape[:2]
    codec.pix_fmt, codec.colorspace = "yuv420p", _BT_601
    codec.sample_aspect_ratio = video.pixel_aspect
    codec.time_base = stream.time_base = Fraction(1, _TICKS_A_SECOND)
    return stream


def _even(image: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """H.264 for browsers needs an even height and width."""
    height, width = image.shape[:2]
    return np.pad(image, ((0, height % 2), (0, width % 2), (0, 0)), "edge")


def _next_tick(seconds: float | None, start: float | None, previous: int, step: int) -> int:
    """A frame's own time, or one `step` after the previous if it has none that can be right."""
    if seconds is not None and start is not None:
        own = round((seconds - start) * _TICKS_A_SECOND)
        if previous < own <= previous + _LONGEST_PAUSE:
            return own
    return previous + step
