"""The labels of a data set as a few flat arrays, whatever format they came from."""

from __future__ import annotations

import os
from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.columns import KEYPOINTS
from ppdet_lite.datasets.classes import numbered
from ppdet_lite.datasets.fields import FieldError
from ppdet_lite.datasets.packed import PackedColumn, PackedStrings
from ppdet_lite.datasets.polygons import bounds, note_outline
from ppdet_lite.datasets.skeletons import StatedSkeleton
from ppdet_lite.errors import DataError
from ppdet_lite.structures import Category, Classes, ColumnTypes, Objects

_IMAGE = np.dtype([("id", "i8"), ("height", "i8"), ("width", "i8")])
_OBJECT_FIELDS = ("image_rows", "boxes", "areas", "crowd", "difficult", "ignored", "was_reversed")


@dataclass(frozen=True)
class LabelTable:
    """A row for each image and a row for each object, with the values in the files."""

    classes: Classes
    images: NDArray[Any]  # id, height, width; 0 if the size is unknown
    paths: PackedStrings
    text_ids: Mapping[int, str]  # the image ids that the file writes as text
    image_rows: NDArray[np.int64]  # of each object
    boxes: NDArray[np.float64]
    labels: NDArray[np.int64]
    areas: NDArray[np.float64]
    crowd: NDArray[np.bool_]
    difficult: NDArray[np.bool_]
    ignored: NDArray[np.bool_]  # used in evaluation, but not in training
    was_reversed: NDArray[np.bool_]  # the file has the larger x or y first
    columns: Mapping[str, PackedColumn]  # those that were asked for
    fields: frozenset[str]  # the keys that columns could be read from
    valid_rows: NDArray[np.intp]  # the objects whose box is not empty, sorted by image
    offsets: NDArray[np.intp]  # image i has valid_rows[offsets[i] : offsets[i + 1]]
    regions: Mapping[int, NDArray[np.float64]]  # the boxes to ignore, of the images that have any
    skeletons: Sequence[StatedSkeleton]  # what the files say of their keypoints

    def image_exists(self) -> NDArray[np.bool_]:
        return np.fromiter(map(os.path.isfile, self.paths), bool)

    def size(self, image: int) -> tuple[int, int] | None:
        _, height, width = self.images[image].item()
        return (height, width) if height and width else None

    def object_limits(self) -> NDArray[np.int64]:
        """The width and height of each object's image."""
        return np.stack([self.images["width"], self.images["height"]], axis=1)[self.image_rows]

    def paths_of(self, objects: NDArray[np.bool_]) -> list[str]:
        """The image of each of these objects."""
        return [self.paths[image] for image in self.image_rows[objects].tolist()]

    def object_rows(self, image: int) -> NDArray[np.intp]:
        return self.valid_rows[self.offsets[image] : self.offsets[image + 1]]

    def objects(self, rows: NDArray[np.intp], label_map: NDArray[np.int64]) -> Objects:
        """Copies of these rows, with each label replaced by `label_map[label]`."""
        extra = {
            name: column.select(rows, self.boxes)
            for name, column in self.columns.items()
            if column.has_values or not len(self.boxes)
        }
        return Objects(
            self.boxes[rows],
            label_map[self.labels[rows]],
            self.crowd[rows],
            self.difficult[rows],
            self.areas[rows],
            np.ones(len(rows), np.float32),
            extra,
        )

    @property
    def column_types(self) -> ColumnTypes:
        return {name: column.type for name, column in self.columns.items()}

    def has_read(self, columns: ColumnTypes) -> bool:
        """Whether reading the files again for these columns would add nothing."""
        return all(
            self.column_types.get(name) is column
            or (len(self.boxes) and column.key_in_labels(name) not in self.fields)
            for name, column in columns.items()
        )

    def with_classes(self, classes: Classes) -> LabelTable:
        """`classes` must have the name of each class that has objects."""
        positions = {category.name: label for label, category in enumerate(classes)}
        labels = np.array([positions.get(name, -1) for _, name in self.classes], np.int64)
        return replace(self, classes=classes, labels=labels[self.labels])

    def renamed(self, names: Mapping[str, str]) -> LabelTable:
        """Classes with one new name are merged. Those with none are dropped, with their objects."""
        ids: dict[str, int] = {}
        for id_, name in (category for category in self.classes if category.name in names):
            ids.setdefault(names[name], id_)
        positions = {name: label for label, name in enumerate(ids)}
        new = [positions[names[name]] if name in names else -1 for _, name in self.classes]
        labels = np.array(new, np.int64)[self.labels]
        rows = np.flatnonzero(labels >= 0)
        columns = {name: PackedColumn(name, column) for name, column in self.column_types.items()}
        for name, column in columns.items():
            column.extend(self.columns[name], rows.tolist())
        valid = np.searchsorted(rows, self.valid_rows[labels[self.valid_rows] >= 0])
        return replace(
            self,
            classes=tuple(Category(id_, name) for name, id_ in ids.items()),
            labels=labels[rows],
            columns=columns,
            valid_rows=valid,
            offsets=np.searchsorted(self.image_rows[rows[valid]], np.arange(len(self.images) + 1)),
            **{key: getattr(self, key)[rows] for key in _OBJECT_FIELDS},
        )


