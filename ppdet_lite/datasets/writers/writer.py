"""The interface of a label format's writer, and what the writers share."""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import ClassVar, Literal
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from ppdet_lite.columns import KEYPOINTS, Skeleton
from ppdet_lite.datasets.labelled_image import PIXEL_DECIMALS, Annotation, LabelledImage
from ppdet_lite.errors import DataError
from ppdet_lite.structures import Classes, ColumnTypes

Feature = Literal[
    "polygons",
    "parts",  # several polygons in one object
    "masks",
    "rotated",  # a rotated box, in a format without polygons
    "own_box",  # one that is not the box round the polygons or the mask
    "crowd",
    "difficult",
    "ignored",
]
"""What an object may have besides a plain box."""

Splits = Mapping[str, Sequence[LabelledImage]]
"""The only split is "all" if the data has none."""

CLASS_LIST = "classes.txt"
MODEL_CREDIT = "model-labelled"
NOT_IN_TEXT = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")  # or in XML


class LabelWriter(ABC):
    """Turns labels into the text of files. Its caller removes the features that it cannot hold."""

    suffix: ClassVar[str]
    file_per_image: ClassVar[bool]
    holds: frozenset[Feature]
    holds_fields: ClassVar[frozenset[str]] = frozenset()  # the keys of `Annotation.fields`
    needs_clipping: ClassVar[bool] = False  # whether its tools reject boxes outside the image
    needs_rectangles: ClassVar[bool] = False  # whether it gives a rotated box by its angle only
    needs_val: ClassVar[bool] = False  # whether its tools reject a train split on its own

    def __init__(self, classes: Classes, columns: ColumnTypes | None = None) -> None:
        self.classes, self.columns = classes, columns or {}
        self.labels = {name: label for label, (_, name) in enumerate(classes)}
        for name in filter(NOT_IN_TEXT.search, self.labels):
            raise DataError(f"Label files cannot hold the class name {name!r}. Rename the class.")

    @abstractmethod
    def encode(self, images: Sequence[LabelledImage]) -> str:
        """One label file, for these images. If the format has a `file_per_image`, there is one."""

    @abstractmethod
    def data_set_files(self, splits: Splits) -> Iterator[tuple[str, str]]:
        """The path and the text of each file of a data set, laid out as the format's tools do."""

    @property
    def skeleton(self) -> Skeleton | None:
        """That of the objects' keypoints, if they have any."""
        return getattr(self.columns.get(KEYPOINTS), "skeleton", None)

    def keypoints_of(self, one: Annotation) -> list[tuple[float, float, int]]:
        """x, y and visibility for each point of the skeleton."""
        flat = one.fields.get(KEYPOINTS) or [0] * 3 * len(self.skeleton or ())
        points = np.round(flat, PIXEL_DECIMALS).reshape(-1, 3).tolist()
        return [(x, y, math.ceil(visibility)) for x, y, visibility in points]

    def holds_field(self, key: str) -> bool:
        return key in self.holds_fields

    def image_folder(self, split: str) -> PurePosixPath:
        """The folder of a data set that the names of a split's images are relative to."""
        return PurePosixPath("images", "" if split == "all" else split)

    def class_files(self) -> Iterator[tuple[str, str]]:
        """The files that state the classes, for labels that lie beside their images."""
        yield CLASS_LIST, self.class_list()

    def class_list(self) -> str:
        return "".join(f"{name}\n" for _, name in self.classes)

    def label_path(self, folder: PurePosixPath, image: LabelledImage) -> str:
        return str((folder / image.name).with_suffix(self.suffix))


def number_text(value: float) -> str:
    """Without the decimals of a whole number, on which many parsers of VOC's XML fail."""
    return repr(float(value)).removesuffix(".0")


def add_children(parent: Element, **texts: object) -> Element:
    for tag, text in texts.items():
        SubElement(parent, tag).text = str(text)
    return parent


def xml_text(root: Element) -> str:
    indent(root)
    return tostring(root, encoding="unicode") + "\n"
