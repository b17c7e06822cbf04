"""COCO's JSON format."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ppdet_lite.config import Count, register
from ppdet_lite.datasets.classes import class_name
from ppdet_lite.datasets.dataset import DataField, LabelledDataset
from ppdet_lite.datasets.fields import FieldError, flag, identifier, image_size, number
from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.json_files import JsonFile, Record
from ppdet_lite.datasets.paths import FileFinder, required_file, required_folder
from ppdet_lite.datasets.selection import Selection
from ppdet_lite.datasets.table import LabelTable, TableBuilder
from ppdet_lite.structures import Category, Classes, Masks, Segmentation


@register
class COCODataSet(LabelledDataset):
    """The images in `dataset_dir/image_dir` that the file `dataset_dir/anno_path` labels."""

    def __init__(
        self,
        dataset_dir: str | None = None,
        image_dir: str | None = None,
        anno_path: str | None = None,
        data_fields: Sequence[DataField] = ("image",),
        sample_num: int = -1,
        load_crowd: bool = False,
        allow_empty: bool = False,
        empty_ratio: float = 1.0,
        repeat: Count = 1,
    ) -> None:
        source = required_file(dataset_dir, anno_path, "anno_path")
        self.image_folder = required_folder(dataset_dir, image_dir)
        selection = Selection(sample_num, load_crowd, allow_empty, empty_ratio)
        super().__init__(source, selection, segments="gt_poly" in data_fields, repeat=repeat)

    def read(self, findings: Findings, *, segments: bool) -> LabelTable:
        file = CocoFile(self.source, segments=segments)
        return read_coco(file, FileFinder(self.image_folder), findings, segments=segments)


def read_coco(
    file: CocoFile, finder: FileFinder, findings: Findings, *, segments: bool
) -> LabelTable:
    classes, labels = file.classes()
    builder = TableBuilder(segments=segments)
    rows = _add_images(file, builder, finder, findings)

    def add(record: Record) -> None:
        image = rows.get(identifier(record.get("image_id"), "image_id"))
        if image is None:
            findings.add("orphan", f"image_id {record['image_id']}")
        elif not record.get("bbox"):
            findings.add("no_box", builder.path(image))
        else:
            segment = _segment(record.get("segmentation")) if segments else None
            if segments and not segment:
                findings.add("no_outline", builder.path(image))
            _add_object(record, builder, image, labels, segment)

    file.each("annotations", add, required=False)
    return builder.finish(classes)


class CocoFile(JsonFile):
    kind, advice = "COCO", "anno_path or --data must lead to images, annotations and categories."

    def __init__(self, path: Path, *, segments: bool = False) -> None:
        super().__init__(path, None if segments else _without_outline)

    def classes(self) -> tuple[Classes, dict[int | str, int]]:
        """The classes in the order of their ids, and the label that each id stands for."""
        names: dict[int | str, str] = {}

        def add(record: Record) -> None:
            key = identifier(record.get("id"), "id")
            name = class_name(record.get("name"), "name")
            if names.setdefault(key, name) != name:
                raise FieldError(f"'{name}' has the same id as '{names[key]}'")

        self.each("categories", add)
        ids = _numbers_for(list(names))
        classes = tuple(Category(value, names[key]) for key, value in ids.items())
        return classes, {key: label for label, key in enumerate(ids)}


def _without_outline(record: Record) -> Record:
    """Freeing each outline as soon as it is parsed saves most of the memory."""
    record.pop("segmentation", None)
    return record


def _numbers_for(keys: list[int | str]) -> dict[int | str, int]:
    """A number for each id, ascending. Ids that are text count on from the largest number."""
    numbers = sorted(key for key in keys if isinstance(key, int))
    texts = sorted(key for key in keys if isinstance(key, str))
    first_free = numbers[-1] + 1 if numbers else 0
    return {key: key for key in numbers} | {key: first_free + n for n, key in enumerate(texts)}


def _add_images(
    file: CocoFile, builder: TableBuilder, finder: FileFinder, findings: Findings
) -> dict[int | str, int]:
    """Add the images in the order of their ids, and give the row that each id stands for."""
    images: dict[int | str, tuple[str, tuple[int, int], str]] = {}

    def note(record: Record) -> None:
        key, name = identifier(record.get("id"), "id"), record.get("file_name")
        if not isinstance(name, str) or not name.strip():
            raise FieldError("'file_name' is missing")
        if key in images:
            if images[key][0] != name:
                raise FieldError(f"{name} has the same id as {images[key][0]}")
            findings.add("repeated", name)
        as_written = isinstance(record["id"], str) or isinstance(key, str)
        size = image_size(record.get("height"), record.get("width"))
        images[key] = name, size, str(record["id"]) if as_written else ""

    file.each("images", note)
    rows = {}
    for key, image_id in _numbers_for(list(images)).items():
        name, size, text_id = images[key]
        rows[key] = builder.add_image(finder.image(name, findings), size, image_id, text_id)
    return rows


def _add_object(
    record: Record,
    builder: TableBuilder,
    image: int,
    labels: dict[int | str, int],
    segment: Segmentation | None,
) -> None:
    box, area = record["bbox"], record.get("area")
    if not isinstance(box, list) or len(box) != 4:
        raise FieldError(f"'bbox' must be [x, y, width, height], not {reprlib.repr(box)}")
    x, y, width, height = map(number, box, ("bbox[0]", "bbox[1]", "bbox[2]", "bbox[3]"))
    category = identifier(record.get("category_id"), "category_id")
    if category not in labels:
        raise FieldError(f"category_id {category!r} is not among the categories")
    builder.add_object(
        image,
        (x, y, x + width, y + height),
        labels[category],
        area=None if area in (None, "") else number(area, "area"),
        crowd=flag(record.get("iscrowd"), "iscrowd"),
        difficult=flag(record.get("difficult"), "difficult"),
        ignored=flag(record.get("ignore"), "ignore"),
        segment=segment,
    )


def _segment(value: Any) -> Segmentation | None:
    if not value:
        return None
    try:
        return Masks.parse(value)
    except ValueError as error:
        raise FieldError(f"'segmentation' {error}") from None
