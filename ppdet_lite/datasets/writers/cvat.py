"""CVAT for images 1.1: one XML file, of a task or, if there are splits, of a project."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from ppdet_lite.columns.masks import Rle
from ppdet_lite.columns.patches import Patch
from ppdet_lite.datasets.labelled_image import Annotation, LabelledImage
from ppdet_lite.datasets.writers.writer import (
    LabelWriter,
    Splits,
    add_children,
    number_text,
    xml_text,
)

_SIDES = ("xtl", "ytl", "xbr", "ybr")


class CvatWriter(LabelWriter):
    suffix = ".xml"
    file_per_image = False
    holds = frozenset({"polygons", "parts", "masks", "crowd", "difficult"})

    def data_set_files(self, splits: Splits) -> Iterator[tuple[str, str]]:
        images = [
            image._replace(subset="" if split == "all" else split)
            for split, members in splits.items()
            for image in members
        ]
        yield "annotations.xml", self.encode(images)

    def encode(self, images: Sequence[LabelledImage]) -> str:
        """Each image's element is made text at once, since elements take far more memory."""
        flags = {flag for image in images for one in image.annotations for flag in _flags(one)}
        parts = [
            '<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n<version>1.1</version>\n',
            xml_text(self._meta(images, sorted(flags))),
            *(xml_text(_image(number, image)) for number, image in enumerate(images)),
        ]
        return "".join([*parts, "</annotations>\n"])

    def _meta(self, images: Sequence[LabelledImage], flags: Sequence[str]) -> Element:
        meta = Element("meta")
        if subsets := list(dict.fromkeys(image.subset for image in images if image.subset)):
            owner = add_children(SubElement(meta, "project"), subsets="\n".join(subsets))
            tasks = SubElement(owner, "tasks")
            for subset in subsets:
                add_children(SubElement(tasks, "task"), name=subset, subset=subset)
        else:
            owner = add_children(SubElement(meta, "task"), size=len(images), mode="annotation")
            add_children(owner, subset="default")
        labels = SubElement(owner, "labels")
        for name in self.labels:
            label = add_children(SubElement(labels, "label"), name=name, type="any")
            attributes = SubElement(label, "attributes")
            for flag in flags:
                attribute = add_children(SubElement(attributes, "attribute"), name=flag)
                add_children(attribute, mutable=False, input_type="checkbox")
                add_children(attribute, default_value="false", values="false")
        return meta


def _flags(one: Annotation) -> list[str]:
    return ["is_crowd"] * one.crowd + ["difficult"] * one.difficult


def _image(number: int, image: LabelledImage) -> Element:
    height, width = map(str, image.size)
    element = Element("image", id=str(number), name=image.name, width=width, height=height)
    if image.subset:
        element.set("subset", image.subset)
    common = {"source": "auto" if image.by_model else "file", "occluded": "0", "z_order": "0"}
    for group, one in enumerate(image.annotations, 1):
        for tag, geometry in _shapes(one):
            shape = SubElement(element, tag, {"label": one.name} | geometry | common)
            if len(one.polygons) > 1:
                shape.set("group_id", str(group))
            for flag in _flags(one):
                SubElement(shape, "attribute", name=flag).text = "true"
    return element


def _shapes(one: Annotation) -> Iterator[tuple[str, dict[str, str]]]:
    if one.is_rectangle:
        yield "box", _rotated_box(*one.rectangle())
        return
    for polygon in one.polygons:
        points = (",".join(map(number_text, point)) for point in np.reshape(polygon, (-1, 2)))
        yield "polygon", {"points": ";".join(points)}
    if one.mask:
        yield "mask", _mask(one.mask)
    elif not one.polygons:
        yield "box", dict(zip(_SIDES, map(number_text, one.box), strict=True))


def _rotated_box(x: float, y: float, width: float, height: float, angle: float) -> dict[str, str]:
    """The box before it is turned about its centre. CVAT refuses a negative angle."""
    sides = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    values = dict(zip(_SIDES, sides, strict=True), rotation=round(np.degrees(angle), 3) % 360)
    return {key: number_text(round(value, 3)) for key, value in values.items()}


def _mask(rle: Rle) -> dict[str, str]:
    """The runs go along the rows of the mask's own box, and start with the background."""
    pixels, x, y = Patch.of_rle(rle)
    rows, columns = np.flatnonzero(pixels.any(axis=1)), np.flatnonzero(pixels.any(axis=0))
    crop = pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    runs = np.diff(np.flatnonzero(np.diff(crop.ravel(), prepend=0)), prepend=0, append=crop.size)
    height, width = crop.shape
    place = {"left": x + columns[0], "top": y + rows[0], "width": width, "height": height}
    return {"rle": ", ".join(map(str, runs))} | {key: str(value) for key, value in place.items()}
