"""The interface of all data sets, and the base class of those that read label files."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.columns import MASKS, Masks
from ppdet_lite.datasets.classes import match_classes
from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.hashing import hash_samples
from ppdet_lite.datasets.selection import Selection
from ppdet_lite.datasets.skeletons import StatedSkeleton
from ppdet_lite.datasets.table import LabelTable
from ppdet_lite.errors import DataError
from ppdet_lite.structures import Classes, ColumnTypes, Sample

DataField = Literal["image", "gt_bbox", "gt_class", "gt_score", "gt_poly", "is_crowd", "difficult"]


def columns_of(data_fields: Sequence[str]) -> ColumnTypes:
    """The columns that a config's `data_fields` asks to read at once."""
    return {MASKS: Masks} if "gt_poly" in data_fields else {}


class Dataset(ABC):
    """A sequence of samples without pixels. It is immutable: `with_...` returns a new one."""

    source: Path  # the label file, for messages
    missing: tuple[Path, ...] = ()  # labelled images that do not exist, and are left out
    repeat: int = 1  # passes over the data in a training epoch
    parts: Mapping[str, Dataset] = {}  # by name, if it joins several sources
    format: str | None = None  # of the data that `--data` reads

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: int) -> Sample:
        """An image with all its ground truth."""

    @property
    @abstractmethod
    def classes(self) -> Classes: ...

    @abstractmethod
    def with_classes(self, classes: Classes) -> Dataset:
        """The same data, with labels that index `classes`."""

    def with_columns(self, columns: ColumnTypes) -> Dataset:
        """The same data, plus each of these columns that the labels have."""
        return self

    def training_sample(self, index: int) -> Sample:
        """An image with the objects to train on."""
        return self[index]

    def stated_id(self, image_id: int) -> int | str:
        """An image's id as written in the label file, for result files."""
        return image_id

    def missing_images(self) -> tuple[Sequence[Path], int]:
        """A path for each labelled image that is missing, and the number of labelled images."""
        return self.missing, len(self) + len(self.missing)

    def content_hashes(self) -> NDArray[np.uint64]:
        """A hash of each image's content, as defined in `hashing`."""
        return hash_samples(self)

    def subset(self, keep: NDArray[np.bool_]) -> Dataset:
        """The images for which `keep` is true, in the same order and with the same ids."""
        indices = np.arange(len(self))[keep]
        return self if len(indices) == len(self) else _Subset(self, indices)

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def __call__(self) -> Dataset:
        """PaddleDetection's scripts write `create("TrainDataset")()`."""
        return self


class _Subset(Dataset):
    """Some images of another data set, to which all other attributes are forwarded."""

    def __init__(self, whole: Dataset, indices: NDArray[np.intp]) -> None:
        self._whole, self._indices = whole, indices
        self.missing, self.repeat, self.format = whole.missing, whole.repeat, whole.format

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # pickle asks before `_whole` is set
            raise AttributeError(name)
        return getattr(self._whole, name)

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: int) -> Sample:
        return self._whole[int(self._indices[index])]

    def training_sample(self, index: int) -> Sample:
        return self._whole.training_sample(int(self._indices[index]))

    @property
    def classes(self) -> Classes:
        return self._whole.classes

    def with_classes(self, classes: Classes) -> Dataset:
        return _Subset(self._whole.with_classes(classes), self._indices)

    def with_columns(self, columns: ColumnTypes) -> Dataset:
        return _Subset(self._whole.with_columns(columns), self._indices)

    def stated_id(self, image_id: int) -> int | str:
        return self._whole.stated_id(image_id)


