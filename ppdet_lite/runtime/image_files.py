"""Predicting over image files, and leaving pictures and `bbox.json`."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ppdet_lite.errors import DataError, UserError
from ppdet_lite.outputs import OutputFiles
from ppdet_lite.runtime.predictor import Predictor
from ppdet_lite.runtime.saving import (
    Outputs,
    Writer,
    record_writer,
    remove_other_results,
    save_each,
)
from ppdet_lite.runtime.thresholds import resolve_threshold
from ppdet_lite.structures import Sample
from ppdet_lite.tasks import Result
from ppdet_lite.tasks.drawing import can_write, encode_image

logger = logging.getLogger(__name__)


def predict_files(
    predictor: Predictor,
    files: Sequence[Path | Sample],
    outputs: Outputs,
    on_result: Callable[[Result], None] | None = None,
) -> None:
    """Predict on each file, write `outputs`, and pass each result to `on_result`.

    A file that cannot be read, or whose picture cannot be saved, is logged and passed over.
    Once all else is written, a DataError says how many there were.
    """
    paths = [file.path if isinstance(file, Sample) else Path(file) for file in files]
    pictures = _picture_paths(paths, outputs.folder) if outputs.save_images else {}
    folder, records = OutputFiles(), outputs.record_paths(predictor.task)
    folder.check([*pictures.values(), *records], inputs=paths)
    failures: list[str] = []

    def pass_over(error: UserError) -> None:
        logger.error("%s", error)
        failures.append(str(error))

    writers = []
    if records:
        writers.append(record_writer(records, folder.open, outputs.least_saved(predictor)))
    if pictures:
        threshold = resolve_threshold(predictor, outputs.draw_threshold)
        writers.append(_picture_writer(pictures, folder, threshold, pass_over))
    count = save_each(predictor.predict(files, pass_over), writers, on_result)
    if records and not count:
        remove_other_results(records)
        for path in records:
            folder.write(path, b"[]")
    if failures:
        failed = "read" if count + len(failures) == len(paths) else "read or saved"
        raise DataError(
            f"{len(failures)} of {len(paths)} files could not be {failed}. The first: {failures[0]}"
        )


def _picture_writer(
    pictures: Mapping[Path, Path],
    folder: OutputFiles,
    threshold: float,
    on_error: Callable[[UserError], None],
) -> Writer:
    count = 0
    with suppress(GeneratorExit):
        while True:
            result = yield
            assert result.source is not None
            path = pictures[result.source]
            try:
                folder.write(path, encode_image(path, result.draw(threshold)))
                count += 1
            except UserError as error:
                on_error(error)
    if count:
        where = os.path.commonpath(list(pictures.values())) or "."
        logger.info("Saved %d picture%s: %s", count, "s" * (count > 1), where)


def _picture_paths(paths: Sequence[Path], folder: Path) -> dict[Path, Path]:
    """Pictures keep their images' names and sub-folders, so that none replaces another."""
    if not paths:
        return {}
    absolute = {path: Path(os.path.normpath(path.absolute())) for path in paths}
    root = os.path.commonpath([path.parent for path in absolute.values()])
    pictures = {path: folder / absolute[path].relative_to(root) for path in paths}
    taken = set(pictures.values())
    for path, picture in pictures.items():
        if not can_write(picture):
            while picture in taken:
                picture = picture.with_name(f"{picture.name}.png")
            pictures[path] = picture
    return pictures
