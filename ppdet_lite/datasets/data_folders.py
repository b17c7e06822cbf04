"""The data set behind several `--data`."""

from __future__ import annotations

import copy
import itertools
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.columns.masks import MASKS, masks_of
from ppdet_lite.config import register
from ppdet_lite.datasets.catalog import open_catalog, shared_catalogs
from ppdet_lite.datasets.class_mapping import ClassMapping
from ppdet_lite.datasets.classes import numbered
from ppdet_lite.datasets.data_folder import DataFolder, Split
from ppdet_lite.datasets.dataset import Dataset, columns_of
from ppdet_lite.datasets.layouts import Format
from ppdet_lite.datasets.paths import absolute_path
from ppdet_lite.errors import ConfigError
from ppdet_lite.structures import Classes, ColumnTypes, Sample


@register
class DataFolders(Dataset):
    """Several `DataFolder`s as one, with their classes joined by name.

    `split` and `format` are one value for all, or a list with one for each. Each folder keeps the
    splits that it has alone. The images are numbered from 1, through all the folders.
    """

    keys_from = DataFolder

    @shared_catalogs()
    def __init__(
        self,
        dataset_dir: Sequence[str],
        split: Split | Sequence[Split] = "train",
        format: Format | Sequence[Format | None] | None = None,
        classes: Sequence[str] | None = None,
        partial_labels: bool = True,
        **inherited: Any,
    ) -> None:
        splits, formats = _for_each(split, dataset_dir), _for_each(format, dataset_dir)
        if not dataset_dir or {len(splits), len(formats)} != {len(dataset_dir)}:
            message = "dataset_dir must list folders. A list of splits or formats must be as long."
            raise ConfigError(message, key="dataset_dir")
        columns = columns_of(inherited.get("data_fields", ()))
        catalogs = [open_catalog(*pair, columns) for pair in zip(dataset_dir, formats, strict=True)]
        if classes is None:
            choice = ClassMapping(inherited.get("rename", ()), inherited.get("keep_classes", ()))
            classes = choice.joined(one.names for one in catalogs)
        inherited["partial_labels"] = partial_labels
        seed = inherited.get("split_seed", 0)
        present = [n for n, one in enumerate(catalogs) if one.has_split(splits[n], seed)]
        names, parts, first_id = source_names(dataset_dir), dict[str, Dataset](), 1
        for n in present or [0]:  # if no folder has the split, the first one says why
            folder = DataFolder(dataset_dir[n], splits[n], formats[n], classes, **inherited)
            parts[names[n]], first_id = folder.numbered_from(first_id)
        self.source, self.repeat = Path(" + ".join(names)), folder.repeat
        self.format = catalogs[0].layout.format
        self.missing = tuple(path for part in parts.values() for path in part.missing)
        found = (name for part in parts.values() for _, name in part.classes)
        self._classes = numbered(dict.fromkeys(found))
        self._set_parts({name: part.with_classes(self._classes) for name, part in parts.items()})

    def _set_parts(self, parts: Mapping[str, Dataset]) -> None:
        self.parts = {name: part for name, part in parts.items() if len(part)}
        self._listed = list(self.parts.values())
        self._starts = list(itertools.accumulate(map(len, self._listed), initial=0))
        self._has_masks = any(MASKS in part[0].objects.extra for part in self._listed)

    def _with_parts(self, parts: Mapping[str, Dataset]) -> DataFolders:
        other = copy.copy(self)
        other._set_parts(parts)
        return other

    def _locate(self, index: int) -> tuple[Dataset, int]:
        index = range(len(self))[index]
        part = bisect_right(self._starts, index) - 1
        return self._listed[part], index - self._starts[part]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Sample:
        part, index = self._locate(index)
        return self._with_masks(part[index])

    def training_sample(self, index: int) -> Sample:
        part, index = self._locate(index)
        return self._with_masks(part.training_sample(index))

    def _with_masks(self, sample: Sample) -> Sample:
        """If any folder has masks, all samples get the column, so that they can share a batch."""
        if not self._has_masks:
            return sample
        extra = {**sample.objects.extra, MASKS: masks_of(sample.objects)}
        return replace(sample, objects=replace(sample.objects, extra=extra))

    @property
    def classes(self) -> Classes:
        return self._classes

    def with_classes(self, classes: Classes) -> DataFolders:
        other = self._with_parts({n: part.with_classes(classes) for n, part in self.parts.items()})
        other._classes = classes
        return other

    def with_columns(self, columns: ColumnTypes) -> DataFolders:
        return self._with_parts({n: part.with_columns(columns) for n, part in self.parts.items()})

    def subset(self, keep: NDArray[np.bool_]) -> DataFolders:
        shares = zip(self.parts.items(), np.split(keep, self._starts[1:-1]), strict=True)
        return self._with_parts({name: part.subset(share) for (name, part), share in shares})


def _for_each(value: Any, folders: Sequence[str]) -> Sequence[Any]:
    return [value] * len(folders) if value is None or isinstance(value, str) else value


def source_names(paths: Sequence[str | Path]) -> list[str]:
    """Each source's name in scores: its folder's or file's, with parents until all differ."""
    resolved = [absolute_path(path).resolve() for path in paths]
    parts = [
        (path.parent if path.stem == "data" and path.suffix else path).parts for path in resolved
    ]
    for depth in range(1, max(map(len, parts))):
        if len(set(names := ["_".join(one[1:][-depth:]) for one in parts])) == len(parts):
            return names
    return [f"{path.name}_{number}" for number, path in enumerate(resolved, start=1)]
