"""Refuse labels that parse, but whose boxes as a whole show that they mean something else."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from ppdet_lite.datasets.findings import some_of
from ppdet_lite.datasets.paths import UNSUPPORTED_IMAGE_SUFFIXES
from ppdet_lite.datasets.table import LabelTable
from ppdet_lite.errors import DataError
from ppdet_lite.transforms.reading import image_size

_MAX_FRACTION = 1.001
_STRAY_FRACTION = 0.01  # of the images may have nothing but a stray click in their corner
_MIN_BOXES = 6  # fewer could all fit another meaning by chance
_MIN_REVERSED_FRACTION = 0.1
_OUTSIDE_FRACTION, _MIN_OUTSIDE_BOXES = 0.05, 0.25
# Where in a box its first two values lie, as a fraction of its sides, and what its values are.
_SIZE_FORMATS = {
    "coco": (0.0, "COCO's bbox is [x, y, width, height]"),
    "yolo": (0.5, "YOLO's lines have the centre's x and y, the width and the height"),
}


def refuse_misread(table: LabelTable, source: Path, format: str) -> None:
    _refuse_unsupported_images(table)
    _refuse_fractions(table, source)
    if len(table.boxes) >= _MIN_BOXES:
        _refuse_sizes_as_corners(table, source)
        if format in _SIZE_FORMATS:
            _refuse_corners_as_sizes(table, source, *_SIZE_FORMATS[format])


def _refuse_unsupported_images(table: LabelTable) -> None:
    for path in table.paths:
        if path.lower().endswith(UNSUPPORTED_IMAGE_SUFFIXES) and os.path.isfile(path):  # noqa: PTH113
            try:
                image_size(path)  # the suffix may be wrong
            except DataError:
                raise DataError(
                    f"{path} is labelled, but {Path(path).suffix} images cannot be decoded. "
                    "Convert them to JPEG or PNG, with the same names."
                ) from None


def _refuse_fractions(table: LabelTable, source: Path) -> None:
    boxes, images = table.boxes[table.valid_rows], table.image_rows[table.valid_rows]
    is_small = (np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]) <= _MAX_FRACTION).all(axis=1)
    is_fraction = is_small & (boxes % 1 != 0).any(axis=1)
    wrong, labelled = np.setdiff1d(images[is_fraction], images[~is_small]), len(np.unique(images))
    if len(wrong) > _STRAY_FRACTION * labelled and np.isin(images, wrong).sum() > 1:
        names = some_of([Path(table.paths[image]).name for image in wrong])
        raise DataError(
            f"{source}: the boxes of {names} lie between 0 and 1, so they are shares of the image "
            "and not pixels. Multiply them by its width and height."
        )


def _refuse_sizes_as_corners(table: LabelTable, source: Path) -> None:
    """Many corners are then reversed, and yet each pair adds up to a point inside the image."""
    if table.was_reversed.mean() <= _MIN_REVERSED_FRACTION:
        return
    if (table.boxes[:, :2] + table.boxes[:, 2:] <= table.object_limits() + 1).all():
        names = some_of([Path(path).name for path in table.paths_of(table.was_reversed)])
        raise DataError(
            f"{source}: boxes of {names} end before they begin, and all boxes fit their images as "
            "x, y, width and height. If they are that, write xmax = x + width and ymax = y + "
            "height. If not, put the smaller corner first."
        )


def _refuse_corners_as_sizes(table: LabelTable, source: Path, anchor: float, meaning: str) -> None:
    """Each width is then larger than its x, and many boxes reach far outside their images."""
    low, high, limits = table.boxes[:, :2], table.boxes[:, 2:], table.object_limits()
    sides = high - low
    is_outside = (np.maximum(-low, high - limits) > _OUTSIDE_FRACTION * limits).any(axis=1)
    fit_as_corners = ((low + anchor * sides < sides) & (sides <= limits + 1)).all()
    if not fit_as_corners or is_outside.mean() <= _MIN_OUTSIDE_BOXES:
        return
    image, real_size = table.image_rows[is_outside.argmax()], None
    with suppress(DataError):
        real_size = image_size(table.paths[image])
    if real_size == table.size(image):  # otherwise the stated size may be at fault
        raise DataError(
            f"{source}: the boxes, such as those of {Path(table.paths[image]).name}, fit their "
            f"images only as two corners (x1, y1, x2, y2). {meaning}."
        )
