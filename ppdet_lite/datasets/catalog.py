"""All the splits of a `--data` folder, with one list of classes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.datasets.class_mapping import ClassMapping
from ppdet_lite.datasets.classes import match_names, numbered
from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.hashing import hash_files
from ppdet_lite.datasets.layouts import Format, Layout, find_layout
from ppdet_lite.datasets.layouts.layout import IMAGE_FORMATS
from ppdet_lite.datasets.layouts.tree import SPLITS, split_in_name
from ppdet_lite.datasets.misreading import refuse_misread
from ppdet_lite.datasets.paths import absolute_path, fold_case, list_folder
from ppdet_lite.datasets.table import LabelTable, concat_tables
from ppdet_lite.datasets.val_split import draw_val, draw_val_by_name, fingerprint
from ppdet_lite.errors import DataError
from ppdet_lite.structures import Category, Classes, ColumnTypes

_shared: ContextVar[dict[tuple[Path, Format | None], Catalog]] = ContextVar("catalogs")


@contextmanager
def shared_catalogs() -> Iterator[None]:
    """Cache catalogs until the outermost such block ends, so that each folder is read once."""
    token = _shared.set(_shared.get({}))
    try:
        yield
    finally:
        _shared.reset(token)


def open_catalog(
    path: str | Path, format: Format | None = None, columns: ColumnTypes | None = None
) -> Catalog:
    """`columns` will be needed later. Passing them here saves parsing the labels twice."""
    catalogs, path = _shared.get({}), absolute_path(path).resolve()
    if (path, format) not in catalogs:
        layout = find_layout(path, format)
        catalogs[path, format] = catalogs.setdefault((path, layout.format), Catalog(layout))
    catalog = catalogs[path, format]
    catalog.columns = {**catalog.columns, **(columns or {})}
    return catalog


class Catalog:
    """Reads each split when it is first needed, and keeps it."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.splits = [split for split in ("all", *SPLITS) if split in layout.readers]
        # The split to divide into train and val, if the files do not define both.
        is_divided = {"train", "val"} <= set(self.splits) or layout.format == "unlabelled"
        self.pool = None if is_divided else self.splits[0]
        self.columns: ColumnTypes = {}  # read along with every split
        self.findings: dict[str, Findings] = {}
        self._tables: dict[str, LabelTable] = {}
        self._val_by_seed: dict[int, NDArray[np.bool_]] = {}
        self._held_out_by_seed: dict[int, NDArray[np.bool_]] = {}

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
            findings.errors += self.layout.findings.errors
            with findings.collecting():
                table = self.layout.readers[split](findings, {**self.columns, **columns})
            findings.raise_errors()
            assert table is not None
            refuse_misread(table, self.layout.root, self.layout.syntax)
            self._tables[split] = table
        return replace(table, columns={name: table.columns[name] for name in columns})

    def read_all(self) -> None:
        """Read every split, so that one error names all malformed files, and require objects."""
        findings = Findings()
        for split in self.splits:
            with findings.collecting():
                self.table(split)
        findings.raise_errors()
        self.require_objects(self.splits[0])

    def merged_table(
        self,
        splits: Sequence[str],
        names: Sequence[str],
        columns: ColumnTypes,
        choice: ClassMapping | None = None,
    ) -> LabelTable:
        """These splits as one table. Its classes are `names`, then any others that have objects."""
        tables = [self.table(split, columns) for split in splits]
        if choice:
            tables = [
                _respell(one, self.names).renamed(choice.new_names(self.names)) for one in tables
            ]
        table = concat_tables([_respell(table, names) for table in tables])
        used = [table.classes[label].name for label in np.unique(table.labels)]
        names = list(dict.fromkeys([*names, *used]))
        is_coco = self.layout.syntax == "coco"
        return table.with_classes(_keep_ids(names, table.classes) if is_coco else numbered(names))

    def has_split(self, split: str, seed: int = 0) -> bool:
        """Whether the files define it, or it can be drawn."""
        if self.pool and split == "val":
            return bool(self.is_val(seed).any())
        return split in ("train", "all", *self.splits)

    def labelled_names(self, split: str, names: Sequence[str], choice: ClassMapping) -> set[str]:
        """The classes that have objects: for train in its own files, and else in any split."""
        splits = [self.pool or split] if split == "train" else self.splits
        tables = (self.merged_table([one], names, {}, choice) for one in splits)
        return {
            one.classes[n].name for one in tables for n in np.unique(one.labels[one.valid_rows])
        }

    def is_val(self, seed: int = 0, split_of: str | None = None) -> NDArray[np.bool_]:
        """Which images of the pool are held out. For `split_of`, see `DataFolder`."""
        assert self.pool
        table = self.table(self.pool)
        if split_of is None:
            if seed not in self._val_by_seed:
                self._val_by_seed[seed] = draw_val(table, seed)
            return self._val_by_seed[seed]
        if split_of != fingerprint(table):
            raise DataError(
                f"{self.layout.root}: images were added, removed or renamed since an earlier "
                "version of ppdet_lite split them (split_of), so its training images cannot be "
                "told from the rest. Restore the folder, or evaluate on a folder of new images. "
                "To train on it as it is, start a new run without split_of."
            )
        return draw_val_by_name(table, seed)

    def drawn_val_paths(self, seed: int = 0) -> list[str]:
        assert self.pool
        return list(itertools.compress(self.table(self.pool).paths, self.is_val(seed)))

    def is_scored_later(self, seed: int = 0) -> NDArray[np.bool_]:
        """Of unlabelled images: those that are in val or test if the folder's labels are read."""
        if seed not in self._held_out_by_seed:
            held_out = hash_files(_held_out_images(self.layout.root, seed))
            self._held_out_by_seed[seed] = np.isin(hash_files(self.table("train").paths), held_out)
        return self._held_out_by_seed[seed]

    def split_sizes(self, seed: int = 0, split_of: str | None = None) -> dict[str, int]:
        """The number of existing images in each split, with the pool divided into train and val."""
        sizes = {split: int(self.table(split).image_exists().sum()) for split in self.splits}
        if self.layout.format == "unlabelled":
            return {"train": sizes["train"] - int(self.is_scored_later(seed).sum())}
        if not self.pool:
            return sizes
        val = int(self.is_val(seed, split_of).sum())
        return {"train": sizes.pop(self.pool) - val, "val": val} | sizes

    def require_boxes(self) -> None:
        if self.layout.format in IMAGE_FORMATS:
            raise DataError(f"{self.layout.root} is read without boxes, which this command needs.")

    def require_objects(self, split: str) -> None:
        """Otherwise images whose label files were not found would all count as background."""
        table, layout, findings = self.table(split), self.layout, Findings()
        if len(table.valid_rows):
            return
        findings.add("zero_size", *table.paths_of(np.ones(len(table.boxes), bool)))
        findings.extend(self.findings[split])
        findings.extend(layout.findings)
        where = "Its label files belong in 'labels', where the images are in 'images'."
        add = "Add some. Background images belong in a data set that has objects."
        reasons = findings.why_left_out() or [where if layout.format == "yolo" else add]
        raise DataError(
            f"{layout.root}: the {layout.title} labels of the split '{split}' hold no objects. "
            + " ".join(reasons)
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The class names, in the order of the class list or the COCO ids, or else sorted.

        Names that differ only in case are one class, unless one split or class list has both.
        """
        listed = self.layout.listed_names
        lists = [listed, *([name for _, name in self.table(one).classes] for one in self.splits)]
        found = list(itertools.chain.from_iterable(lists))
        if self.layout.is_nameless:
            return tuple(map(str, range(max(map(int, found), default=-1) + 1)))
        if all(len(set(names)) == len(set(map(fold_case, names))) for names in lists):
            spellings: dict[str, str] = {}
            found = [spellings.setdefault(fold_case(name), name) for name in found]
        ordered = found if self.layout.syntax == "coco" else [*listed, *sorted(found)]
        return tuple(dict.fromkeys(ordered))


def _held_out_images(root: Path, seed: int) -> list[str]:
    """The val and test images of a folder's labels of objects, or else of its classes."""
    has_own_val = split_in_name(root.name) == "train" and any(
        split_in_name(name) == "val" for name in list_folder(root.parent)
    )
    for format in () if has_own_val else (None, "classification"):
        try:
            catalog = open_catalog(root, format)
        except DataError:  # it has no such labels
            continue
        named = (one for one in catalog.splits if one in SPLITS[1:] and one != catalog.pool)
        try:
            images = [path for split in named for path in catalog.table(split).paths]
            return images + (catalog.drawn_val_paths(seed) if catalog.pool else [])
        except DataError as error:
            raise DataError(
                f"{error} These labels say which images to keep for validation. To train on all "
                "images instead, pass -o TrainDataset.split=all."
            ) from None
    return []


def _respell(table: LabelTable, names: Sequence[str]) -> LabelTable:
    """Give each class that matches one of `names` exactly that spelling."""
    labels = match_names(table.classes, numbered(names), np.unique(table.labels).tolist())
    classes = (
        Category(category.id, category.name if label < 0 else names[label])
        for category, label in zip(table.classes, labels, strict=True)
    )
    return replace(table, classes=tuple(classes))


def _keep_ids(names: Sequence[str], own: Classes) -> Classes:
    """Classes with a COCO file's category ids, which other tools expect in results."""
    ids = {category.name: category.id for category in own}
    spare = itertools.count(max(ids.values(), default=0) + 1)
    return tuple(Category(ids[name] if name in ids else next(spare), name) for name in names)
