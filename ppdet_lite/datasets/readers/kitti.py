"""KITTI's format: a text file for each image, with a class and 14 numbers for each object."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from ppdet_lite.datasets.classes import class_name
from ppdet_lite.datasets.fields import LARGEST, FieldError
from ppdet_lite.datasets.label_files import located, text_lines
from ppdet_lite.datasets.labelled_image import Annotation, LabelledImage
from ppdet_lite.datasets.readers.reader import LabelReader

_VALUES = 14  # truncation, occlusion, angle, the box, and seven of the 3D box; a score may follow
_MAX_TRUNCATION = 2  # a fraction, or in some data sets a level
_MAX_YOLO_VALUE = 2  # a polygon or a pose may have as many values, but no larger ones
_NAME = re.compile(r"\S+|[^\d.+-]\S*( (?![-+]?\d*[.,]\d)\S+){1,4}")  # words, not more numbers


class KittiReader(LabelReader):
    suffixes = (".txt",)
    file_per_image = True

    @staticmethod
    def recognises(start: str) -> bool:
        parsed = filter(None, map(_parse, start.splitlines()[:3]))
        return any(max(values[3:7]) > _MAX_YOLO_VALUE for _, values in parsed)

    def read(self, file: Path) -> Iterator[LabelledImage]:
        annotations, regions = [], []
        for line_number, line in text_lines(file):
            with located(file, f":{line_number}"):
                if not (parsed := _parse(line)):
                    raise FieldError(
                        "this is not KITTI's line of a class and 14 numbers, as in the other label "
                        "files. Fix it, or move the file away"
                    )
                name, (_, _, _, x1, y1, x2, y2, *rest) = parsed
                if len(rest) > 7 and 0 < rest[7] < 1:
                    raise FieldError("the line ends in a score, so it is a detection, not a label")
                if name.lower() == "dontcare":
                    self.findings.add("ignored_region", file)
                    regions.append((x1, y1, x2, y2))
                else:
                    annotations.append(Annotation(class_name(name, "class"), (x1, y1, x2, y2)))
        yield LabelledImage(file.stem, annotations, regions=regions)


def _parse(line: str) -> tuple[str, list[float]] | None:
    """The class and the numbers after it.

    The class may have several words, such as `lane 1`, so only the box shows where it ends.
    """
    words, readings = line.split(), []
    for count in (_VALUES, _VALUES + 1):
        try:
            values = [float(word.replace(",", ".")) for word in words[-count:]]
        except ValueError:
            continue
        if _NAME.fullmatch(name := " ".join(words[:-count])):
            truncation, occlusion, _, x1, y1, x2, y2 = values[:7]
            is_box = all(abs(side) < LARGEST for side in (x1, y1, x2, y2))
            if abs(truncation) <= _MAX_TRUNCATION and occlusion.is_integer() and is_box:
                if x1 < x2 and y1 < y2:
                    return name, values
                readings.append((name, values))
    return readings[-1] if readings else None
