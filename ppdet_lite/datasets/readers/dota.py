"""DOTA's format: a text file for each image, with four corners and a class for each object."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ppdet_lite.datasets.classes import class_name
from ppdet_lite.datasets.fields import FieldError, number
from ppdet_lite.datasets.label_files import located, text_lines
from ppdet_lite.datasets.labelled_image import Annotation, LabelledImage
from ppdet_lite.datasets.readers.reader import LabelReader

_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_LINE = re.compile(rf"((?:{_NUMBER}\s+){{8}})(\S+(?: [^\s\d.+-]\S*)*)(?:\s+([012]))?")
_HEADER = re.compile(r"(imagesource|gsd|acquisition dates?)\s*:", re.IGNORECASE)
_MAX_YOLO_VALUE = 2


class DotaReader(LabelReader):
    suffixes = (".txt",)
    file_per_image = True

    @staticmethod
    def recognises(start: str) -> bool:
        """A class that is a number needs `difficult` after it, since YOLO has nine numbers too."""
        lines = [line.strip() for line in start.splitlines()[:5]]
        return any(_HEADER.match(line) for line in lines[:1]) or any(
            max(map(float, found[1].split()[1:])) > _MAX_YOLO_VALUE
            and (not re.fullmatch(_NUMBER, found[2]) or (found[2].isdigit() and found[3]))
            for found in filter(None, map(_LINE.fullmatch, lines))
        )

    def read(self, file: Path) -> Iterator[LabelledImage]:
        annotations = []
        for line_number, line in text_lines(file):
            if _HEADER.match(line):
                continue
            with located(file, f":{line_number}"):
                if not (found := _LINE.fullmatch(line)):
                    raise FieldError(
                        "this is not DOTA's line of four corners' x and y, a class, and 0 or 1 for "
                        "difficult, as in the other label files. Fix it, or move the file away"
                    )
                corners = np.reshape([number(one, "corner") for one in found[1].split()], (4, 2))
                one = Annotation.of_polygons(class_name(found[2], "class"), corners)
            # DOTA's tools give 2 to an object that a tile's edge has cut.
            annotations.append(one._replace(difficult=found[3] in ("1", "2")))
        yield LabelledImage(file.stem, annotations)
