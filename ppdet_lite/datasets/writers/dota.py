"""DOTA's text files, in `labelTxt` beside each split's `images`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from ppdet_lite.datasets.labelled_image import Annotation, LabelledImage
from ppdet_lite.datasets.polygons import rectangle
from ppdet_lite.datasets.writers.writer import LabelWriter, Splits, number_text
from ppdet_lite.errors import DataError
from ppdet_lite.structures import Classes, ColumnTypes


class DotaWriter(LabelWriter):
    suffix = ".txt"
    file_per_image = True
    holds = frozenset({"difficult", "rotated"})

    def __init__(self, classes: Classes, columns: ColumnTypes | None = None) -> None:
        super().__init__(classes, columns)
        for name in (name for name in self.labels if len(name.split()) > 1):
            raise DataError(
                f"DOTA's class names have no spaces, but '{name}' does. Choose another format, or "
                "rename the class."
            )

    def image_folder(self, split: str) -> PurePosixPath:
        return PurePosixPath("" if split == "all" else split, "images")

    def data_set_files(self, splits: Splits) -> Iterator[tuple[str, str]]:
        yield from self.class_files()
        for split, images in splits.items():
            folder = self.image_folder(split).with_name("labelTxt")
            yield from ((self.label_path(folder, image), self.encode([image])) for image in images)

    def encode(self, images: Sequence[LabelledImage]) -> str:
        [image] = images
        return "".join(map(_line, image.annotations))


def _line(one: Annotation) -> str:
    corners = one.polygons[0] if one.is_rotated else rectangle(*one.box).ravel().tolist()
    return f"{' '.join(map(number_text, corners))} {one.name} {int(one.difficult)}\n"
