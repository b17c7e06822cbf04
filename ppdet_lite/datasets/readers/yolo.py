"""YOLO's format: a line for each object, in fractions of the image's width and height."""

from __future__ import annotations

import math
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.columns.keypoints import KEYPOINTS, VISIBLE, NamedPoints
from ppdet_lite.datasets.classes import clean_name
from ppdet_lite.datasets.fields import FieldError, number
from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.label_files import located, read_start, text_lines
from ppdet_lite.datasets.readers.yolo_keypoints import keypoint_shapes
from ppdet_lite.datasets.skeletons import StatedSkeleton
from ppdet_lite.datasets.table import TableBuilder
from ppdet_lite.errors import DataError
from ppdet_lite.transforms.reading import image_size

MAX_CLASSES = 100_000
_SAMPLED_FILES = 500
_MAX_FRACTION = 2.0  # larger coordinates must be in pixels
_PIXEL_DECIMALS = 2  # files round the fractions, and this restores whole pixels
_LINE = re.compile(rb"^\W*\w+(\.0*)?([ \t,;]+[-+]?[\d.][\d.,eE+-]*){4}", re.MULTILINE)


def looks_like_labels(file: Path) -> bool:
    return bool(_LINE.search(read_start(file, 512)))


class YoloReader:
    """Reads the label `files` of one data set. `names_for` gives a folder's class names."""

    def __init__(
        self,
        names_for: Callable[[Path], Sequence[str]],
        files: Sequence[Path],
        data_yaml: Path | None = None,
        content: Mapping[str, Any] | None = None,
    ) -> None:
        self._names_for, self._files = names_for, files
        self._data_yaml, self._content = data_yaml, content or {}
        self._has_keypoints = "kpt_shape" in self._content

    def add_image(
        self, image: Path, file: Path | None, builder: TableBuilder, findings: Findings
    ) -> None:
        try:
            height, width = image_size(image)
        except DataError:  # it is reported later as missing or damaged, as in the other formats
            builder.add_image(str(image), (0, 0))
            return findings.add("unreadable", image)
        row = builder.add_image(str(image), (height, width))
        if file is None:
            return
        for line_number, (first, *rest) in _rows(file):
            with located(file, f":{line_number}"):
                values, fields = _values(rest), {}
                if self._holds_keypoints(values):
                    if not self._has_keypoints:
                        findings.add("keypoints", file)
                    stated, shape = self._skeleton(file, first, len(values))
                    builder.add_skeleton(stated)
                    if builder.reads(KEYPOINTS) and values[5:]:
                        triples = _keypoints(values[4:], shape, (width, height))
                        fields[KEYPOINTS] = NamedPoints(stated.names, triples)
                    values = values[:4]
                points = (_points(values) * (width, height)).round(_PIXEL_DECIMALS)
                label = builder.label(_class_name(first, self._names_for(file.parent)))
                if len(points) > 2:
                    builder.add_polygons(row, [points], label)
                else:
                    builder.add_object(row, points.ravel().tolist(), label, fields=fields)

    def _skeleton(self, file: Path, class_word: str, length: int) -> tuple[StatedSkeleton, Any]:
        """For a line with this many values: its skeleton and its `kpt_shape`."""
        if self._has_keypoints:
            stated = StatedSkeleton.of_yaml(str(self._data_yaml), self._content, class_word)
            return stated, self._content["kpt_shape"]
        shape = self._keypoint_shapes[length]
        return StatedSkeleton(str(file), shape[0]), shape

    def _holds_keypoints(self, values: Sequence[float]) -> bool:
        return self._has_keypoints or (len(values) > 5 and len(values) in self._keypoint_shapes)

    @cached_property
    def _keypoint_shapes(self) -> dict[int, tuple[int, int]]:
        rows: list[list[float]] = []
        for file in self._files[:: max(len(self._files) // _SAMPLED_FILES, 1)]:
            with suppress(DataError, FieldError):
                rows += (_values(words[1:]) for _, words in _rows(file))
        return keypoint_shapes(rows)


def class_numbers(files: Iterable[Path]) -> set[int]:
    """The classes that these files use. Their faults are reported when they are read."""
    numbers: set[int] = set()
    for file in files:
        with suppress(DataError, FieldError):
            numbers.update(int(number(words[0], "class")) for _, words in _rows(file))
    return numbers


def _rows(file: Path) -> Iterator[tuple[int, list[str]]]:
    return ((at, words) for at, line in text_lines(file) if (words := _words(line)))


def _words(line: str) -> list[str]:
    """Commas separate values, unless spaces or semicolons do: then they are decimal commas."""
    line = line.partition("#")[0]
    words = [word.strip(",") for word in line.replace(";", " ").split()]
    if len(words) < 5:
        return line.replace(",", " ").replace(";", " ").split()
    return [word.replace(",", ".") for word in words if word]


def _not_yolo(reason: str) -> FieldError:
    return FieldError(
        f"this is not YOLO's format: {reason}. A line has a class's number, and then a box's "
        "centre x and y, width and height, or a polygon's x and y in turn, all from 0 to 1"
    )


def _values(words: Sequence[str]) -> list[float]:
    values = []
    for word in words:
        try:
            values.append(number(word, "coordinate"))
        except FieldError:
            raise _not_yolo(f"{reprlib.repr(word)} stands among the coordinates") from None
    return values


def _class_name(word: str, names: Sequence[str]) -> str:
    if not word.lstrip("-")[:1].isdigit() and clean_name(word) in names:
        return clean_name(word)
    index, count = math.nan, len(names) or MAX_CLASSES
    with suppress(ValueError):
        index = float(word)
    if not index.is_integer():
        raise _not_yolo(f"{reprlib.repr(word)} is neither a class's number nor a listed name")
    if not 0 <= index < count:
        raise FieldError(
            f"the class is {word}, but classes count from 0 to {count - 1}. "
            "Fix the line, or the list of class names"
        )
    if not (name := names[int(index)] if names else str(int(index))):
        raise FieldError(f"the class is {word}, which the list of class names leaves blank")
    return name


def _keypoints(values: Sequence[float], shape: Any, sides: tuple[int, int]) -> NDArray[np.float64]:
    """x, y and visibility, in pixels. Without the third, a point at 0 or below has no label."""
    try:
        count, step = map(int, shape)
    except (TypeError, ValueError):
        count = step = 0
    if step not in (2, 3) or len(values) - count * step not in (0, 1):  # a track id may follow
        raise FieldError(
            f"the box is followed by {len(values)} values, which do not fit the kpt_shape "
            f"{reprlib.repr(shape)}. It must be the number of points, and 2 or 3 values for each"
        )
    points = np.reshape(values[: count * step], (count, step))
    xy = points[:, :2]
    flags = points[:, 2] if step == 3 else VISIBLE * ((xy >= 0).all(axis=1) & xy.any(axis=1))
    flags = np.where(flags % 1, VISIBLE * (flags >= 0.5), flags)  # scores
    if (largest := abs(xy[flags > 0]).max(initial=0)) >= _MAX_FRACTION:
        raise _not_yolo(f"a keypoint's {largest:g} is not a fraction of the width or height")
    return np.column_stack([(xy * sides).round(_PIXEL_DECIMALS), flags])


def _points(values: Sequence[float]) -> NDArray[np.float64]:
    """A box's two corners, or a polygon. A whole number after them is the object's track id."""
    count = len(values)
    if count < 4:
        raise _not_yolo(f"the class is followed by {count} values")
    points = np.reshape(values[: count - count % 2], (-1, 2))
    if (largest := abs(points).max()) >= _MAX_FRACTION:
        hint = "; if it belongs to keypoints, state kpt_shape in data.yaml"
        is_box = abs(points[:2]).max() < _MAX_FRACTION and points[1].min() > 0
        raise _not_yolo(
            f"{largest:g} is not a fraction of the image's width or height{hint if is_box else ''}"
        )
    if count % 2 and not values[-1].is_integer():
        raise _not_yolo(
            f"the class is followed by {count} values. Remove the last if it is a score or an "
            "angle; if they hold keypoints, state kpt_shape in data.yaml"
        )
    if len(points) > 2:
        return points
    centre, sides = points
    return np.stack([centre - sides / 2, centre + sides / 2])
