"""Pascal VOC's format: an XML file for each image."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from ppdet_lite.datasets.classes import clean_name
from ppdet_lite.datasets.fields import FieldError, flag, image_size, number
from ppdet_lite.datasets.findings import Findings, some_of
from ppdet_lite.datasets.label_files import located, read_xml
from ppdet_lite.datasets.polygons import Points, bounds, rectangle, rotated
from ppdet_lite.datasets.table import TableBuilder

_SIDES = ("xmin", "ymin", "xmax", "ymax")
_MAX_RADIANS = 6.3
_IMAGE_TAGS = ("folder", "filename", "path", "source", "owner", "size", "imagesize")
_NUMBER = re.compile(r"(?<![\w.:/-])\d+(\.\d+)?(?![\w.:/-])")
_SHAPE_TAGS = ("object", "bndbox", "robndbox", "box", "bbox", "polygon", "xmin", "points")


def image_name(xml: Path) -> str:
    return _text(read_xml(xml), "filename") or ""


def add_image(image: Path, xml: Path | None, builder: TableBuilder, findings: Findings) -> None:
    assert xml is not None
    add_file(str(image), xml, builder, builder.label)


def add_file(
    image: str, xml: Path, builder: TableBuilder, label: Callable[[str], int], *, copy: bool = False
) -> None:
    root = read_xml(xml)
    with located(xml):
        if root.find("object") is None:
            _refuse_other_format(root)
        size = image_size(_text(root, "size/height"), _text(root, "size/width"))
        row = builder.add_image(image, size, copy=copy)
        for element in root.iterfind("object"):
            if not (boxes := list(_boxes(element))):
                tags = some_of([f"<{child.tag}>" for child in element], 10) or "nothing"
                raise FieldError(f"this is not Pascal VOC: an object has {tags}, and no <bndbox>")
            if not (name := clean_name(_text(element, "name") or "")):
                raise FieldError("an object has no <name>")
            difficult = flag(_text(element, "difficult"), "difficult")
            for box, corners in boxes:
                fields = {} if corners is None else {"segmentation": [corners.ravel().tolist()]}
                builder.fields.update(fields)
                builder.add_object(row, box, label(name), difficult=difficult, fields=fields)


def _refuse_other_format(root: Element) -> None:
    """Another tool's file would pass for one without objects, and its image for background."""
    if root.tag != "annotation" and root.find("size") is None:
        raise FieldError(f"this is not Pascal VOC: expected VOC's <annotation>, not <{root.tag}>")
    shapes = [element for element in root.iter() if element.tag.lower() in _SHAPE_TAGS]
    shapes += (child for child in root if child.tag not in _IMAGE_TAGS and _has_coordinates(child))
    if shapes:
        raise FieldError(
            f"this is not Pascal VOC: it has <{shapes[0].tag}>, but no <object> directly "
            "inside <annotation>"
        )


def _has_coordinates(element: Element) -> bool:
    values = (value for one in element.iter() for value in (one.text or "", *one.attrib.values()))
    return len(_NUMBER.findall(" ".join(values))) >= len(_SIDES)


def _boxes(element: Element) -> Iterator[tuple[Sequence[float], Points | None]]:
    """Each upright box of an <object>, and the corners of any rotated box in it."""
    turned = [_rotated_box(box) for box in element.iterfind("robndbox")]
    degrees = 0.0
    for attribute in element.iterfind("attributes/attribute"):  # CVAT's
        if _text(attribute, "name") == "rotation":
            degrees = number(_text(attribute, "value") or 0, "rotation")
    for box in element.iterfind("bndbox"):
        if len(box) and all(child.tag not in _SIDES for child in box):
            raise FieldError(f"this is not Pascal VOC: a <bndbox> has <{box[0].tag}>, not <xmin>")
        sides = _numbers(box, _SIDES)
        if degrees:
            yield bounds(corners := rotated(rectangle(*sides), degrees)), corners
        else:
            yield sides, turned[0] if turned else None  # if both are there, they are one object
    if element.find("bndbox") is None:
        yield from ((bounds(corners), corners) for corners in turned)


def _rotated_box(box: Element) -> Points:
    """roLabelImg's."""
    x, y, width, height, angle = _numbers(box, ("cx", "cy", "w", "h", "angle"))
    if abs(angle) > _MAX_RADIANS:
        raise FieldError(f"the <angle> {angle:g} is over a full turn. Write it in radians")
    upright = rectangle(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return rotated(upright, math.degrees(angle))


def _numbers(element: Element, tags: Sequence[str]) -> list[float]:
    return [number(_text(element, tag), tag) for tag in tags]


def _text(element: Element, path: str) -> str | None:
    return (element.findtext(path) or "").strip() or None
