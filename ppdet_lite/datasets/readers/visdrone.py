"""VisDrone's format: a text file for each image, with eight whole numbers for each object."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ppdet_lite.datasets.fields import LARGEST, FieldError
from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.label_files import located, text_lines
from ppdet_lite.datasets.labelled_image import Annotation, LabelledImage
from ppdet_lite.datasets.readers.reader import LabelReader

if TYPE_CHECKING:
    from ppdet_lite.datasets.layouts.tree import Tree

_SCORED_CLASSES = (
    *("pedestrian", "people", "bicycle", "car", "van"),
    *("truck", "tricycle", "awning-tricycle", "bus", "motor"),
)
_CATEGORIES = dict(enumerate((*_SCORED_CLASSES, "others"), start=1))  # 0 is an ignored region
_VALUE = re.compile(r'[^\s,;"]+')
_STATES = {-1, 0, 1, 2}  # of truncation and occlusion


class VisDroneReader(LabelReader):
    suffixes = (".txt",)
    file_per_image = True

    def __init__(self, tree: Tree, findings: Findings) -> None:
        super().__init__(tree, findings)
        self.class_names = _SCORED_CLASSES

    @staticmethod
    def recognises(start: str) -> bool:
        """A YOLO line can have eight values too, but its box is in fractions."""
        rows = filter(None, map(_parse, start.splitlines()[:3]))
        return any(max(row[2:4]) >= 2 for row in rows)

    def read(self, file: Path) -> Iterator[LabelledImage]:
        annotations, regions = [], []
        for line_number, line in text_lines(file):
            if not _VALUE.search(line):
                continue
            with located(file, f":{line_number}"):
                if not (row := _parse(line)):
                    raise FieldError(
                        "this is not VisDrone's x,y,width,height,score,category,truncation,"
                        "occlusion, with a score of 0 or 1 and a category from 0 to 11. Fix it, or "
                        "move the file away"
                    )
            x, y, width, height, score, category = row
            box = x, y, x + width, y + height
            if score and category:
                annotations.append(Annotation(_CATEGORIES[int(category)], box))
            else:
                self.findings.add("ignored_region", file)
                regions.append(box)
        yield LabelledImage(file.stem, annotations, regions=regions)


def _parse(line: str) -> list[float] | None:
    """The box, the score and the category."""
    try:
        *box, score, category, truncation, occlusion = map(float, _VALUE.findall(line))
    except ValueError:
        return None
    is_box = len(box) == 4 and all(abs(value) < LARGEST for value in box)
    is_label = score in (0, 1) and (not category or category in _CATEGORIES)
    has_states = {truncation, occlusion} <= _STATES
    return [*box, score, category] if is_box and is_label and has_states else None
