"""The labels of a data set as a few flat arrays, whatever format they came from."""

from __future__ import annotations

import os
from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.datasets.fields import FieldError
from ppdet_lite.datasets.packed import PackedColumn, PackedStrings
from ppdet_lite.errors import DataError
from ppdet_lite.structures import Category, Classes, ColumnTypes, Objects

_IMAGE = np.dtype([("id", "i8"), ("height", "i8"), ("width", "i8")])


@dataclass(frozen=True)
class LabelTable:
    """A row for each image and a row for each object, as the files state them."""

    classes: Classes
    images: NDArray[Any]  # id, height, width; a size of 0 is not stated
    paths: PackedStrings
    text_ids: PackedStrings  # empty for an image whose id is a number
    owners: NDArray[np.int64]  # each object's image row
    boxes: NDArray[np.float64]
    labels: NDArray[np.int64]
    areas: NDArray[np.float64]
    crowd: NDArray[np.bool_]
    difficult: NDArray[np.bool_]
    ignored: NDArray[np.bool_]  # counts in evaluation, but is not trained on
    columns: Mapping[str, PackedColumn]  # those that were asked for
    fields: frozenset[str]  # the keys that further columns could be read from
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
            {
                name: column.select(rows, self.boxes)
                for name, column in self.columns.items()
                if column.has_values or not len(self.boxes)
            },
        )

    @property
    def column_types(self) -> ColumnTypes:
        return {name: column.type for name, column in self.columns.items()}

    def has_read(self, columns: ColumnTypes) -> bool:
        """Whether reading the files again for these columns would add nothing."""
        return all(
            self.column_types.get(name) is column
            or (len(self.boxes) and (column.key or name) not in self.fields)
            for name, column in columns.items()
        )

    def with_classes(self, classes: Classes) -> LabelTable:
        """`classes` must hold the name of each class that has objects."""
        positions = {category.name: label for label, category in enumerate(classes)}
        labels = np.array([positions.get(name, -1) for _, name in self.classes], np.int64)
        return replace(self, classes=classes, labels=labels[self.labels])


class TableBuilder:
    """What a format's reader fills: images, and their objects in any order."""

    def __init__(self, columns: ColumnTypes, locate: Callable[[], str] | None = None) -> None:
        """`locate` names the record that is being read. By default its image is named."""
        self._images = array("q")
        self._paths, self._text_ids = PackedStrings(), PackedStrings()
        self._reals, self._integers = array("d"), array("q")
        self._locate = locate or (lambda: self._paths[len(self._paths) - 1])
        self.columns = {name: PackedColumn(name, column) for name, column in columns.items()}
        self.fields: set[str] = set()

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
        fields: Mapping[str, Any] | None = None,
    ) -> None:
        """`area` defaults to the box's. `fields` are the columns' values, in COCO's form."""
        x1, y1, x2, y2 = corners
        self._reals.extend((x1, y1, x2, y2, (x2 - x1) * (y2 - y1) if area is None else area))
        self._integers.extend((image, label, crowd, difficult, ignored))
        for column in self.columns.values():
            column.append(fields.get(column.key) if fields else None, self._locate)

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
        self.fields.add("segmentation")
        fields = {"segmentation": [one.ravel().tolist() for one in polygons if self.columns]}
        self.add_object(image, corners, label, difficult=difficult, fields=fields)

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
            columns=self.columns,
            fields=frozenset(self.fields),
            by_image=by_image,
            bounds=np.searchsorted(owners[by_image], np.arange(len(images) + 1)),
        )


def joined_tables(tables: Sequence[LabelTable]) -> LabelTable:
    """Classes are joined by name, images are numbered anew, and each is taken once."""
    if len(tables) == 1:
        return tables[0]
    builder = TableBuilder({})
    columns = {name: PackedColumn(name, column) for name, column in tables[0].column_types.items()}
    ids: dict[str, int] = {}
    for number, name in (category for table in tables for category in table.classes):
        ids.setdefault(name, max(ids.values()) + 1 if number in ids.values() else number)
    labels, seen = {name: label for label, name in enumerate(ids)}, set[str]()
    for table in tables:
        paths = (table.paths[image] for image in range(len(table.images)))
        new = {image: path for image, path in enumerate(paths) if path not in seen}
        seen.update(new.values())
        rows = {n: builder.add_image(path, table.size(n) or (0, 0)) for n, path in new.items()}
        objects = np.flatnonzero(np.isin(table.owners, list(rows))).tolist()
        builder.fields |= table.fields
        for name, column in columns.items():
            try:
                column.extend(table.columns[name], objects)
            except FieldError as error:
                raise DataError(f"In the labels of {table.paths[0]}, {error}.") from None
        for row in objects:
            builder.add_object(
                rows[table.owners[row]],
                table.boxes[row].tolist(),
                labels[table.classes[table.labels[row]].name],
                area=table.areas[row],
                crowd=bool(table.crowd[row]),
                difficult=bool(table.difficult[row]),
                ignored=bool(table.ignored[row]),
            )
    classes = tuple(Category(number, name) for name, number in ids.items())
    return replace(builder.finish(classes), columns=columns)
