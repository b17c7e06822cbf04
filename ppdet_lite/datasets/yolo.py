"""YOLO's format: a line for each object, in shares of the image's width and height."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.datasets.classes import Labels, clean_name, text_lines
from ppdet_lite.datasets.fields import FieldError, number
from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.table import TableBuilder
from ppdet_lite.errors import DataError
from ppdet_lite.transforms.reading import image_size

MAX_CLASSES = 100_000
_NO_SHARE = 2.0  # no box reaches this far, so the value is in pixels
# Shares are rounded, most often to six places. This gives whole pixels back.
_DECIMALS = 2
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
    labels: Labels,
    findings: Findings,
    *,
    keypoints: bool = False,
) -> None:
    try:
        height, width = image_size(image)
    except DataError:  # it is reported as missing or damaged, like any other format's
        builder.add_image(str(image), (0, 0))
        return
    row = builder.add_image(str(image), (height, width))
    if file is None:
        return
    for line_number, line in text_lines(file):
        if not (words := _words(line)):
            continue
        try:
            label = labels(_class_name(words[0], names_for(file.parent)))
            points = (_points(words[1:5] if keypoints else words[1:]) * (width, height)).round(
                _DECIMALS
            )
        except FieldError as error:
            raise DataError(f"{file}:{line_number}: {error}.") from None
        if len(points) > 2:
            builder.add_polygons(row, [points], label)
        else:
            builder.add_object(row, points.ravel().tolist(), label)


def _words(line: str) -> list[str]:
    """Between blanks, a comma inside a number is a decimal comma. Otherwise commas separate."""
    line = line.partition("#")[0]
    words = [word.strip(",") for word in line.replace(";", " ").split()]
    if len(words) < 5:
        return line.replace(",", " ").replace(";", " ").split()
    return [word.replace(",", ".") for word in words if word]


def _class_name(word: str, names: Sequence[str]) -> str:
    if not word.lstrip("-")[:1].isdigit() and clean_name(word) in names:
        return clean_name(word)
    index, count = number(word, "the class"), len(names) or MAX_CLASSES
    if index % 1 or not 0 <= index < count:
        raise FieldError(
            f"the class is {word}, but classes count from 0 to {count - 1}. "
            "Mend the line, or the list of class names"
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
    if abs(points).max() >= _NO_SHARE:
        raise FieldError(
            f"{abs(points).max():g} is no share of the image. Divide pixels by its width and height"
        )
    if len(points) > 2:
        return points
    centre, sides = points
    return np.stack([centre - sides / 2, centre + sides / 2])
