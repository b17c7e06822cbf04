"""Pascal VOC's XML: a file for each image, and a list of the images in each split."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from xml.etree.ElementTree import Element, SubElement

from ppdet_lite.datasets.labelled_image import LabelledImage
from ppdet_lite.datasets.writers.writer import (
    MODEL_CREDIT,
    LabelWriter,
    Splits,
    add_children,
    number_text,
    xml_text,
)


class VocWriter(LabelWriter):
    suffix = ".xml"
    file_per_image = True
    holds = frozenset({"difficult", "rotated"})
    needs_rectangles = True

    def image_folder(self, split: str) -> PurePosixPath:
        return PurePosixPath("JPEGImages")

    def data_set_files(self, splits: Splits) -> Iterator[tuple[str, str]]:
        """PaddleDetection reads `label_list.txt`, and CVAT `labelmap.txt`."""
        yield "label_list.txt", self.class_list()
        if not any(":" in name for name in self.labels):
            yield "labelmap.txt", "".join(f"{name}:::\n" for name in self.labels)
        for split, images in splits.items():
            stems = "".join(f"{PurePosixPath(image.name).with_suffix('')}\n" for image in images)
            yield f"ImageSets/Main/{'default' if split == 'all' else split}.txt", stems
            for image in images:
                yield self.label_path(PurePosixPath("Annotations"), image), self.encode([image])

    def encode(self, images: Sequence[LabelledImage]) -> str:
        [image] = images
        root = add_children(Element("annotation"), filename=image.name)
        if image.by_model:
            add_children(SubElement(root, "source"), database=MODEL_CREDIT)
        add_children(SubElement(root, "size"), width=image.size[1], height=image.size[0], depth=3)
        for one in image.annotations:
            element = add_children(SubElement(root, "object"), name=one.name, pose="Unspecified")
            add_children(element, truncated=0, difficult=int(one.difficult))
            x1, y1, x2, y2 = map(number_text, one.box)
            add_children(SubElement(element, "bndbox"), xmin=x1, ymin=y1, xmax=x2, ymax=y2)
            if one.is_rotated:
                _add_rotated_box(element, *one.rectangle())
        return xml_text(root)


def _add_rotated_box(
    element: Element, x: float, y: float, width: float, height: float, angle: float
) -> None:
    """roLabelImg's. It goes by the <type>, and other tools read the <bndbox>."""
    values = {"cx": x, "cy": y, "w": width, "h": height}
    box = SubElement(add_children(element, type="robndbox"), "robndbox")
    add_children(box, **{key: number_text(round(value, 3)) for key, value in values.items()})
    add_children(box, angle=number_text(round(angle, 6) and round(angle % math.pi, 6)))
