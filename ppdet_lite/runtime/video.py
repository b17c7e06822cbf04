"""Predicting over a video file or a camera."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import cv2
from numpy.typing import NDArray

from ppdet_lite.errors import DataError, UserError
from ppdet_lite.runtime.chatter import without_native_chatter
from ppdet_lite.runtime.image_files import Outputs, write_records
from ppdet_lite.runtime.predictor import Predictor
from ppdet_lite.runtime.results import Result

logger = logging.getLogger(__name__)

_FFMPEG_QUIET = "-8"
_RATE_IF_UNKNOWN = 30.0
_LEAST_SHARE_READ = 0.9  # a container's frame count is only an estimate


def predict_video(
    predictor: Predictor,
    source: Path | int,
    outputs: Outputs,
    on_result: Callable[[Result], None] | None = None,
) -> None:
    """Predict on each frame of a file, or of the camera with this number, and write `outputs`.

    A result's `image_id` is its frame's number. Ctrl-C ends a recording, and keeps it.
    """
    is_camera = isinstance(source, int)
    target = outputs.folder / ("output.mp4" if isinstance(source, int) else f"{source.stem}.mp4")
    if outputs.save_images and isinstance(source, Path) and target.resolve() == source.resolve():
        raise UserError(f"The result would replace {source}. Choose another --output_dir.")
    records, frames, writer = [], 0, None
    with ExitStack() as opened:
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", _FFMPEG_QUIET)
        with without_native_chatter():
            capture = _open(source)
        opened.callback(capture.release)
        rate, stated = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
        results = opened.enter_context(closing(predictor.predict(_frames(capture))))
        try:
            for result in results:
                frames += 1
                if on_result:
                    on_result(result)
                if outputs.save_results:
                    records += result.above(outputs.save_threshold).to_coco()
                if outputs.save_images:
                    picture = cv2.cvtColor(result.draw(outputs.draw_threshold), cv2.COLOR_RGB2BGR)
                    if writer is None:
                        writer = _writer(target, rate, picture)
                        opened.callback(writer.release)
                    writer.write(picture)
        except KeyboardInterrupt:
            if not is_camera:
                raise
    if writer is not None:
        logger.info("Saved %d frames: %s", frames, target)
    if outputs.save_results:
        write_records(records, outputs.folder)
    if not frames and is_camera:
        raise DataError(f"Camera {source} gave no picture. Is another program using it?")
    if not is_camera and frames < max(1, int(_LEAST_SHARE_READ * stated)):
        raise DataError(f"{source} ends after {frames} of {stated:.0f} frames. Is it damaged?")


def _open(source: Path | int) -> cv2.VideoCapture:
    if isinstance(source, int):
        capture = cv2.VideoCapture(source)
        problem = f"Camera {source} cannot be opened. Check --camera_id and your permissions."
    elif source.is_file():
        capture = cv2.VideoCapture(str(source.absolute()))
        problem = f"{source} is not a video that can be read. Convert it to MP4."
    else:
        raise DataError(f"{source.absolute()} is not a file. Check the path.")
    if not capture.isOpened():
        raise DataError(problem)
    return capture


def _frames(capture: cv2.VideoCapture) -> Iterator[NDArray[Any]]:
    while (frame := capture.read())[0]:
        yield cv2.cvtColor(frame[1], cv2.COLOR_BGR2RGB)


def _writer(path: Path, rate: float, picture: NDArray[Any]) -> cv2.VideoWriter:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as cause:
        raise DataError(f"{path} cannot be written: {cause.strerror}. Choose another.") from None
    height, width = picture.shape[:2]
    codec = cv2.VideoWriter.fourcc(*"mp4v")
    rate = round(rate, 2) if rate > 0 else _RATE_IF_UNKNOWN  # MPEG-4 refuses finer rates
    writer = cv2.VideoWriter(str(path.absolute()), codec, rate, (width, height))
    if not writer.isOpened():
        raise DataError(f"{path} cannot be written. Choose another --output_dir.")
    return writer
