"""All the splits of a recognised folder, under one list of classes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.datasets.classes import match_names, numbered
from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.holding_out import fingerprint, held_out, held_out_by_name
from ppdet_lite.datasets.layouts import Format, Layout, find_layout
from ppdet_lite.datasets.layouts.tree import SPLITS
from ppdet_lite.datasets.paths import absolute_path, folded
from ppdet_lite.datasets.table import LabelTable, joined_tables
from ppdet_lite.errors import DataError
from ppdet_lite.structures import Category, Classes, Column, ColumnTypes

_shared: ContextVar[dict[tuple[Path, Format | None], Catalog]] = ContextVar("catalogs")


@contextmanager
def shared_catalogs() -> Iterator[None]:
    """Within the outermost such block, each folder is recognised and its labels are parsed once."""
    token = _shared.set(_shared.get({}))
    try:
        yield
    finally:
        _shared.reset(token)


def open_catalog(
    path: str | Path, format: Format | None = None, columns: ColumnTypes | None = None
) -> Catalog:
    """`columns` will be asked for later. Naming them here saves parsing the labels twice."""
    catalogs, path = _shared.get({}), absolute_path(path).resolve()
    if (path, format) not in catalogs:
        layout = find_layout(path, format)
        catalogs[path, format] = catalogs.setdefault((path, layout.format), Catalog(layout))
    catalog = catalogs[path, format]
    catalog.columns.update(columns or {})
    return catalog


@dataclass
class Catalog:
    """Reads each split when it is first asked for."""

    layout: Layout
    columns: dict[str, type[Column]] = field(default_factory=dict)  # read with every split
    findings: dict[str, Findings] = field(default_factory=dict)
    _tables: dict[str, LabelTable] = field(default_factory=dict)
    _held_out: dict[int, NDArray[np.bool_]] = field(default_factory=dict)

    @property
    def splits(self) -> list[str]:
        """Those that the files state."""
        return [split for split in ("all", *SPLITS) if split in self.layout.readers]

    @property
    def pool(self) -> str | None:
        """The split that is divided into train and val, if the files do not state both."""
        return None if {"train", "val"} <= set(self.splits) else self.splits[0]

    def table(self, split: str, columns: ColumnTypes | None = None) -> LabelTable:
        """The labels of a split, with exactly these columns."""
        if split not in self.splits:
            raise DataError(
                f"{self.layout.root} has no '{split}' split. Choose train, val or all; or add a "
                f"folder or a list with '{split}' in its name."
            )
        columns, table = columns or {}, self._tables.get(split)
        if table is None or not columns.items() <= table.column_types.items():
            findings = self.findings[split] = Findings()
            table = self.layout.readers[split](findings, {**self.columns, **columns})
            self._tables[split] = table
        return replace(table, columns={name: table.columns[name] for name in columns})

    def held_out(self, seed: int = 0, split_of: str | None = None) -> NDArray[np.bool_]:
        """Which images of the pool are val. `split_of` is as in `DataFolder`."""
        assert self.pool
        table = self.table(self.pool)
        if split_of is None:
            if seed not in self._held_out:
                self._held_out[seed] = held_out(table, seed)
            return self._held_out[seed]
        if split_of != fingerprint(table):
            raise DataError(
                f"{self.layout.root}: images were added, removed or renamed since an earlier "
                "version of ppdet_lite split them (split_of), so its training images cannot be "
                "told from the rest. Restore the folder, or evaluate on a folder of new images. "
                "To train on it as it is, start a new run without split_of."
            )
        return held_out_by_name(table, seed)

    def split_sizes(self, seed: int = 0, split_of: str | None = None) -> dict[str, int]:
        """The number of images that exist in each split, with the pool as train and val."""
        sizes = {split: int(self.table(split).present().sum()) for split in self.splits}
        if not self.pool:
            return sizes
        val = int(self.held_out(seed, split_of).sum())
        return {"train": sizes.pop(self.pool) - val, "val": val} | sizes

    def require_objects(self, split: str) -> None:
        """Labels that were not found would otherwise pass for background images."""
        if not len(self.table(split).by_image):
            layout = self.layout
            where = " Its label files belong in 'labels', where the images are in 'images'."
            raise DataError(
                f"{layout.root}: the {layout.title} labels of the split '{split}' hold no objects."
                + (where if layout.format == "yolo" else " Add some.")
            )

    @cached_property
    def names(self) -> tuple[str, ...]:
        """In the order that the files state; where they state none, sorted.

        Names that differ only in case are one class, unless one split or class list has both.
        """
        listed = self.layout.listed_names
        lists = [listed, *([name for _, name in self.table(one).classes] for one in self.splits)]
        found = _distinct(itertools.chain.from_iterable(lists))
        if self.layout.is_nameless:
            return tuple(map(str, range(max(map(int, found), default=-1) + 1)))
        if all(len(set(names)) == len(set(map(folded, names))) for names in lists):
            spellings: dict[str, str] = {}
            found = _distinct(spellings.setdefault(folded(name), name) for name in found)
        return found if self.layout.format == "coco" else _distinct([*listed, *sorted(found)])

    def named(
        self, splits: Sequence[str], names: Sequence[str], columns: ColumnTypes
    ) -> LabelTable:
        """These splits, with `names` as their classes, and then any others that have objects."""
        tables = (self.table(split, columns) for split in splits)
        table = joined_tables([_spelt_like(one, names) for one in tables])
        used = set(table.labels.tolist())
        more = [name for label, (_, name) in enumerate(table.classes) if label in used]
        names = _distinct([*names, *more])
        is_coco = self.layout.format == "coco"
        return table.with_classes(_under_ids(names, table.classes) if is_coco else numbered(names))


def _spelt_like(table: LabelTable, names: Sequence[str]) -> LabelTable:
    labels = match_names(table.classes, numbered(names), np.unique(table.labels).tolist())
    classes = (
        Category(category.id, category.name if label < 0 else names[label])
        for category, label in zip(table.classes, labels, strict=True)
    )
    return replace(table, classes=tuple(classes))


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def _under_ids(names: Sequence[str], own: Classes) -> Classes:
    """A COCO file's ids are kept, since other tools read results by them."""
    ids = {category.name: category.id for category in own}
    spare = itertools.count(max(ids.values(), default=0) + 1)
    return tuple(Category(ids[name] if name in ids else next(spare), name) for name in names)