class LabelledDataset(Dataset):
    """Selected images of a `LabelTable`. A subclass implements `read` for its format."""

    def __init__(
        self, source: Path, selection: Selection, columns: ColumnTypes, repeat: int
    ) -> None:
        self.source = source
        self.load_crowd = selection.load_crowd
        self.repeat = repeat
        self.findings = Findings()
        self._table = self.read(self.findings, columns)
        self._rows = selection.choose(self._table, self._candidate_rows(), self.findings, source)
        self._classes = self._table.classes
        self._label_map = np.arange(len(self._classes), dtype=np.int64)
        self.missing = tuple(map(Path, self.findings.get("missing")))
        self._check_columns(columns, self.findings)
        self.findings.log(source)

    @abstractmethod
    def read(self, findings: Findings, columns: ColumnTypes) -> LabelTable:
        """Read every image and object of the label files, always in the same order."""

    def _candidate_rows(self) -> NDArray[np.intp]:
        """The images of the table that the selection chooses from."""
        return np.arange(len(self._table.images))

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Sample:
        image = self._rows[index]
        return self._sample(image, self._table.object_rows(image))

    def training_sample(self, index: int) -> Sample:
        """Leaves out ignored objects, and crowds unless `load_crowd` is set."""
        table, image = self._table, self._rows[index]
        rows = table.object_rows(image)
        return self._sample(image, rows[~self._is_left_out(rows)])

    def _is_left_out(self, rows: NDArray[np.intp]) -> NDArray[np.bool_]:
        return self._table.ignored[rows] | (self._table.crowd[rows] & (not self.load_crowd))

    def unusable_boxes(self) -> tuple[Sequence[str], int]:
        """The image of each object that has no box or an empty one, and the number of objects."""
        table, boxless = self._table, self.findings.get("no_box")
        own = np.isin(table.image_rows, self._candidate_rows())
        is_empty = (table.boxes[:, 2:] <= table.boxes[:, :2]).any(axis=1)
        return [*table.paths_of(own & is_empty), *boxless], int(own.sum()) + len(boxless)

    def subset(self, keep: NDArray[np.bool_]) -> LabelledDataset:
        other = copy.copy(self)
        other._rows = self._rows[keep]
        return other

    @property
    def classes(self) -> Classes:
        return self._classes

    @property
    def skeletons(self) -> Sequence[StatedSkeleton]:
        return self._table.skeletons

    def with_classes(self, classes: Classes) -> LabelledDataset:
        """Classes match by name, unless one list has only numbers. The files' ids are kept."""
        table = self._table
        rows = table.valid_rows[np.isin(table.image_rows[table.valid_rows], self._rows)]
        used = np.unique(table.labels[rows]).tolist()
        other = copy.copy(self)
        other._classes, labels = self._match(classes, used)
        other._label_map = np.array(labels, np.int64)
        return other

    def _match(self, classes: Classes, used: list[int]) -> tuple[Classes, list[int]]:
        return match_classes(self._table.classes, classes, used, self.source)

    def with_columns(self, columns: ColumnTypes) -> LabelledDataset:
        """Masks take ten times the memory of boxes, so columns are read only on request."""
        if self._table.has_read(columns):
            return self
        other, findings, known = copy.copy(self), Findings(), self._table.column_types
        other._table = self.read(Findings(), {**known, **columns})
        other._check_columns(dict(columns.items() - known.items()), findings)
        findings.log(self.source)
        return other

    def _check_columns(self, columns: ColumnTypes, findings: Findings) -> None:
        """Refuse a column that only some objects have, unless a box can replace its value."""
        table = self._table
        for name, column in table.columns.items():
            if name not in columns or not column.has_values:
                continue
            rows = column.missing_rows()
            if len(rows) and column.type.from_box(table.boxes[rows[0]]) is None:
                raise DataError(
                    f"{column.first_missing} has no '{column.key}', but other objects do. "
                    "Give every object one, or remove those without."
                )
            images = table.image_rows[rows[:0] if column.type.is_optional else rows]
            kind = "no_mask" if name == MASKS else "from_box"
            findings.add(kind, *(table.paths[n] for n in images[np.isin(images, self._rows)]))

    def stated_id(self, image_id: int) -> int | str:
        return self._table.text_ids.get(image_id, image_id)

    def _sample(self, image: int, rows: NDArray[np.intp]) -> Sample:
        table = self._table
        image_id = int(table.images["id"][image])
        objects = table.objects(rows, self._label_map)
        return Sample(image_id, Path(table.paths[image]), table.size(image), objects)
