"""YOLO's format: a line for each object, in fractions of the image's width and height."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.datasets.classes import clean_name
from ppdet_lite.datasets.fields import FieldError, number
from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.label_files import text_lines
from ppdet_lite.datasets.table import TableBuilder
from ppdet_lite.errors import DataError
from ppdet_lite.transforms.reading import image_size

_MAX_CLASSES = 100_000
_MAX_FRACTION = 2.0  # larger coordinates must be in pixels
_PIXEL_DECIMALS = 2  # files round the fractions, and this restores whole pixels
_LINE = re.compile(rb"^\W*\w+(\.0*)?([ \t,;]+[-+]?[\d.][\d.,eE+-]*){4}", re.MULTILINE)


def looks_like_labels(file: Path) -> bool:
    try:
        with file.open("rb") as opened:
            return bool(_LINE.search(opened.read(512).replace(b"\0", b"")))
    except OSError as error:
        raise DataError(f"{file} cannot be read: {error.strerror}.") from None


def add_image(
    names_for: Callable[[Path], Sequence[str]],
    image: Path,
    file: Path | None,
    builder: TableBuilder,
    findings: Findings,
    *,
    keypoints: bool = False,
) -> None:
    try:
        height, width = image_size(image)
    except DataError:  # it is reported later as missing or damaged, as in the other formats
        builder.add_image(str(image), (0, 0))
        return
    row = builder.add_image(str(image), (height, width))
    if file is None:
        return
    for line_number, line in text_lines(file):
        if not (words := _words(line)):
            continue
        try:
            label = builder.label(_class_name(words[0], names_for(file.parent)))
            fractions = _points(words[1:5] if keypoints else words[1:])
        except FieldError as error:
            raise DataError(f"{file}:{line_number}: {error}.") from None
        points = (fractions * (width, height)).round(_PIXEL_DECIMALS)
        if len(points) > 2:
            builder.add_polygons(row, [points], label)
        else:
            builder.add_object(row, points.ravel().tolist(), label)


def _words(line: str) -> list[str]:
    """Commas separate values, unless spaces or semicolons do: then they are decimal commas."""
    line = line.partition("#")[0]
    words = [word.strip(",") for word in line.replace(";", " ").split()]
    if len(words) < 5:
        return line.replace(",", " ").replace(";", " ").split()
    return [word.replace(",", ".") for word in words if word]


def _class_name(word: str, names: Sequence[str]) -> str:
    if not word.lstrip("-")[:1].isdigit() and clean_name(word) in names:
        return clean_name(word)
    index, count = number(word, "the class"), len(names) or _MAX_CLASSES
    if index % 1 or not 0 <= index < count:
        raise FieldError(
            f"the class is {word}, but classes count from 0 to {count - 1}. "
            "Fix the line, or the list of class names"
        )
    return names[int(index)] if names else str(int(index))


def _points(words: Sequence[str]) -> NDArray[np.float64]:
    """A box's two corners, or a polygon."""
    if len(words) < 4 or len(words) % 2:
        raise FieldError(
            f"the class is followed by {len(words)} values. Write a box's centre x and y, width "
            "and height, or a polygon's x and y in turn, and no score"
        )
    points = np.array([number(word, "a coordinate") for word in words]).reshape(-1, 2)
    if (largest := abs(points).max()) >= _MAX_FRACTION:
        raise FieldError(
            f"{largest:g} is not a fraction of the image. Divide pixels by its width and height"
        )
    if len(points) > 2:
        return points
    centre, sides = points
    return np.stack([centre - sides / 2, centre + sides / 2])
