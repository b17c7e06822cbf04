"""Run a model on images, a video or a camera."""

from __future__ import annotations

import itertools
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

from ppdet_lite.datasets import find_images
from ppdet_lite.datasets.classes import COCO_IDS
from ppdet_lite.datasets.writers import WRITERS, WrittenFormat
from ppdet_lite.errors import DataError, UserError
from ppdet_lite.files import read_text
from ppdet_lite.jobs import job
from ppdet_lite.logs import package_log
from ppdet_lite.outputs import OutputFiles
from ppdet_lite.runtime import Outputs, Predictor, Source, predict_files, predict_video
from ppdet_lite.runtime.label_files import LabelFolder
from ppdet_lite.runtime.sources import is_live, is_video
from ppdet_lite.runtime.video import video_results
from ppdet_lite.structures import Classes, Sample
from ppdet_lite.tasks import Result

logger = logging.getLogger(__name__)

_MAX_HELD_BYTES = 2 << 30


@job()
def predict(
    predictor: Predictor,
    source: list[Path] | Path | str | int,
    outputs: Outputs,
    on_result: Callable[[Result], None],
    *,
    label_format: WrittenFormat | None = None,
    ids: Literal["model", "indices", "coco"] = "model",
) -> None:
    """Predict on images, a video file, a stream or a camera's number, and write `outputs`.

    `on_result` gets each image's detections above the threshold. `label_format` is for images.
    `ids` chooses the category ids that are saved, and "coco" also takes image ids from file names.
    """
    if label_format:
        predictor.task.require_boxes("--save_labels")
    predictor.classes = _renumber(predictor.classes, ids)
    threshold = predictor.resolve_threshold(outputs.draw_threshold)
    is_given = isinstance(outputs.draw_threshold, float)
    if not is_given and threshold != predictor.task.default_threshold:
        logger.info("Using the model's own threshold: %g", threshold)
    if not outputs.save_results:
        predictor = predictor.above(threshold)
    labels, count, start = None, 0, time.perf_counter()

    def handle(result: Result) -> None:
        nonlocal count
        count += 1
        kept = result.above(threshold)
        if labels:
            labels.add(kept)
        on_result(kept)

    if isinstance(source, list):
        images = _with_ids_from_names(source) if ids == "coco" else source
        with ExitStack() as stack:
            if label_format:
                folder = outputs.folder / label_format
                labels = LabelFolder(folder, label_format, source, predictor.classes)
                stack.callback(labels.close)
            predict_files(predictor, images, outputs, handle)
    else:
        predict_video(predictor, source, outputs, handle)
    each = 1000 * (time.perf_counter() - start) / max(count, 1)
    logger.info("Images: %d, %.1f ms each, including reading and saving.", count, each)


def results(predictor: Predictor, sources: Iterable[Source]) -> list[Result]:
    """The result of each image and each video frame. An unreadable image is an error."""
    if isinstance(sources, list | tuple) and any(map(is_live, sources)):
        raise UserError("A camera never ends. Use: for result in model.stream(CAMERA).")
    found, held = [], 0
    for result in _each_result(predictor, sources, None):
        found.append(result)
        held += 0 if result.frame is None else result.image.nbytes
        if held > _MAX_HELD_BYTES:
            raise UserError(
                f"A list of results holds at most {_MAX_HELD_BYTES >> 30} GiB of frames, and "
                f"{result.source} has more. Use: for result in model.stream(VIDEO)."
            )
    return found


def stream(predictor: Predictor, images: Iterable[Source]) -> Iterator[Result]:
    """Yield each readable image's result and log the others. Raise if none can be read."""
    last_error, has_results = None, False

    def skip(error: DataError) -> None:
        nonlocal last_error
        last_error = error
        with package_log():
            logger.error("%s", error)

    for result in _each_result(predictor, images, skip):
        has_results = True
        yield result
    if last_error and not has_results:
        raise last_error


def read_image_list(file: Path, folder: Path) -> list[Path]:
    """One path on each line, relative to `folder`. Windows' "Copy as path" adds quotes."""
    names = [line.strip().strip('"') for line in read_text(file, DataError).splitlines()]
    if not any(names):
        raise DataError(f"{file} lists no images. Write one path on each line.")
    return [folder / name.replace("\\", "/") for name in names if name]


def find_input_images(source: Path, output_dir: Path) -> list[Path]:
    """The images in `source`, except those that earlier runs wrote to an `output_dir` inside it."""
    images, output, files = find_images(source), output_dir.resolve(), OutputFiles()
    if source.resolve() not in output.parents:
        return images
    label_folders = [output / name for name in WRITERS]
    label_folders = [folder for folder in label_folders if (folder / "classes.txt").exists()]

    def is_result(image: Path) -> bool:
        is_in = image.parent.resolve().is_relative_to
        return is_in(output) and (any(map(is_in, label_folders)) or files.is_ours(image))

    if images := [image for image in images if not is_result(image)]:
        return images
    raise UserError(f"All images in {source} are earlier results. Name the folder of your images.")


def _each_result(
    predictor: Predictor, sources: Iterable[Any], skip: Callable[[DataError], None] | None
) -> Iterator[Result]:
    if not (isinstance(sources, list | tuple) and any(map(is_video, sources))):
        yield from predictor.predict(sources, skip)
        return
    for are_videos, group in itertools.groupby(sources, is_video):
        if are_videos:
            for video in group:
                yield from video_results(predictor, video)
        else:
            yield from predictor.predict(list(group), skip)


def _renumber(classes: Classes, ids: str) -> Classes:
    """PaddleDetection's exports store no category ids. With 80 classes, COCO's are assumed."""
    lacks_coco_ids = [category.id for category in classes] == list(range(len(COCO_IDS)))
    if ids == "indices" or (ids == "coco" and lacks_coco_ids):
        numbers = COCO_IDS if ids == "coco" else range(len(classes))
        return tuple(one._replace(id=id_) for one, id_ in zip(classes, numbers, strict=True))
    return classes


def _with_ids_from_names(paths: Sequence[Path]) -> list[Sample]:
    by_id: dict[int, Path] = {}
    for path in paths:
        if not path.stem.isdecimal():
            raise UserError(
                f"--use_coco_category takes image ids from file names, and {path.name} is not a "
                "number. Leave the flag out, or use eval --model_dir."
            )
        if (other := by_id.setdefault(int(path.stem), path)) != path:
            raise UserError(
                f"--use_coco_category would give {other} and {path} the same image id. "
                "Rename one, or leave the flag out."
            )
    return [Sample(int(path.stem), path) for path in paths]
