"""The data set behind `--data`."""

from __future__ import annotations

import copy
import itertools
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.config import Count, NonNegativeInt, register
from ppdet_lite.datasets.catalog import open_catalog
from ppdet_lite.datasets.class_mapping import ClassMapping
from ppdet_lite.datasets.classes import match_classes
from ppdet_lite.datasets.dataset import DataField, LabelledDataset, columns_of
from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.layouts import Format
from ppdet_lite.datasets.layouts.layout import IMAGE_FORMATS
from ppdet_lite.datasets.paths import absolute_path
from ppdet_lite.datasets.selection import Selection
from ppdet_lite.datasets.table import LabelTable
from ppdet_lite.errors import DataError
from ppdet_lite.structures import Category, Classes, ColumnTypes, IgnoreRegions, Objects, Sample

logger = logging.getLogger(__name__)

Split = Literal["train", "val", "test", "all"]


@register
class DataFolder(LabelledDataset):
    """One split of the labelled images in `dataset_dir`, in any format that `--data` reads.

    If the files do not define both train and val, these are drawn with `split_seed`. Configs of
    format 1 drew them by file name, and have the fingerprint of those names in `split_of`.
    `classes` fixes the order of the classes, and saves reading the other splits to find them.
    With `partial_labels`, a class that has no object in the folder is not background in it.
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
        rename: Sequence[tuple[str, str]] = (),
        keep_classes: Sequence[str] = (),
        partial_labels: bool = False,
    ) -> None:
        columns = columns_of(data_fields)
        self._catalog = catalog = open_catalog(dataset_dir, format, columns)
        self._split, self._names, self.format = split, classes, catalog.layout.format
        self._choice, self._first_id = ClassMapping(rename, keep_classes), 0
        self._split_seed, self._split_of = split_seed, split_of
        self._pool = catalog.pool if split in ("train", "val") else None
        self._source_splits = catalog.splits if split == "all" else [self._pool or split]
        selection = Selection(sample_num, load_crowd, allow_empty, empty_ratio)
        super().__init__(absolute_path(dataset_dir), selection, columns, repeat)
        is_partial = partial_labels and self.format not in IMAGE_FORMATS
        self._labelled = self._labelled_classes() if is_partial else None
        self._is_labelled = self._class_mask()

    def _labelled_classes(self) -> list[int]:
        """As labels of the table."""
        names = [name for _, name in self._table.classes]
        labelled = self._catalog.labelled_names(self._split, names, self._choice)
        if not labelled and self._split == "train":
            raise DataError(
                f"{self.source} has no object of the chosen classes, so nothing can be learnt from "
                "it. Leave it out, or keep one of its classes."
            )
        return [label for label, name in enumerate(names) if name in labelled]

    def _class_mask(self) -> NDArray[np.bool_] | None:
        if self._labelled is None:
            return None
        mask = np.isin(np.arange(len(self.classes)), self._label_map[self._labelled])
        return None if mask.all() else mask

    def with_classes(self, classes: Classes) -> DataFolder:
        other = super().with_classes(classes)
        assert isinstance(other, DataFolder)
        other._is_labelled = other._class_mask()
        return other

    def numbered_from(self, first_id: int) -> tuple[DataFolder, int]:
        """A copy whose image ids count from `first_id`, which is above 0; and the next free id."""
        other = copy.copy(self)
        other._first_id = first_id
        return other, first_id + len(self._table.images)

    def stated_id(self, image_id: int) -> int | str:
        return image_id if self._first_id else super().stated_id(image_id)

    def training_sample(self, index: int) -> Sample:
        """The crowds and ignored objects that are left out become ignore regions."""
        table, sample = self._table, super().training_sample(index)
        rows = table.object_rows(self._rows[index])
        return self._with_regions(sample, table.boxes[rows[self._is_left_out(rows)]])

    def _sample(self, image: int, rows: NDArray[np.intp]) -> Sample:
        sample = super()._sample(image, rows)
        if self.format in IMAGE_FORMATS:
            label = int(sample.objects.labels[0]) if self.format == "classification" else None
            sample = replace(sample, objects=Objects.of(), label=label)
        if self._first_id or self._is_labelled is not None:
            image_id = self._first_id + int(image) if self._first_id else sample.image_id
            sample = replace(sample, image_id=image_id, labelled_classes=self._is_labelled)
        regions = self._table.regions.get(int(image))
        return sample if regions is None else self._with_regions(sample, regions)

    def _with_regions(self, sample: Sample, boxes: NDArray[np.float64]) -> Sample:
        if not len(boxes):
            return sample
        regions = IgnoreRegions(boxes, np.ones((len(boxes), len(self.classes)), bool))
        ignored = IgnoreRegions.concat([sample.objects.ignored, regions])
        return replace(sample, objects=replace(sample.objects, ignored=ignored))

    def read(self, findings: Findings, columns: ColumnTypes) -> LabelTable:
        catalog = self._catalog
        names = self._choice.joined([catalog.names]) if self._names is None else self._names
        table = catalog.merged_table(self._source_splits, names, columns, self._choice)
        if not (self._pool and self._split == "val"):  # a drawn train split reports them for both
            for split in self._source_splits:
                findings.extend(catalog.findings[split])
        return table

    def missing_images(self) -> tuple[Sequence[Path], int]:
        """A drawn split counts its whole pool. Label files without an image count too."""
        table, orphans = self._table, self._catalog.layout.orphan_labels
        splits = dict.fromkeys([*self._source_splits, self._split])
        labels = [label for split in splits for label in orphans.get(split, ())]
        images = map(Path, itertools.compress(table.paths, ~table.image_exists()))
        return [*images, *labels], len(table.images) + len(labels)

    def _candidate_rows(self) -> NDArray[np.intp]:
        """An image whose class was not kept is no background to a classifier, and is left out."""
        rows = self._rows_of_split()
        if self.format not in IMAGE_FORMATS:
            return rows
        return rows[np.diff(self._table.offsets)[rows] > 0]

    def _rows_of_split(self) -> NDArray[np.intp]:
        if self.format == "unlabelled" and self._split == "train":
            if (is_scored := self._catalog.is_scored_later(self._split_seed)).any():
                logger.info(
                    "%s: images on which a later model would be scored are left out (%d). "
                    "-o TrainDataset.split=all keeps them.",
                    self.source,
                    is_scored.sum(),
                )
            return np.flatnonzero(~is_scored)
        if not self._pool:
            return super()._candidate_rows()
        is_val = self._catalog.is_val(self._split_seed, self._split_of)
        if self._split == "val" and not is_val.any():
            raise DataError(
                f"{self.source}: no image can be held out for validation, since training needs an "
                "object of every class and copies of an image stay together. Label more images, "
                "add a folder 'val', or train without --eval."
            )
        return np.flatnonzero(is_val == (self._split == "val"))

    def _match(self, classes: Classes, used: list[int]) -> tuple[Classes, list[int]]:
        """Match by name only. Classes that have only a number get the model's name for it."""
        own = self._table.classes
        if self._catalog.layout.is_nameless and not self._choice:
            own = tuple(
                Category(number, classes[number].name if number < len(classes) else name)
                for number, name in own
            )
        return match_classes(own, classes, used, self.source, by_id=False)
