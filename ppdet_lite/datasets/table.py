"""The labels of a data set as a few flat arrays, whatever format they came from.

Reading a Python object writes its reference count, so a forked worker would slowly copy labels
that were kept as lists and dicts. It shares arrays.
"""

from __future__ import annotations

import json
import os
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.structures import MASKS, Category, Classes, Columns, Masks, Objects, Segmentation

_IMAGE = np.dtype([("id", "i8"), ("height", "i8"), ("width", "i8")])


class Texts:
    """Strings, end to end in one buffer."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._bytes = bytearray()
        self._bounds = array("q", [0])
        for text in texts:
            self.append(text)

    def append(self, text: str) -> None:
        self._bytes += text.encode(errors="surrogatepass")
        self._bounds.append(len(self._bytes))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, row: int) -> str:
        return self._bytes[self._bounds[row] : self._bounds[row + 1]].decode(errors="surrogatepass")


class Outlines:
    """Each object's polygons or mask, end to end in a few buffers."""

    def __init__(self) -> None:
        self._coordinates = array("d")
        self._polygon_bounds = array("q", [0])
        self._object_bounds = array("q", [0])
        self._masks = Texts()
        self.are_all_absent = True

    def append(self, segment: Segmentation) -> None:
        self.are_all_absent &= not segment
        self._masks.append(json.dumps(segment) if isinstance(segment, dict) else "")
        for polygon in () if isinstance(segment, dict) else segment:
            self._coordinates.frombytes(np.asarray(polygon, np.float64).tobytes())
            self._polygon_bounds.append(len(self._coordinates))
        self._object_bounds.append(len(self._polygon_bounds) - 1)

    def __getitem__(self, row: int) -> Segmentation:
        if mask := self._masks[row]:
            return json.loads(mask)
        bounds = self._polygon_bounds
        return [
            np.array(self._coordinates[bounds[polygon] : bounds[polygon + 1]]).reshape(-1, 2)
            for polygon in range(self._object_bounds[row], self._object_bounds[row + 1])
        ]


@dataclass(frozen=True)
class LabelTable:
    """A row for each image and a row for each object, as the files state them."""

    classes: Classes
    images: NDArray[Any]  # id, height, width; a size of 0 is not stated
    paths: Texts
    text_ids: Texts  # empty for an image whose id is a number
    owners: NDArray[np.int64]  # each object's image row
    boxes: NDArray[np.float64]
    labels: NDArray[np.int64]
    areas: NDArray[np.float64]
    crowd: NDArray[np.bool_]
    difficult: NDArray[np.bool_]
    ignored: NDArray[np.bool_]  # counts in evaluation, but is not trained on
    outlines: Outlines | None
    by_image: NDArray[np.intp]  # the rows of the objects that have a size, image after image
    bounds: NDArray[np.intp]  # where each image's part of `by_image` starts, and the end

    def path(self, image: int) -> Path:
        return Path(self.paths[image])

    def present(self) -> NDArray[np.bool_]:
        """Whether each image's file exists."""
        paths = (self.paths[image] for image in range(len(self.images)))
        return np.fromiter(map(os.path.isfile, paths), bool)

    def size(self, image: int) -> tuple[int, int] | None:
        _, height, width = self.images[image].item()
        return (height, width) if height and width else None

    def object_rows(self, image: int) -> NDArray[np.intp]:
        return self.by_image[self.bounds[image] : self.bounds[image + 1]]

    def objects(self, rows: NDArray[np.intp], labels: NDArray[np.int64]) -> Objects:
        """Copies of these rows, with each of the table's labels replaced by `labels[label]`."""
        return Objects(
            self.boxes[rows],
            labels[self.labels[rows]],
            self.crowd[rows],
            self.difficult[rows],
            self.areas[rows],
            np.ones(len(rows), np.float32),
            self._extra(rows),
        )

    def _extra(self, rows: NDArray[np.intp]) -> Columns:
        """A box stands in for an absent outline, unless the labels are of boxes alone."""
        if self.outlines is None or (len(self.boxes) and self.outlines.are_all_absent):
            return {}
        corners = [[0, 1], [2, 1], [2, 3], [0, 3]]
        return {MASKS: Masks.of(self.outlines[row] or [self.boxes[row][corners]] for row in rows)}

    def with_classes(self, classes: Classes) -> LabelTable:
        """`classes` must hold the name of each class that has objects."""
        positions = {category.name: label for label, category in enumerate(classes)}
        labels = np.array([positions.get(name, -1) for _, name in self.classes], np.int64)
        return replace(self, classes=classes, labels=labels[self.labels])


