"""Check a data set, and draw a sheet of its samples."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ppdet_lite.datasets.sources import DataSources
from ppdet_lite.datasets.survey import Survey, survey
from ppdet_lite.files import expand_home
from ppdet_lite.outputs import OutputError, OutputFiles
from ppdet_lite.tasks.dataset_preview import draw_dataset_preview
from ppdet_lite.transforms.image_writing import encode_image


def check_data(
    data: DataSources, output_dir: str | Path
) -> tuple[Survey, Path | None, OutputError | None]:
    """Return the survey, and either the sheet's path or the reason why it was not written."""
    with quiet_readers():
        result = survey(data, None)
        try:
            return result, _write_sheet(result, expand_home(output_dir).resolve()), None
        except OutputError as error:
            return result, None, error


@contextmanager
def quiet_readers() -> Iterator[None]:
    """Hide the readers' warnings, which the survey's findings repeat."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def _write_sheet(result: Survey, folder: Path) -> Path:
    files = OutputFiles()
    if any(map(folder.is_relative_to, result.roots)):
        raise OutputError(f"{folder} is inside the data's folder. Choose another --output_dir.")
    path = folder / f"{'+'.join(root.name for root in result.roots[:3])}_samples.jpg"
    files.check([path])
    files.write(path, encode_image(path, draw_dataset_preview(result.splits)))
    return path
