"""The interface of a label format's reader, and what the readers share."""

from __future__ import annotations

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ppdet_lite.datasets.fields import FieldError, number
from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.labelled_image import Annotation, LabelledImage

if TYPE_CHECKING:
    from ppdet_lite.datasets.layouts.tree import Tree

ONLY_CLASS = "object"  # for labels that name no class at all

_SAME_BOX_PIXELS = 1.0


class LabelReader(ABC):
    """Parses the label files of one data set. The layout finds their images and splits."""

    suffixes: ClassVar[tuple[str, ...]]
    file_per_image: ClassVar[bool] = False  # whether a file can label only the image of its name
    in_fractions: ClassVar[bool] = False  # whether coordinates are fractions of the image's sides
    lists_absent_images: ClassVar[bool] = False  # whether people download only some of the images

    def __init__(self, tree: Tree, findings: Findings) -> None:
        self.tree, self.findings = tree, findings
        self.class_names: Sequence[str] = ()  # in order, if the format lists them

    @staticmethod
    @abstractmethod
    def recognises(start: str) -> bool:
        """Whether a file that starts with this text is in this format, and in no other."""

    @abstractmethod
    def read(self, file: Path) -> Iterator[LabelledImage]:
        """Yield each labelled image once. One without annotations is background."""


def without_repeated_boxes(found: Sequence[Annotation]) -> list[Annotation]:
    """Tools that import COCO make two shapes of each object: its outline, and the box round it."""
    outlined = [one for one in found if one.polygons or one.mask]
    if len(outlined) in (0, len(found)):
        return list(found)
    names, boxes = np.array([one.name for one in outlined]), np.array([one.box for one in outlined])

    def is_repeat(one: Annotation) -> bool:
        is_near = abs(boxes[names == one.name] - one.box) <= _SAME_BOX_PIXELS
        return not (one.polygons or one.mask) and bool(is_near.all(axis=1).any())

    return [one for one in found if not is_repeat(one)]


def as_record(value: Any, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise FieldError(f"'{name}' must be an object, not {reprlib.repr(value)}")
    return value


def as_records(value: Any, name: str) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(one, dict) for one in value):
        raise FieldError(f"'{name}' must be a list of objects, not {reprlib.repr(value)}")
    return value


def as_file_name(value: Any, name: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise FieldError(f"'{name}' must name the image's file, but is {reprlib.repr(value)}")
    return value.strip()


def numbers(record: Mapping[str, Any], *keys: str) -> list[float]:
    return [number(record.get(key), key) for key in keys]
