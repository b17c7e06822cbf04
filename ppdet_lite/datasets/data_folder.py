"""The data set behind `--data`."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.config import Count, NonNegativeInt, register
from ppdet_lite.datasets.catalog import Catalog
from ppdet_lite.datasets.classes import match_classes
from ppdet_lite.datasets.dataset import DataField, LabelledDataset
from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.holding_out import fingerprint, held_out
from ppdet_lite.datasets.layouts import Format, find_layout
from ppdet_lite.datasets.paths import joined
from ppdet_lite.datasets.selection import Selection
from ppdet_lite.datasets.table import LabelTable, joined_tables
from ppdet_lite.structures import Category, Classes

logger = logging.getLogger(__name__)

Split = Literal["train", "val", "test", "all"]


@register
class DataFolder(LabelledDataset):
    """One split of the COCO, VOC, YOLO or LabelMe data in `dataset_dir`.

    Where the files do not state both train and val, `split_seed` draws them; `split_of` is then
    the fingerprint of the images that a model's split was drawn from. `classes` fixes the order
    of the classes, and saves reading the other splits to learn them.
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
        self._layout = find_layout(dataset_dir, format)
        self.repeats_train = False  # true of a val split for which nothing could be held out
        self._split, self._names = split, classes
        self._split_seed, self._split_of = split_seed, split_of
        self._pool = Catalog(self._layout).pool if split in ("train", "val") else None
        selection = Selection(sample_num, load_crowd, allow_empty, empty_ratio)
        segments = "gt_poly" in data_fields
        super().__init__(joined(dataset_dir), selection, segments=segments, repeat=repeat)

    def read(self, findings: Findings, *, segments: bool) -> LabelTable:
        catalog = Catalog(self._layout, segments)
        splits = catalog.splits if self._split == "all" else [self._pool or self._split]
        table = joined_tables([catalog.table(split) for split in splits])
        if not (self._pool and self._split == "val"):  # the training part says it for both
            for split in splits:
                findings.extend(catalog.findings[split])
        return catalog.named(table, catalog.names if self._names is None else self._names)

    def _own_rows(self) -> NDArray[np.intp]:
        if not self._pool:
            return super()._own_rows()
        if self._split_of not in (None, fingerprint(self._table)):
            logger.warning(
                "%s: its images have changed since they were split, so val may now hold some "
                "that the model was trained on.",
                self.source,
            )
        is_val = held_out(self._table, self._split_seed)
        self.repeats_train = self._split == "val" and not is_val.any()
        return np.flatnonzero(is_val if self._split == "val" and is_val.any() else ~is_val)

    def _match(self, classes: Classes, used: list[int]) -> tuple[Classes, list[int]]:
        """By name alone. Classes that the files only number are the model's, in its order."""
        own = self._table.classes
        if self._layout.is_nameless:
            own = tuple(
                Category(number, classes[number].name if number < len(classes) else name)
                for number, name in own
            )
        return match_classes(own, classes, used, self.source, by_id=False)