class TableBuilder:
    """Collects the images and objects that a reader finds. Objects may come in any order."""

    def __init__(self, columns: ColumnTypes, locate: Callable[[], str] | None = None) -> None:
        """`locate` names the record that is being read. By default the last image is named."""
        self.paths, self.text_ids = PackedStrings(), dict[int, str]()
        self._images, self._floats, self._integers = array("q"), array("d"), array("q")
        self._labels: dict[str, int] = {}
        self._rows: dict[str, int] = {}  # by path
        self._columns = {name: PackedColumn(name, column) for name, column in columns.items()}
        self._locate = locate or (lambda: self.paths[len(self.paths) - 1])
        self.fields: set[str] = set()
        self.skeletons: list[StatedSkeleton] = []
        self._point_names: set[str] = set()
        self.regions: dict[int, NDArray[np.float64]] = {}

    def label(self, name: str) -> int:
        """Number the class names in order of appearance, for formats that do not list them."""
        return self._labels.setdefault(name, len(self._labels))

    def add_skeleton(self, stated: StatedSkeleton) -> None:
        """Record it, unless its points are all known."""
        names = stated.names or [f"{stated.size} points"]
        if not self._point_names.issuperset(names):
            self._point_names.update(names)
            self.skeletons.append(stated)
            self.fields.add(KEYPOINTS)

    def reads(self, column: str) -> bool:
        return column in self._columns

    def size(self, image: int) -> tuple[int, int]:
        return self._images[3 * image + 1], self._images[3 * image + 2]

    def add_image(
        self, path: str, size: tuple[int, int], image_id: int | None = None, *, copy: bool = False
    ) -> int:
        """Return the image's row, which is also its default id. `size` is height and width.

        A path that was added before keeps its row, so that the image has all its objects, unless a
        `copy` is wanted.
        """
        row = len(self.paths)
        if (first := self._rows.setdefault(os.path.normpath(path), row)) != row and not copy:
            height, width = self.size(first)
            if all((height, width, *size)) and (height, width) != size:
                raise DataError(
                    f"{path} is labelled twice, as {width} x {height} pixels and as {size[1]} x "
                    f"{size[0]}. Remove the wrong entry from its labels."
                )
            return first
        self._images.extend((row if image_id is None else image_id, *size))
        self.paths.append(path)
        return row

    def add_object(
        self,
        image: int,
        box: Sequence[float],
        label: int,
        *,
        area: float | None = None,
        crowd: bool = False,
        difficult: bool = False,
        ignored: bool = False,
        fields: Mapping[str, Any] | None = None,
    ) -> None:
        """`area` defaults to the box's. `fields` are the columns' values, in COCO's form."""
        x1, y1, x2, y2 = box
        area = abs((x2 - x1) * (y2 - y1) if area is None else area)
        self._floats.extend((min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2), area))
        self._integers.extend((image, label, crowd, difficult, ignored, x1 > x2 or y1 > y2))
        note_outline(fields and fields.get("segmentation"), self.fields)
        for column in self._columns.values():
            column.append(fields.get(column.key) if fields else None, self._locate)

    def add_polygons(
        self,
        image: int,
        polygons: Sequence[NDArray[Any]],
        label: int,
        *,
        difficult: bool = False,
        fields: Mapping[str, Any] | None = None,
    ) -> None:
        """Add one object, whose box encloses all its polygons."""
        box = bounds(np.concatenate(polygons))
        fields = {"segmentation": [one.ravel().tolist() for one in polygons], **(fields or {})}
        self.fields.update(fields)
        self.add_object(image, box, label, difficult=difficult, fields=fields)

    def finish(self, classes: Classes | None = None) -> LabelTable:
        """`classes` defaults to the names that were passed to `label`."""
        images = np.frombuffer(self._images, _IMAGE)
        floats = np.frombuffer(self._floats, np.float64).reshape(-1, 5)
        image_rows, labels, *flags = np.frombuffer(self._integers, np.int64).reshape(-1, 6).T
        crowd, difficult, ignored, was_reversed = (flag.astype(bool) for flag in flags)
        valid = np.flatnonzero((floats[:, 2:4] > floats[:, :2]).all(axis=1))
        valid = valid[np.argsort(image_rows[valid], kind="stable")]
        return LabelTable(
            classes=numbered(self._labels) if classes is None else classes,
            images=images,
            paths=self.paths,
            text_ids=self.text_ids,
            image_rows=image_rows.copy(),
            boxes=floats[:, :4],
            labels=labels.copy(),
            areas=floats[:, 4],
            crowd=crowd,
            difficult=difficult,
            ignored=ignored,
            was_reversed=was_reversed,
            columns=self._columns,
            fields=frozenset(self.fields),
            valid_rows=valid,
            offsets=np.searchsorted(image_rows[valid], np.arange(len(images) + 1)),
            regions=self.regions,
            skeletons=self.skeletons,
        )


