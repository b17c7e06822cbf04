"""Save results as VOC, YOLO or LabelMe label files, to correct by hand and train on."""

from __future__ import annotations

import filecmp
import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from ppdet_lite.errors import DataError, UserError
from ppdet_lite.outputs import OutputFiles
from ppdet_lite.runtime.writers import mirror_paths
from ppdet_lite.structures import Classes
from ppdet_lite.tasks import Result

logger = logging.getLogger(__name__)

LabelFormat = Literal["voc", "yolo", "labelme"]

_CLASS_LIST = "classes.txt"
_CREDIT = "model-labelled"


class LabelFolder:
    """Writes a copy of each image, with its label file beside it.

    No file in the folder is ever replaced, since somebody may have corrected it.
    """

    def __init__(
        self, folder: Path, format: LabelFormat, images: Sequence[Path], classes: Classes
    ) -> None:
        self._folder = folder
        self._suffix, self._encode = _FORMATS[format]
        self._class_list = _class_list(classes)
        self._copies = mirror_paths(images, folder)
        self._written, self._kept = 0, 0
        self._dropped_columns: list[str] = []
        self._check_conflicts()

    def add(self, result: Result) -> None:
        assert result.source is not None
        copy = self._copies[result.source]
        self._dropped_columns = list(result.task.columns)
        write_file = OutputFiles().write_unindexed
        if not os.path.lexists(self._folder / _CLASS_LIST):
            write_file(self._folder / _CLASS_LIST, self._class_list)
        if not os.path.lexists(copy):
            write_file(copy, result.source.read_bytes())
        if os.path.lexists(label := copy.with_suffix(self._suffix)):
            self._kept += 1
        else:
            write_file(label, self._encode(result, copy.name).encode(errors="replace"))
            self._written += 1

    def log(self) -> None:
        logger.info(
            "Saved labels for %d image(s), which --data reads: %s", self._written, self._folder
        )
        if names := ", ".join(self._dropped_columns):
            logger.warning("Label files hold only boxes. Only --save_results saves %s.", names)
        if self._kept:
            logger.warning(
                "%d image(s) already had labels there, which are kept as they were. To label them "
                "again, delete those files or choose another --output_dir.",
                self._kept,
            )

    def _check_conflicts(self) -> None:
        class_list = self._folder / _CLASS_LIST
        if class_list.is_file() and class_list.read_bytes().split() != self._class_list.split():
            raise UserError(f"{class_list} lists other classes. Choose another --output_dir.")
        image_by_label = {str(class_list).casefold(): class_list}
        for image, copy in self._copies.items():
            label = copy.with_suffix(self._suffix)
            if (other := image_by_label.setdefault(str(label).casefold(), copy)) != copy:
                raise DataError(
                    f"The labels of {image} would share {label.name} with {other.name}. "
                    "Rename the image."
                )
            if copy.is_file() and image.is_file() and not filecmp.cmp(image, copy, shallow=False):
                raise UserError(f"{copy} is not the same as {image}. Choose another --output_dir.")
            if os.path.lexists(label) and not os.path.lexists(copy):
                raise UserError(
                    f"{label} is not known to be of {image}, and would be taken for its labels. "
                    "Move it, or choose another --output_dir."
                )


def _class_list(classes: Classes) -> bytes:
    for _, name in classes:
        if name.splitlines() != [name] or any(ord(letter) < 32 for letter in name):
            raise DataError(f"Label files cannot hold the class name {name!r}. Use --save_results.")
    return "".join(f"{name}\n" for _, name in classes).encode()


def _objects(result: Result) -> Iterator[tuple[int, str, float, list[float]]]:
    """Each detection's label, name, score and box, rounded to 0.01 px. Empty boxes are left out."""
    boxes = result.boxes.astype(np.float64).round(2).tolist()
    for row, (name, (x1, y1, x2, y2)) in enumerate(zip(result.names, boxes, strict=True)):
        if x1 < x2 and y1 < y2:
            yield int(result.labels[row]), name, float(result.scores[row]), boxes[row]


def _encode_voc(result: Result, image_name: str) -> str:
    def add(parent: Element, **children: object) -> None:
        for tag, value in children.items():
            SubElement(parent, tag).text = str(value)

    root, (height, width, depth) = Element("annotation"), result.image.shape
    add(root, filename=image_name)
    add(SubElement(root, "source"), database=_CREDIT)
    add(SubElement(root, "size"), width=width, height=height, depth=depth)
    for _, name, _, (x1, y1, x2, y2) in _objects(result):
        element = SubElement(root, "object")
        add(element, name=name, pose="Unspecified", truncated=0, difficult=0)
        add(SubElement(element, "bndbox"), xmin=x1, ymin=y1, xmax=x2, ymax=y2)
    indent(root)
    return tostring(root, encoding="unicode") + "\n"


def _encode_yolo(result: Result, image_name: str) -> str:
    height, width = result.image.shape[:2]
    lines = []
    for label, _, _, (x1, y1, x2, y2) in _objects(result):
        pixels = np.array([(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1])
        fractions = " ".join(f"{value:.8f}" for value in pixels / ([width, height] * 2))
        lines.append(f"{label} {fractions}\n")
    return "".join(lines)


def _encode_labelme(result: Result, image_name: str) -> str:
    height, width = result.image.shape[:2]
    shapes: list[dict[str, object]] = [
        {
            "label": name,
            "points": [box[:2], box[2:]],
            "group_id": None,
            "description": f"{_CREDIT}, score {score:.2f}",
            "shape_type": "rectangle",
            "flags": {},
        }
        for _, name, score, box in _objects(result)
    ]
    image = {"imagePath": image_name, "imageData": None, "imageHeight": height, "imageWidth": width}
    return json.dumps({"version": "5.0.1", "flags": {}, "shapes": shapes} | image, indent=2)


_FORMATS: dict[LabelFormat, tuple[str, Callable[[Result, str], str]]] = {
    "voc": (".xml", _encode_voc),
    "yolo": (".txt", _encode_yolo),
    "labelme": (".json", _encode_labelme),
}
