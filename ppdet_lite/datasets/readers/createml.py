"""Create ML's JSON: a list of images, whose boxes have a centre and a size in pixels."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from ppdet_lite.datasets.classes import class_name
from ppdet_lite.datasets.label_files import located, read_json
from ppdet_lite.datasets.labelled_image import Annotation, LabelledImage
from ppdet_lite.datasets.paths import name_key
from ppdet_lite.datasets.readers.reader import (
    LabelReader,
    as_file_name,
    as_record,
    as_records,
    numbers,
)

_IMAGE_KEYS = ("image", "imagefilename", "imageFilename", "imageFileName", "filename", "path")
_IMAGE = re.compile(rf'"(?:{"|".join(_IMAGE_KEYS)})"\s*:\s*"')
_ANNOTATIONS = re.compile(r'"annotations?"\s*:\s*\[\s*(\]|\{)')
_COORDINATES = re.compile(r'"coordinates"\s*:\s*\{')
_OTHER_FORMAT = re.compile(r'"category_id"|"confidence"\s*:\s*0\.')  # COCO, or detections
_OTHER_KEY = re.compile(r'"(data|images|categories|shapes)"\s*:')


class CreateMlReader(LabelReader):
    suffixes = (".json",)

    @staticmethod
    def recognises(start: str) -> bool:
        """A file of background images has no coordinates, and so must have no annotation."""
        firsts = set(_ANNOTATIONS.findall(start))
        if not firsts or _OTHER_FORMAT.search(start):
            return False
        if firsts == {"]"}:
            return bool(_IMAGE.search(start)) and not _OTHER_KEY.search(start)
        return bool(_COORDINATES.search(start))

    def read(self, file: Path) -> Iterator[LabelledImage]:
        content = read_json(file)
        with located(file):
            records = as_records([content] if isinstance(content, dict) else content, "the file")
        for position, record in enumerate(records):
            with located(file, f": image {position + 1}"):
                name = as_file_name(next(filter(None, map(record.get, _IMAGE_KEYS)), None), "image")
                boxes = record.get("annotations", record.get("annotation"))
                annotations = list(map(_annotation, as_records(boxes, "annotations")))
            # People rename an image and its own label file, but not the name inside.
            if len(records) == 1 and name_key(file.stem) in self.tree.label_stems:
                written = PureWindowsPath(name)
                name = written.name if written.stem == file.stem else file.stem
            yield LabelledImage(name, annotations)


def _annotation(record: dict[str, Any]) -> Annotation:
    coordinates = as_record(record.get("coordinates"), "coordinates")
    x, y, width, height = numbers(coordinates, "x", "y", "width", "height")
    box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return Annotation(class_name(record.get("label"), "label"), box)
