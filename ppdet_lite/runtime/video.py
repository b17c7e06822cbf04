"""Predict on a video file, a camera or a stream, and save the drawn video and the result files."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from fractions import Fraction
from numbers import Real
from pathlib import Path
from typing import Any

from ppdet_lite.errors import DataError, UserError
from ppdet_lite.files import expand_home
from ppdet_lite.outputs import Opener, OutputFiles, unused_paths
from ppdet_lite.runtime.live import Camera, LiveVideo, Stream
from ppdet_lite.runtime.predictor import Predictor
from ppdet_lite.runtime.sources import is_live, is_one_source
from ppdet_lite.runtime.video_sources import Images, Video, VideoFile
from ppdet_lite.runtime.video_writing import video_writer
from ppdet_lite.runtime.writers import OnResult, Outputs, write_results
from ppdet_lite.tasks import Result

_MAX_PAUSE = 3600  # in seconds; a longer gap in a file is taken for a jump in the timestamps
_FRAME_RATES = (0.001, 10_000)

VideoSource = str | os.PathLike[str] | int | Iterable[Any]
"""A video file, a folder of frames, an RTSP address, a camera's number, or images in order."""


def open_video(source: VideoSource, frame_rate: float | None = None) -> Video:
    """`frame_rate` is for images, which have no times."""
    path = expand_home(source) if isinstance(source, str | os.PathLike) else None
    if is_live(source) or (path and not os.path.isdir(path)):  # noqa: PTH112  It never raises.
        if frame_rate is not None:
            raise UserError("--frame_rate has no effect on a video, which has times. Leave it out.")
        if isinstance(source, int):
            return Camera(source)
        return Stream(str(source)) if is_live(source) or not path else VideoFile(path)
    if not path and is_one_source(source):
        raise UserError("One image is not a video. Give a list or a generator of all the frames.")
    images = Images.in_folder(path) if path else Images(source)  # type: ignore[arg-type]
    images.fps = checked_frame_rate(frame_rate)
    return images


def checked_frame_rate(rate: float | None) -> Fraction:
    low, high = _FRAME_RATES
    if rate is not None and not (isinstance(rate, Real) and low <= rate <= high):
        raise UserError(f"--frame_rate is {rate!r}, but must be from {low} to {high}.")
    return Video.fps if rate is None else Fraction(float(rate)).limit_denominator(1001)


def frame_results(predictor: Predictor, video: Video) -> Generator[Result, None, None]:
    """Each frame's result, with its number and its time. Its `image_id` is its number too."""
    times: deque[float] = deque()  # of the frames that are read but not yet predicted

    def images() -> Iterator[Any]:
        for image, seconds in _timed(video):
            times.append(seconds)
            yield image

    # `predict` reads ahead and fills batches, which would leave a live frame waiting.
    is_waiting = isinstance(video, LiveVideo)
    results = (predictor(one) for one in images()) if is_waiting else predictor.predict(images())
    with closing(results):
        for frame, result in enumerate(results):
            found = replace(result.unclipped, image_id=frame)
            yield replace(result, unclipped=found, frame=frame, time=times.popleft())


def video_results(
    predictor: Predictor, source: VideoSource, frame_rate: float | None = None
) -> Generator[Result, None, None]:
    """Each frame's result. A damaged file raises DataError after the frames that can be read."""
    with (
        closing(open_video(source, frame_rate)) as video,
        closing(frame_results(predictor, video)) as results,
    ):
        for result in results:
            yield replace(result, source=result.source or video.path)
    if video.problem:
        raise DataError(video.problem)


def predict_video(
    predictor: Predictor,
    source: Path | str | int,
    outputs: Outputs,
    on_result: OnResult | None = None,
) -> None:
    """Predict on each frame of a file, an RTSP stream or the camera with this number."""
    records, stale = outputs.record_paths(predictor.task)
    movies = [outputs.folder / movie_name(source)] if outputs.save_images else []
    paths, open_file = reserve_paths([*records, *movies], source, beside=stale)
    threshold = predictor.resolve_threshold(outputs.draw_threshold)
    with closing(open_video(source)) as video, ending_on_ctrl_c(video):
        stale = [] if is_live(source) else stale
        writers = outputs.record_writers(predictor, paths[: len(records)], stale, open_file)
        writers += [video_writer(one, open_file, video, threshold) for one in paths[len(records) :]]
        write_results(frame_results(predictor, video), writers, on_result)
    if video.problem:
        raise DataError(video.problem)


def movie_name(source: VideoSource) -> str:
    is_path = isinstance(source, str | os.PathLike) and not is_live(source)
    return f"{(is_path and Path(str(source)).stem) or 'output'}.mp4"


def reserve_paths(
    paths: Sequence[Path], *sources: object, beside: Sequence[Path] = ()
) -> tuple[list[Path], Opener]:
    """Check where a video's results go, and return those paths and the way to open them.

    A recording cannot be repeated, so it replaces no file: its names, and `beside`, are unused.
    """
    files = OutputFiles()
    if any(map(is_live, sources)):
        unused = unused_paths([*paths, *beside])[: len(paths)]
        files.check(unused)
        return unused, files.create
    files.check(paths, [expand_home(one) for one in sources if isinstance(one, str | os.PathLike)])
    return list(paths), files.open


@contextmanager
def ending_on_ctrl_c(video: Video) -> Iterator[None]:
    """Ctrl-C is the usual end of a live source, and interrupts any other."""
    try:
        yield
    except KeyboardInterrupt:
        if not isinstance(video, LiveVideo):
            raise


def _timed(video: Video) -> Iterator[tuple[Any, float]]:
    """Times that rise from 0. One that is missing or implausible is extrapolated."""
    is_recording = isinstance(video, LiveVideo)
    start, last = None, 0.0
    for number, (image, stated) in enumerate(video):
        if not number:
            start = stated
        elif stated is None or start is None:
            last += 1 / video.fps
        elif is_recording:
            last = max(stated - start, last + 0.001)
        else:
            is_plausible = last < stated - start <= last + _MAX_PAUSE
            last = stated - start if is_plausible else last + 1 / video.fps
        yield image, last
