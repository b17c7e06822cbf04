"""All the splits of a recognised folder, under one list of classes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ppdet_lite.datasets.classes import numbered
from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.layouts import Layout
from ppdet_lite.datasets.layouts.tree import SPLITS
from ppdet_lite.datasets.table import LabelTable
from ppdet_lite.errors import DataError
from ppdet_lite.structures import Category, Classes


@dataclass
class Catalog:
    """Reads each split when it is first asked for."""

    layout: Layout
    segments: bool = False
    findings: dict[str, Findings] = field(default_factory=dict)
    _tables: dict[str, LabelTable] = field(default_factory=dict)

    @property
    def splits(self) -> list[str]:
        """Those that the files state."""
        return [split for split in ("all", *SPLITS) if split in self.layout.readers]

    @property
    def pool(self) -> str | None:
        """The split that is divided into train and val, if the files do not state both."""
        return None if {"train", "val"} <= set(self.splits) else self.splits[0]

    def table(self, split: str) -> LabelTable:
        if split not in self.splits:
            raise DataError(
                f"{self.layout.root} has no '{split}' split. Choose train, val or all; or add a "
                f"folder or a list with '{split}' in its name."
            )
        if split not in self._tables:
            findings = self.findings[split] = Findings()
            self._tables[split] = self.layout.readers[split](findings, self.segments)
        return self._tables[split]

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
        """In the order that the files state; where they state none, sorted."""
        found = [name for split in self.splits for _, name in self.table(split).classes]
        if self.layout.format == "coco":
            return _distinct(found)
        if self.layout.is_nameless:
            return tuple(map(str, range(max(map(int, found), default=-1) + 1)))
        return _distinct([*self.layout.listed_names, *sorted(found)])

    def named(self, table: LabelTable, names: Sequence[str]) -> LabelTable:
        """With `names` as its classes, and after them any others that have objects."""
        used = set(table.labels.tolist())
        more = [name for label, (_, name) in enumerate(table.classes) if label in used]
        names = _distinct([*names, *more])
        is_coco = self.layout.format == "coco"
        return table.with_classes(_under_ids(names, table.classes) if is_coco else numbered(names))


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def _under_ids(names: Sequence[str], own: Classes) -> Classes:
    """A COCO file's ids are kept, since other tools read results by them."""
    ids = {category.name: category.id for category in own}
    spare = itertools.count(max(ids.values(), default=0) + 1)
    return tuple(Category(ids[name] if name in ids else next(spare), name) for name in names)
