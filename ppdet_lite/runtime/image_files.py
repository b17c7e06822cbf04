"""Predict on image files, and save the visualizations and result files."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from ppdet_lite.errors import DataError, UserError, counted
from ppdet_lite.outputs import OutputFiles
from ppdet_lite.runtime.predictor import Predictor
from ppdet_lite.runtime.writers import OnResult, Outputs, mirror_paths, write_results
from ppdet_lite.structures import Sample
from ppdet_lite.tasks import Result
from ppdet_lite.transforms.image_writing import can_encode, encode_image

logger = logging.getLogger(__name__)


def predict_files(
    predictor: Predictor,
    files: Sequence[Path | Sample],
    outputs: Outputs,
    on_result: OnResult | None = None,
) -> None:
    """Predict on each file, write `outputs`, and pass each result to `on_result`.

    A file that cannot be read, or whose picture cannot be saved, is logged and skipped.
    After all other files are done, a DataError reports how many failed.
    """
    paths = [file.path if isinstance(file, Sample) else Path(file) for file in files]
    pictures = _picture_paths(paths, outputs.folder) if outputs.save_images else {}
    records, stale = outputs.record_paths(predictor.task)
    output_files = OutputFiles()
    output_files.check([*pictures.values(), *records], inputs=paths)
    failures: list[str] = []

    def skip(error: UserError) -> None:
        logger.error("%s", error)
        failures.append(str(error))

    writers = outputs.record_writers(predictor, records, stale, output_files.open, paths)
    if pictures:
        threshold = predictor.resolve_threshold(outputs.draw_threshold)
        writers.append(_picture_writer(pictures, output_files, threshold, skip))
    count = write_results(predictor.predict(files, skip), writers, on_result)
    if not count:
        for writer in writers:
            with writer:  # empty result files replace those of an earlier run
                pass
    if failures:
        failed = "read" if count + len(failures) == len(paths) else "read or saved"
        raise DataError(
            f"{len(failures)} of {len(paths)} files could not be {failed}. The first: {failures[0]}"
        )


@contextmanager
def _picture_writer(
    pictures: Mapping[Path, Path],
    output_files: OutputFiles,
    threshold: float,
    on_error: Callable[[UserError], None],
) -> Iterator[OnResult]:
    count = 0

    def write(result: Result) -> None:
        nonlocal count
        assert result.source is not None
        path = pictures[result.source]
        try:
            output_files.write(path, encode_image(path, result.draw(threshold)))
            count += 1
        except UserError as error:
            on_error(error)

    yield write
    if count:
        where = os.path.commonpath(list(pictures.values())) or "."
        logger.info("Saved %s: %s", counted(count, "picture"), where)


def _picture_paths(paths: Sequence[Path], folder: Path) -> dict[Path, Path]:
    """Where each image's picture is saved. A format that cannot be written gets `.png` added."""
    pictures = mirror_paths(paths, folder)
    taken = set(pictures.values())
    for path, picture in pictures.items():
        if not can_encode(picture):
            while picture in taken:
                picture = picture.with_name(f"{picture.name}.png")
            pictures[path] = picture
    return pictures
