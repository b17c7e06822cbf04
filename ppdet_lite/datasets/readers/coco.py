"""COCO's JSON format."""

from __future__ import annotations

import itertools
from collections import Counter
from pathlib import Path

from ppdet_lite.columns import KEYPOINTS, MASKS
from ppdet_lite.columns.keypoints import NamedPoints
from ppdet_lite.datasets.classes import class_name
from ppdet_lite.datasets.fields import FieldError, flag, identifier, image_size, is_empty, number
from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.label_files import JsonFile, Record
from ppdet_lite.datasets.paths import FileFinder
from ppdet_lite.datasets.polygons import note_outline
from ppdet_lite.datasets.readers.coco_boxes import BoxReader, is_plain
from ppdet_lite.datasets.skeletons import StatedSkeleton
from ppdet_lite.datasets.table import LabelTable, TableBuilder
from ppdet_lite.errors import DataError
from ppdet_lite.structures import Category, Classes, ColumnTypes

_ANNOTATION_KEYS = {"image_id", "category_id", "bbox", "area", "iscrowd", "difficult", "ignore"}
_LISTS = ("images", "annotations", "categories")
_IMAGE_KEYS = {"id", "file_name", "height", "width"}  # some tools give images an image_id too


class CocoFile(JsonFile):
    """A parsed file, whose annotations keep only the fields for boxes and for `columns`."""

    format_name = "COCO"
    advice = "anno_path or --data must lead to images, annotations and categories."

    def __init__(self, path: Path, columns: ColumnTypes) -> None:
        wanted = {column.key_in_labels(name) for name, column in columns.items()}
        self._columns, self._kept = columns, _ANNOTATION_KEYS | _IMAGE_KEYS | wanted
        self._dropped: set[str] = set()
        self._point_counts: dict[str, int] = {}  # by category id
        super().__init__(path, self._drop_unused_fields)

    def _drop_unused_fields(self, record: Record) -> Record:
        """Freeing them as soon as each annotation is parsed saves most of the memory."""
        if "image_id" in record:
            note_outline(record.get("segmentation"), self._dropped)
            if isinstance(points := record.get(KEYPOINTS), list) and any(points):
                self._point_counts[str(record.get("category_id"))] = max(len(points) // 3, 1)
            needed = () if is_plain(record) else ("segmentation", "attributes")
            for key in record.keys() - self._kept:
                is_needed = key in needed or not record.get("bbox")  # it may be a misspelt one
                if not is_empty(record[key] if is_needed else record.pop(key)):
                    self._dropped.add(key)
        return record

    def classes(self) -> tuple[Classes, dict[int | str, int]]:
        """The classes, sorted by id, and the label of each category id."""
        names: dict[int | str, str] = {}

        def add(record: Record) -> None:
            key = identifier(record.get("id"), "id")
            name = class_name(record.get("name"), "name")
            if names.setdefault(key, name) != name:
                raise FieldError(f"'{name}' has the same id as '{names[key]}'")

        self.each("categories", add)
        ids = _integer_ids(list(names))
        classes = tuple(Category(value, names[key]) for key, value in ids.items())
        return classes, {key: label for label, key in enumerate(ids)}

    def table(self, finder: FileFinder, boxes: BoxReader, findings: Findings) -> LabelTable:
        classes, labels = self.classes()
        builder = TableBuilder(self._columns, self.locate)
        builder.fields |= self._kept | self._dropped
        rows = self._add_images(builder, finder, findings)
        point_names = self._add_skeletons(builder)
        id_counts, first_ids = Counter(rows.values()), dict[object, int | str]()

        def add(record: Record) -> None:
            image_id = identifier(record.get("image_id"), "image_id")
            if (image := rows.get(image_id)) is None:
                return findings.add("orphan", f"image_id {record['image_id']}")
            if (box := boxes.read(record, self.locate)) is None:
                _refuse_misspelt_box(record)
                return findings.add("no_box", builder.paths[image])
            category = identifier(record.get("category_id"), "category_id")
            if category not in labels:
                raise FieldError(f"category_id {category!r} is not among the categories")
            key = image, category, box.corners
            if id_counts[image] > 1 and first_ids.setdefault(key, image_id) != image_id:
                return  # the same object, under another id of its image
            if box.is_off_outline:
                findings.add("off_outline", builder.paths[image])
            if box.polygon:
                builder.fields.add("segmentation")
            if builder.reads(KEYPOINTS) and not is_empty(points := record.get(KEYPOINTS)):
                record = record | {KEYPOINTS: NamedPoints(point_names[category], points)}
            area = record.get("area")
            builder.add_object(
                image,
                box.corners,
                labels[category],
                area=None if area in (None, "") else number(area, "area"),
                crowd=flag(record.get("iscrowd"), "iscrowd"),
                difficult=flag(record.get("difficult"), "difficult"),
                ignored=flag(record.get("ignore"), "ignore") or box.is_off_outline,
                fields=record | {"segmentation": box.polygon} if box.polygon else record,
            )
            if builder.reads(MASKS) and not box.polygon:
                _require_mask_size(record.get("segmentation"), builder.size(image))

        self.each("annotations", add, required=False)
        table = builder.finish(classes)
        if not len(table.boxes):
            self._refuse_misspelt_keys()
        return table

    def _add_skeletons(self, builder: TableBuilder) -> dict[int | str, tuple[str, ...]]:
        """Add those of the categories that have keypoints. Return each one's names of points."""

        def add(record: Record) -> tuple[int | str, tuple[str, ...]]:
            count = self._point_counts.get(str(record["id"]), 0)
            stated = StatedSkeleton.of_category(str(self.path), record, count)
            if count:
                builder.add_skeleton(stated)
            return identifier(record["id"], "id"), stated.names

        return dict(self.each("categories", add))

    def _refuse_misspelt_keys(self) -> None:
        """Otherwise the file's images would count as background."""
        outer = (item for item in self.content.items() if item[0] not in _LISTS)
        inner = (item for image in self.content["images"] for item in image.items())
        for key, value in itertools.chain(outer, inner):
            if _holds_annotations(value):
                raise DataError(
                    f"{self.path} has its objects under '{key}'. "
                    "COCO has them in a list called 'annotations', beside 'images'."
                )

    def _add_images(
        self, builder: TableBuilder, finder: FileFinder, findings: Findings
    ) -> dict[int | str, int]:
        """Add the images, sorted by id. Return the row of each id."""
        images: dict[int | str, tuple[str, tuple[int, int], str]] = {}

        def collect(record: Record) -> None:
            key, name = identifier(record.get("id"), "id"), record.get("file_name")
            if not isinstance(name, str) or not name.strip():
                raise FieldError("'file_name' is missing")
            if key in images:
                if images[key][0] != name:
                    raise FieldError(f"{name} has the same id as {images[key][0]}")
                findings.add("repeated", name)
            is_text = isinstance(record["id"], str) or isinstance(key, str)
            size = image_size(record.get("height"), record.get("width"))
            images[key] = name, size, str(record["id"]) if is_text else ""

        self.each("images", collect)
        rows = {}
        for key, image_id in _integer_ids(list(images)).items():
            name, size, text_id = images[key]
            count = len(builder.paths)
            rows[key] = builder.add_image(finder.image(name, findings), size, image_id)
            if rows[key] < count:
                findings.add("repeated", name)
            if text_id:
                builder.text_ids[image_id] = text_id
        return rows


def _integer_ids(keys: list[int | str]) -> dict[int | str, int]:
    """An integer for each id, in ascending order. Text ids are numbered after the largest."""
    numbers = sorted(key for key in keys if isinstance(key, int))
    texts = sorted(key for key in keys if isinstance(key, str))
    first_free = numbers[-1] + 1 if numbers else 0
    return {key: key for key in numbers} | {key: first_free + n for n, key in enumerate(texts)}


def _require_mask_size(mask: object, size: tuple[int, int]) -> None:
    """An RLE of another size would lie elsewhere in the image."""
    if isinstance(mask, dict) and mask.get("counts") and all(size):
        height, width = image_size(*mask["size"])
        if (height, width) != size:
            raise FieldError(
                f"its mask is {width} x {height} pixels, and its image {size[1]} x {size[0]}"
            )


def _refuse_misspelt_box(record: Record) -> None:
    for key in sorted(record.keys() - {"bbox", "segmentation", "keypoints"}):
        value, name = record[key], key.lower()
        is_box = "box" in name or (isinstance(value, list) and len(value) == 4)
        if not is_empty(value) and (is_box or name.startswith(("segmentation", "polygon"))):
            right = "bbox" if is_box else "segmentation"
            raise FieldError(f"it has the key '{key}' where COCO has '{right}'")


def _holds_annotations(value: object) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and not first.keys().isdisjoint(("bbox", "category_id"))
