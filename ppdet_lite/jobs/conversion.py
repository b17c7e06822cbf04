"""Write a data set again, in another label format or with corrections."""

from __future__ import annotations

import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ppdet_lite.datasets.conversion import Conversion, plan_conversion
from ppdet_lite.datasets.corrections import Correction, Corrections, read_choices
from ppdet_lite.datasets.findings import some_of
from ppdet_lite.datasets.layouts import Format
from ppdet_lite.datasets.paths import absolute_path, list_folder
from ppdet_lite.datasets.sources import Data
from ppdet_lite.datasets.writers import WrittenFormat
from ppdet_lite.errors import UserError
from ppdet_lite.files import PARTIAL_SUFFIX, expand_home
from ppdet_lite.jobs import job
from ppdet_lite.outputs import OutputError, refuse_address
from ppdet_lite.transforms import read_image
from ppdet_lite.transforms.image_writing import encode_image

logger = logging.getLogger(__name__)


@job()
def convert(
    data: Data,
    data_format: Format | None,
    target: WrittenFormat | None,
    output_dir: str | Path,
    corrections: Corrections | None = None,
    complete_labels: bool = False,
) -> Conversion:
    """Copy the images and write their labels into `output_dir`, which must be new or empty."""
    refuse_address(output_dir, "--output_dir")
    _require_empty(folder := absolute_path(output_dir))
    conversion = plan_conversion(data, data_format, target, corrections, complete_labels)
    if any(map(folder.resolve().is_relative_to, conversion.roots)):
        raise OutputError(
            f"{folder} is inside the data's folder, which would then hold each image twice. "
            "Choose another --output_dir."
        )
    with _staging_folder(folder) as staging:
        for name, text in conversion.writer.data_set_files(conversion.splits):
            _with_folder(staging / name).write_bytes(text.encode())
        for name, image in conversion.images.items():
            copy = _with_folder(staging / name)
            if image.suffix.lower() == ".json":  # a LabelMe file that holds its image
                copy.write_bytes(encode_image(copy, read_image(image)))
            else:
                shutil.copyfile(image, copy)
    for sentence in conversion.losses:
        logger.warning("%s", sentence)
    return conversion


@job()
def fix_labels(
    data: str,
    data_format: Format | None,
    choices: str | Path,
    output_dir: str | Path,
    target: WrittenFormat | None = None,
) -> list[Correction]:
    """Write a copy of the data with the corrections that `choices` accepts, and return those."""
    if not (accepted := read_choices(file := expand_home(choices))):
        raise UserError(f"{file} accepts no correction. Accept some on the page, and save again.")
    convert(data, data_format, target, output_dir, Corrections(accepted, file))
    return accepted


@contextmanager
def _staging_folder(folder: Path) -> Iterator[Path]:
    """A hidden folder, which `--data` does not read. Its files move up only when all are there."""
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", folder) as staging:
            yield Path(staging)
            _require_empty(folder)
            for entry in list(Path(staging).iterdir()):
                entry.rename(folder / entry.name)
    except OSError as error:
        raise OutputError(
            f"{folder} cannot be written: {error.strerror or error}. Choose another --output_dir."
        ) from None
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()  # only if it is still empty


def _require_empty(folder: Path) -> None:
    """Two data sets in one folder would be read as one, even if no file were replaced."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise OutputError(f"{folder} is not a folder. Choose another --output_dir.")
    if names := sorted(name for name in list_folder(folder) if not name.startswith(".")):
        raise OutputError(
            f"{folder} already holds {some_of(names)}, and no file is replaced. "
            "Choose a new or empty --output_dir."
        )


def _with_folder(file: Path) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    return file