def concat_tables(tables: Sequence[LabelTable]) -> LabelTable:
    """Classes are merged by name. Images get new ids, and one in several tables is taken once."""
    if len(tables) == 1:
        return tables[0]
    builder, ids, seen = TableBuilder({}), dict[str, int](), set[str]()
    columns = {name: PackedColumn(name, column) for name, column in tables[0].column_types.items()}
    for number, name in (category for table in tables for category in table.classes):
        if name not in ids:
            ids[name] = max(ids.values()) + 1 if number in ids.values() else number
    classes = tuple(Category(number, name) for name, number in ids.items())
    was_reversed = []
    for table in (table.with_classes(classes) for table in tables):
        new = {image: path for image, path in enumerate(table.paths) if path not in seen}
        seen.update(new.values())
        images = {n: builder.add_image(path, table.size(n) or (0, 0)) for n, path in new.items()}
        rows = np.flatnonzero(np.isin(table.image_rows, list(images))).tolist()
        for row in rows:
            builder.add_object(
                images[table.image_rows[row]],
                table.boxes[row].tolist(),
                table.labels[row],
                area=table.areas[row],
                crowd=bool(table.crowd[row]),
                difficult=bool(table.difficult[row]),
                ignored=bool(table.ignored[row]),
            )
        builder.regions |= {images[n]: boxes for n, boxes in table.regions.items() if n in images}
        was_reversed.append(table.was_reversed[rows])
        builder.fields |= table.fields
        for stated in table.skeletons:
            builder.add_skeleton(stated)
        try:
            for name, column in columns.items():
                column.extend(table.columns[name], rows)
        except FieldError as error:
            raise DataError(f"In the labels of {table.paths[0]}, {error}.") from None
    return replace(
        builder.finish(classes), columns=columns, was_reversed=np.concatenate(was_reversed)
    )
