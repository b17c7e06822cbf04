"""The JSON of the VGG Image Annotator (VIA) 1 and 2: an export of annotations, or a project."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ppdet_lite.datasets import polygons
from ppdet_lite.datasets.classes import class_name
from ppdet_lite.datasets.fields import FieldError, is_empty, number
from ppdet_lite.datasets.findings import some_of
from ppdet_lite.datasets.label_files import Record, located, read_json
from ppdet_lite.datasets.labelled_image import Annotation, LabelledImage
from ppdet_lite.datasets.readers.reader import (
    ONLY_CLASS,
    LabelReader,
    as_file_name,
    as_record,
    as_records,
    numbers,
)

_CLASS_ATTRIBUTES = (
    ("class", "classes", "class_name", "label", "labels", "category", "type"),
    ("name", "names"),  # beside a "type", it names the single object
)


class ViaReader(LabelReader):
    suffixes = (".json",)

    @staticmethod
    def recognises(start: str) -> bool:
        has_attributes = '"shape_attributes"' in start or '"file_attributes"' in start
        embeds_image = '"fileref"' in start and '"base64_img_data"' in start
        is_project = '"_via_settings"' in start or '"_via_img_metadata"' in start
        return is_project or embeds_image or (has_attributes and '"regions"' in start)

    def read(self, file: Path) -> Iterator[LabelledImage]:
        content = read_json(file)
        with located(file):
            if isinstance(content, dict):
                content = content.get("_via_img_metadata", content)
            images = [
                (as_file_name(image.get("filename"), "filename"), _records(image, "regions"))
                for image in _records({"the images": content}, "the images")
            ]
            key = _class_attribute([one for _, regions in images for one in regions])
        for name, regions in images:
            with located(file, f": {name}"):
                found = [self._annotation(region, key, file) for region in regions]
            yield LabelledImage(name, [annotation for annotation in found if annotation])

    def _annotation(self, region: Record, key: str | None, file: Path) -> Annotation | None:
        shape = as_record(region.get("shape_attributes"), "shape_attributes")
        if (kind := shape.get("name")) in ("point", "polyline"):
            self.findings.add("not_a_region", file)
            return None
        name = _class_name(region, key)
        if kind == "rect":
            x, y, width, height = numbers(shape, "x", "y", "width", "height")
            return Annotation(name, (x, y, x + width, y + height))
        if kind == "polygon":
            return Annotation.of_polygons(name, _points(shape))
        if kind in ("circle", "ellipse"):
            radii = ("r", "r") if kind == "circle" else ("rx", "ry")
            x, y, radius_x, radius_y = numbers(shape, "cx", "cy", *radii)
            degrees = math.degrees(number(shape.get("theta", 0), "theta"))
            outline = polygons.ellipse(x, y, radius_x, radius_y, degrees)
            return Annotation.of_polygons(name, outline)
        raise FieldError(f"{reprlib.repr(kind)} is none of VIA's shapes")


def _records(parent: Record, key: str) -> list[Record]:
    """VIA keeps some lists as objects, with an id for each item."""
    value = parent.get(key)
    return as_records(list(value.values()) if isinstance(value, dict) else value, key)


def _stated(region: Record) -> Record:
    """The region's attributes that have a value. That of a checkbox is its ticked options."""
    attributes = as_record(region.get("region_attributes") or {}, "region_attributes")
    values = {
        key: [option for option in value if value[option]] if isinstance(value, dict) else value
        for key, value in attributes.items()
    }
    return {
        key: value for key, value in values.items() if not is_empty(value) and str(value).strip()
    }


def _class_attribute(regions: Sequence[Record]) -> str | None:
    """The only attribute in use, or else the only one whose name says that it is the class."""
    used = list(dict.fromkeys(key for region in regions for key in _stated(region)))
    matches = ([key for key in used if key.strip().lower() in keys] for keys in _CLASS_ATTRIBUTES)
    likely = next(filter(None, matches), used)
    if len(likely) > 1:
        raise FieldError(
            f"any of the region attributes {some_of(likely)} could be the class. "
            "Call that one 'class', and no other 'label', 'category' or 'type'"
        )
    return likely[0] if likely else None


def _class_name(region: Record, key: str | None) -> str:
    if key is None:
        return ONLY_CLASS
    if (value := _stated(region).get(key)) is None:
        raise FieldError(f"a region has no '{key}', which is the class. Give it one, or delete it")
    if isinstance(value, list) and len(value) > 1:
        raise FieldError(f"a region has the classes {some_of(value)}. Keep one")
    return class_name(value[0] if isinstance(value, list) else value, key)


def _points(shape: Record) -> Any:
    xs, ys = shape.get("all_points_x"), shape.get("all_points_y")
    if not (isinstance(xs, list) and isinstance(ys, list) and len(xs) == len(ys) > 0):
        raise FieldError("'all_points_x' and 'all_points_y' must be lists of one length")
    return np.array([[number(x, "x"), number(y, "y")] for x, y in zip(xs, ys, strict=True)])
