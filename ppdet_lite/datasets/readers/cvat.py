"""CVAT's XML 1.1, for images or for video, of a job, a task or a project."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from ppdet_lite.columns.masks import Rle, encode_mask
from ppdet_lite.datasets import polygons
from ppdet_lite.datasets.classes import class_name, clean_name
from ppdet_lite.datasets.fields import FieldError, flag, image_size, number
from ppdet_lite.datasets.label_files import located, xml_elements
from ppdet_lite.datasets.labelled_image import Annotation, LabelledImage
from ppdet_lite.datasets.readers.reader import (
    LabelReader,
    as_file_name,
    numbers,
    without_repeated_boxes,
)
from ppdet_lite.structures.geometry import Size
from ppdet_lite.transforms.reading import MAX_PIXELS

_MAX_BYTES = 4 << 30
_WITHOUT_AREA = ("points", "polyline", "skeleton")
_CUBOID = [
    f"{axis}{corner}{face}" for face in "12" for corner in ("tl", "bl", "tr", "br") for axis in "xy"
]


class CvatReader(LabelReader):
    suffixes = (".xml",)

    @staticmethod
    def recognises(start: str) -> bool:
        has_content = any(tag in start for tag in ("<meta>", "<image ", "<track "))
        return "<annotations" in start and has_content and "<bndbox" not in start

    def read(self, file: Path) -> Iterator[LabelledImage]:
        images: list[tuple[str, LabelledImage]] = []
        tracked: dict[tuple[str, str], list[Annotation]] = {}  # by subset and frame
        video_size = (0, 0)
        for depth, element in xml_elements(file, _MAX_BYTES):
            if depth != 1:
                continue
            subset = element.get("subset", "")
            with located(file, f": <{element.tag}> {element.get('name') or element.get('id', '')}"):
                if element.tag == "meta":
                    self.class_names = list(dict.fromkeys([*self.class_names, *_classes(element)]))
                    sides = (f".//original_size/{side}" for side in ("height", "width"))
                    video_size = image_size(*map(element.findtext, sides))
                elif element.tag == "image":
                    name = as_file_name(element.get("name"), "name")
                    size = image_size(element.get("height"), element.get("width"))
                    found = self._annotations(element, size, file)
                    images.append((element.get("id", ""), LabelledImage(name, found, size, subset)))
                elif element.tag == "track":
                    for shape in element:
                        shape.set("label", element.get("label", ""))
                        frame = str(int(number(shape.get("frame"), "frame")))
                        found = self._annotations([shape], video_size, file)
                        tracked.setdefault((subset, frame), []).extend(found)
            element.clear()
        for frame, image in images:
            more = tracked.pop((image.subset, frame), [])
            yield image._replace(annotations=[*image.annotations, *more])
        for (subset, frame), found in tracked.items():
            yield LabelledImage(f"frame_{frame:0>6}", found, video_size, subset)

    def _annotations(self, elements: Iterable[Element], size: Size, file: Path) -> list[Annotation]:
        """Polygons with the same label and `group_id` are parts of one object."""
        groups: dict[object, list[Annotation]] = {}
        for shape in elements:
            if shape.tag in _WITHOUT_AREA:
                self.findings.add("not_a_region", file)
            elif shape.tag in ("tag", "attribute") or flag(shape.get("outside"), "outside"):
                continue
            else:
                one, group = _with_flags(_annotation(shape, size), shape), shape.get("group_id")
                is_alone = group in (None, "0") or (one.polygons and shape.tag != "polygon")
                groups.setdefault(len(groups) if is_alone else (one.name, group), []).append(one)
        return [one for group in groups.values() for one in _joined(group)]


def _joined(group: Sequence[Annotation]) -> list[Annotation]:
    if len(group) > 1 and (parts := [one for one in group if one.polygons]):
        points = (np.reshape(polygon, (-1, 2)) for one in parts for polygon in one.polygons)
        whole = Annotation.of_polygons(parts[0].name, *points)
        others = [one for one in group if not one.polygons]
        group = [parts[0]._replace(box=whole.box, polygons=whole.polygons), *others]
    return without_repeated_boxes(group)


def _classes(meta: Element) -> Iterator[str]:
    """Labels that can only be tags, lines or a skeleton's points are no classes."""
    for label in meta.iterfind("*/labels/label"):
        is_class = label.findtext("type") not in ("tag", *_WITHOUT_AREA)
        if is_class and (name := clean_name(label.findtext("name") or "")):
            yield name


def _with_flags(annotation: Annotation, shape: Element) -> Annotation:
    """Data that was imported from COCO or VOC has their flags as attributes."""
    attributes = shape.iterfind("attribute")
    ticked = {one.get("name") for one in attributes if (one.text or "").lower() in ("true", "1")}
    crowd = not ticked.isdisjoint(("is_crowd", "iscrowd"))
    return annotation._replace(crowd=crowd, difficult="difficult" in ticked)


def _annotation(shape: Element, size: Size) -> Annotation:
    name, values = class_name(shape.get("label"), "label"), shape.attrib
    degrees = number(values.get("rotation", 0), "rotation")
    if shape.tag == "box":
        x1, y1, x2, y2 = numbers(values, "xtl", "ytl", "xbr", "ybr")
        if not degrees:
            return Annotation(name, (x1, y1, x2, y2))
        outline = polygons.rotated(polygons.rectangle(x1, y1, x2, y2), degrees)
    elif shape.tag == "polygon":
        pairs = (pair.partition(",") for pair in values.get("points", "").strip("; ").split(";"))
        outline = np.array([[number(x, "points"), number(y, "points")] for x, _, y in pairs])
    elif shape.tag == "ellipse":
        x, y, radius_x, radius_y = numbers(values, "cx", "cy", "rx", "ry")
        outline = polygons.ellipse(x, y, radius_x, radius_y, degrees)
    elif shape.tag == "cuboid":
        corners = np.reshape(numbers(values, *_CUBOID), (-1, 2))
        return Annotation(name, Annotation.of_polygons(name, corners).box)
    elif shape.tag == "mask":
        return Annotation.of_mask(name, _mask(shape, size))
    else:
        raise FieldError(f"<{shape.tag}> is none of CVAT's shapes")
    return Annotation.of_polygons(name, outline)


def _mask(shape: Element, size: Size) -> Rle:
    """The runs go along the rows of the mask's own box, and start with the background."""
    x, y, width, height = map(int, numbers(shape.attrib, "left", "top", "width", "height"))
    runs = [int(number(run, "rle")) for run in shape.get("rle", "").split(",")]
    if min(width, height, *runs) < 0 or not sum(runs) == width * height <= MAX_PIXELS:
        raise FieldError(f"a mask's 'rle' does not fill its {width} x {height} pixels")
    if not (0 <= y < size[0] and 0 <= x < size[1] and size[0] * size[1] <= MAX_PIXELS):
        raise FieldError("a mask lies outside the image's width and height")
    pixels = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
    return encode_mask(pixels, *size, x, y)
