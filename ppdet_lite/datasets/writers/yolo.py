"""YOLO's text files, laid out as Ultralytics does."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

import numpy as np
import yaml

from ppdet_lite.columns import KEYPOINTS
from ppdet_lite.datasets.labelled_image import LabelledImage
from ppdet_lite.datasets.polygons import rectangle
from ppdet_lite.datasets.skeletons import yaml_fields
from ppdet_lite.datasets.writers.writer import Feature, LabelWriter, Splits


class YoloWriter(LabelWriter):
    suffix = ".txt"
    file_per_image = True
    holds_fields = frozenset({KEYPOINTS})
    needs_clipping = True
    needs_val = True

    @property
    def holds(self) -> frozenset[Feature]:  # type: ignore[override]
        """A line has keypoints or a polygon, never both."""
        return frozenset(() if self.skeleton else ("polygons",))

    def class_files(self) -> Iterator[tuple[str, str]]:
        yield from super().class_files()
        if self.skeleton:
            yield self._data_yaml({})

    def _data_yaml(self, folders: dict[str, str]) -> tuple[str, str]:
        content = folders | {"names": dict(enumerate(self.labels))}
        content |= yaml_fields(self.skeleton, len(self.labels)) if self.skeleton else {}
        return "data.yaml", yaml.safe_dump(content, allow_unicode=True, sort_keys=False)

    def image_folder(self, split: str) -> PurePosixPath:
        return PurePosixPath("images", "train" if split == "all" else split)

    def data_set_files(self, splits: Splits) -> Iterator[tuple[str, str]]:
        folders = {folder.name: str(folder) for folder in map(self.image_folder, splits)}
        if "train" in folders:
            folders.setdefault("val", folders["train"])  # if no image can be held out
        yield self._data_yaml(folders)
        for split, images in splits.items():
            folder = PurePosixPath("labels", self.image_folder(split).name)
            yield from ((self.label_path(folder, image), self.encode([image])) for image in images)

    def encode(self, images: Sequence[LabelledImage]) -> str:
        """Ultralytics takes every line for a polygon if one is, so boxes then become polygons."""
        [image], lines = images, []
        has_polygons = any(one.polygons for one in image.annotations)
        for one in image.annotations:
            x1, y1, x2, y2 = one.box
            pixels = np.array([[(x1 + x2) / 2, (y1 + y2) / 2], [x2 - x1, y2 - y1]])
            if has_polygons:
                pixels = (
                    np.reshape(one.polygons[0], (-1, 2)) if one.polygons else rectangle(*one.box)
                )
            fractions = " ".join(f"{value:.8f}" for value in (pixels / image.size[::-1]).ravel())
            for x, y, visibility in self.keypoints_of(one):
                fractions += f" {x / image.size[1]:.8f} {y / image.size[0]:.8f} {visibility}"
            lines.append(f"{self.labels[one.name]} {fractions}\n")
        return "".join(lines)