class TableBuilder:
    """What a format's reader fills: images, and their objects in any order."""

    def __init__(self, *, segments: bool = False) -> None:
        self._images = array("q")
        self._paths, self._text_ids = Texts(), Texts()
        self._reals, self._integers = array("d"), array("q")
        self._outlines = Outlines() if segments else None

    def add_image(
        self, path: str, size: tuple[int, int], image_id: int | None = None, text_id: str = ""
    ) -> int:
        """The new image's row, which is also its id by default. `size` is height and width."""
        row = len(self._paths)
        self._images.extend((row if image_id is None else image_id, *size))
        self._paths.append(path)
        self._text_ids.append(text_id)
        return row

    def path(self, image: int) -> str:
        return self._paths[image]

    def add_object(
        self,
        image: int,
        corners: Sequence[float],
        label: int,
        *,
        area: float | None = None,
        crowd: bool = False,
        difficult: bool = False,
        ignored: bool = False,
        segment: Segmentation | None = None,
    ) -> None:
        """The box stands in for an area that is not given."""
        x1, y1, x2, y2 = corners
        self._reals.extend((x1, y1, x2, y2, (x2 - x1) * (y2 - y1) if area is None else area))
        self._integers.extend((image, label, crowd, difficult, ignored))
        if self._outlines is not None:
            self._outlines.append(segment or [])

    def add_polygons(
        self,
        image: int,
        polygons: list[NDArray[np.float64]],
        label: int,
        *,
        difficult: bool = False,
    ) -> None:
        """One object, with the box round all its polygons."""
        points = np.concatenate(polygons)
        corners = [*points.min(axis=0), *points.max(axis=0)]
        outline = [polygon for polygon in polygons if len(polygon) >= 3]
        self.add_object(image, corners, label, difficult=difficult, segment=outline)

    def finish(self, classes: Classes) -> LabelTable:
        images = np.frombuffer(self._images, _IMAGE)
        reals = np.frombuffer(self._reals, np.float64).reshape(-1, 5)
        owners, labels, *flags = np.frombuffer(self._integers, np.int64).reshape(-1, 5).T
        crowd, difficult, ignored = (flag.astype(bool) for flag in flags)
        sized = np.flatnonzero((reals[:, 2:4] > reals[:, :2]).all(axis=1))
        by_image = sized[np.argsort(owners[sized], kind="stable")]
        return LabelTable(
            classes=classes,
            images=images,
            paths=self._paths,
            text_ids=self._text_ids,
            owners=owners.copy(),
            boxes=reals[:, :4],
            labels=labels.copy(),
            areas=reals[:, 4],
            crowd=crowd,
            difficult=difficult,
            ignored=ignored,
            outlines=self._outlines,
            by_image=by_image,
            bounds=np.searchsorted(owners[by_image], np.arange(len(images) + 1)),
        )


def joined_tables(tables: Sequence[LabelTable]) -> LabelTable:
    """Classes are joined by name, images are numbered anew, and each is taken once."""
    if len(tables) == 1:
        return tables[0]
    builder = TableBuilder(segments=tables[0].outlines is not None)
    ids: dict[str, int] = {}
    for number, name in (category for table in tables for category in table.classes):
        ids.setdefault(name, max(ids.values()) + 1 if number in ids.values() else number)
    labels, seen = {name: label for label, name in enumerate(ids)}, set[str]()
    for table in tables:
        paths = (table.paths[image] for image in range(len(table.images)))
        new = {image: path for image, path in enumerate(paths) if path not in seen}
        seen.update(new.values())
        rows = {n: builder.add_image(path, table.size(n) or (0, 0)) for n, path in new.items()}
        for row in np.flatnonzero(np.isin(table.owners, list(rows))).tolist():
            builder.add_object(
                rows[table.owners[row]],
                table.boxes[row].tolist(),
                labels[table.classes[table.labels[row]].name],
                area=table.areas[row],
                crowd=bool(table.crowd[row]),
                difficult=bool(table.difficult[row]),
                ignored=bool(table.ignored[row]),
                segment=None if table.outlines is None else table.outlines[row],
            )
    return builder.finish(tuple(Category(number, name) for name, number in ids.items()))
