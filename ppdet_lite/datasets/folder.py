"""Images without labels, to predict on."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from ppdet_lite.config import register
from ppdet_lite.datasets.classes import read_label_list
from ppdet_lite.datasets.dataset import Dataset
from ppdet_lite.datasets.packed import PackedStrings
from ppdet_lite.datasets.paths import absolute_path, find_images
from ppdet_lite.datasets.readers.coco import CocoFile
from ppdet_lite.structures import Classes, Sample


@register
class ImageFolder(Dataset):
    """The images under `dataset_dir/image_dir`, numbered from 0. Nothing is read until needed.

    `anno_path`, a COCO file or a list of names, supplies only the classes.
    """

    def __init__(
        self,
        dataset_dir: str | None = None,
        image_dir: str | Sequence[str] | None = None,
        anno_path: str | None = None,
        sample_num: int = -1,
    ) -> None:
        folders = [image_dir] if isinstance(image_dir, str | Path) else image_dir or ()
        self._folders = [absolute_path(dataset_dir, folder) for folder in folders]
        self._class_file = absolute_path(dataset_dir, anno_path) if anno_path else None
        self._sample_num = sample_num
        self.source = self._class_file or absolute_path(dataset_dir)

    def with_classes(self, classes: Classes) -> ImageFolder:
        other = copy.copy(self)
        other.classes = classes
        return other

    @cached_property
    def classes(self) -> Classes:
        if self._class_file is None or not self._class_file.is_file():
            return ()
        if self._class_file.suffix.lower() == ".json":
            return CocoFile(self._class_file, {}).classes()[0]
        return read_label_list(self._class_file)

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> Sample:
        row = range(len(self))[index]
        return Sample(row, Path(self._paths[row]))

    @cached_property
    def _paths(self) -> PackedStrings:
        paths = [str(path) for folder in self._folders for path in find_images(folder)]
        return PackedStrings(paths[: self._sample_num] if self._sample_num > 0 else paths)
