"""The data set behind `--data`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.config import Count, NonNegativeInt, register
from ppdet_lite.datasets.catalog import open_catalog
from ppdet_lite.datasets.classes import match_classes
from ppdet_lite.datasets.dataset import DataField, LabelledDataset, columns_of
from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.layouts import Format
from ppdet_lite.datasets.paths import absolute_path
from ppdet_lite.datasets.selection import Selection
from ppdet_lite.datasets.table import LabelTable
from ppdet_lite.errors import DataError
from ppdet_lite.structures import Category, Classes, ColumnTypes

Split = Literal["train", "val", "test", "all"]


@register
class DataFolder(LabelledDataset):
    """One split of the COCO, VOC, YOLO or LabelMe data in `dataset_dir`.

    Where the files do not state both train and val, `split_seed` draws them. `split_of` is in the
    configs of format 1, whose splits were drawn by name: it is the fingerprint of those names.
    `classes` fixes the order of the classes, and saves reading the other splits to learn them.
    """

    def __init__(
        self,
        dataset_dir: str,
        split: Split = "train",
        format: Format | None = None,
        classes: Sequence[str] | None = None,
        split_seed: NonNegativeInt = 0,
        split_of: str | None = None,
        data_fields: Sequence[DataField] = ("image",),
        sample_num: int = -1,
        load_crowd: bool = False,
        allow_empty: bool = True,
        empty_ratio: float = 1.0,
        repeat: Count = 1,
    ) -> None:
        columns = columns_of(data_fields)
        self._catalog = catalog = open_catalog(dataset_dir, format, columns)
        self._split, self._names = split, classes
        self._split_seed, self._split_of = split_seed, split_of
        self._pool = catalog.pool if split in ("train", "val") else None
        self._stated_splits = catalog.splits if split == "all" else [self._pool or split]
        selection = Selection(sample_num, load_crowd, allow_empty, empty_ratio)
        super().__init__(absolute_path(dataset_dir), selection, columns, repeat)

    def read(self, findings: Findings, columns: ColumnTypes) -> LabelTable:
        catalog = self._catalog
        names = catalog.names if self._names is None else self._names
        table = catalog.named(self._stated_splits, names, columns)
        if not (self._pool and self._split == "val"):  # the training part says it for both
            for split in self._stated_splits:
                findings.extend(catalog.findings[split])
        return table

    def absent_images(self) -> tuple[Sequence[Path], int]:
        """Of all that this split was drawn from, and with the label files that have no image."""
        table, lost = self._table, self._catalog.layout.without_image
        splits = dict.fromkeys([*self._stated_splits, self._split])
        labels = [label for split in splits for label in lost.get(split, ())]
        images = map(table.path, np.flatnonzero(~table.present()).tolist())
        return [*images, *labels], len(table.images) + len(labels)

    def _own_rows(self) -> NDArray[np.intp]:
        if not self._pool:
            return super()._own_rows()
        is_val = self._catalog.held_out(self._split_seed, self._split_of)
        if self._split == "val" and not is_val.any():
            raise DataError(
                f"{self.source}: no image can be held out for validation, since training needs an "
                "object of every class and copies of an image stay together. Label more images, "
                "add a folder 'val', or train without --eval."
            )
        return np.flatnonzero(is_val == (self._split == "val"))

    def _match(self, classes: Classes, used: list[int]) -> tuple[Classes, list[int]]:
        """By name alone. Classes that the files only number are the model's, in its order."""
        own = self._table.classes
        if self._catalog.layout.is_nameless:
            own = tuple(
                Category(number, classes[number].name if number < len(classes) else name)
                for number, name in own
            )
        return match_classes(own, classes, used, self.source, by_id=False)
