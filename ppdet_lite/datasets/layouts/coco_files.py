"""The layout of COCO files: which is which split, and where their images are."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path, PureWindowsPath

import numpy as np

from ppdet_lite.datasets.coco import CocoFile, read_coco
from ppdet_lite.datasets.findings import Findings, some_of
from ppdet_lite.datasets.layouts.layout import Layout
from ppdet_lite.datasets.layouts.tree import Tree, by_stem, mentions, nearness, split_named
from ppdet_lite.datasets.paths import FileFinder, folded
from ppdet_lite.datasets.table import LabelTable, joined_tables
from ppdet_lite.errors import DataError
from ppdet_lite.structures import ColumnTypes

_OTHER_TASKS = re.compile("captions|person_keypoints|panoptic|stuff_|image_info", re.IGNORECASE)
_USUAL_NAMES = re.compile("coco|annotations|instances", re.IGNORECASE)
_SAMPLE = 500


def coco_files(tree: Tree) -> list[Path]:
    stems = by_stem(tree.images)
    candidates = [file for file in tree.ending(".json") if folded(file.stem) not in stems]
    for_boxes = [file for file in candidates if not _OTHER_TASKS.match(file.name)]
    return list(filter(_is_coco, for_boxes or candidates))


def _is_coco(file: Path) -> bool:
    """What a failed export leaves counts too, so that it is reported and not passed over."""
    if mentions(file, [b'"images"', b'"file_name"'], [b'"annotations"', b'"category_id"']):
        return True
    return bool(split_named(file.stem) or _USUAL_NAMES.search(file.stem)) and not mentions(
        file, [b"}"], [b"]"]
    )


def coco_layout(tree: Tree, files: Sequence[Path]) -> Layout:
    findings = Findings()
    splits: dict[str, list[Path]] = {}
    for file in files:
        splits.setdefault(_split_of(file, tree) or "all", []).append(file)
    for split, members in splits.items():
        plain = [file for file in members if not re.search("train.?val", file.stem.lower())]
        splits[split] = plain or members
    if len(splits) > 1:  # beside splits, a file without a name of one is the whole they came from
        whole = splits.pop("all", [])
        if whole and "train" not in splits:
            raise DataError(
                f"{some_of(whole)} may or may not be the training split. "
                "Put 'train' in its name, or name the one file to use with --data."
            )
    read = {file for members in splits.values() for file in members}
    for file in files:
        if file not in read:
            findings.add("other_files", str(file))
    readers = {split: partial(_read, tree, members) for split, members in splits.items()}
    return Layout("coco", tree.root, readers, findings)


def _split_of(file: Path, tree: Tree) -> str | None:
    return split_named(file.stem) or tree.split_of(file.parent)


def _read(
    tree: Tree, files: Sequence[Path], findings: Findings, columns: ColumnTypes
) -> LabelTable:
    tables, owners = [], dict[str, Path]()
    for path in files:
        file = CocoFile(path, columns)
        table = read_coco(file, _TreeFinder(tree, file), findings)
        for row in range(len(table.images) if len(files) > 1 else 0):
            if (other := owners.setdefault(table.paths[row], path)) != path:
                raise DataError(
                    f"{other} and {path} both label {table.paths[row]}. "
                    "Move one away, or name the one to use with --data."
                )
        tables.append(_with_true_classes(table, file, findings))
    return joined_tables(tables)


def _with_true_classes(table: LabelTable, file: CocoFile, findings: Findings) -> LabelTable:
    """Without Roboflow's first category, which is the project's name, and without namesakes."""
    parents = file.each("categories", lambda record: record.get("supercategory"))
    names = file.each("categories", lambda record: record["name"])
    used = np.bincount(table.labels, minlength=len(table.classes)) > 0
    has_parent = len(names) > 1 and parents[0] == "none" and names[0] in parents[1:]
    kept = {}
    for label, category in enumerate(table.classes):
        if label == 0 and has_parent and category.name == names[0] and not used[0]:
            findings.add("parent_class", f"'{category.name}' (id {category.id})")
        elif category.name in kept:
            findings.add("namesakes", f"'{category.name}'")
        else:
            kept[category.name] = category
    return table.with_classes(tuple(kept.values()))


class _TreeFinder(FileFinder):
    """Looks in the folder that holds most of a file's images, then anywhere in the same split."""

    def __init__(self, tree: Tree, file: CocoFile) -> None:
        self._tree, self._images = tree, tree.images_by_name
        names = file.each("images", lambda record: str(record.get("file_name")))
        self._counts = Counter(map(_file_name, names))
        super().__init__(self._home(names[:: max(len(names) // _SAMPLE, 1)], file.path))

    def find(self, name: str) -> str | None:
        if (found := super().find(name)) or self._counts[_file_name(name)] > 1:
            return found
        split = self._tree.split_of(Path(self.stated(name)).parent)
        others = (
            image
            for image in self._images.files.get(_file_name(name), ())
            if len({split, self._tree.split_of(image.parent)} - {None}) < 2
        )
        first_two = list(itertools.islice(others, 2))
        return str(first_two[0]) if len(first_two) == 1 else None

    def _home(self, names: Sequence[str], file: Path) -> Path:
        images, split = self._images, _split_of(file, self._tree)
        names = [name for name in names if _file_name(name) in images.files]
        if not names:
            return file.parent
        votes = Counter(
            _base(image, name) for name in names for image in images.nearest(_file_name(name), file)
        )
        # No folder further away can beat one of the right split that has every image.
        if not any(n >= len(names) and self._tree.split_of(f) == split for f, n in votes.items()):
            votes = Counter(
                _base(image, name) for name in names for image in images.files[_file_name(name)]
            )
        most = max(votes.values())
        scores = {
            folder: (
                self._tree.split_of(folder) == split,
                count,
                nearness(folder, file),
                -len(folder.parts),
            )
            for folder, count in votes.items()
            if 2 * count >= most
        }
        top = max(scores.values())
        if len(best := [folder for folder, score in scores.items() if score == top]) > 1:
            raise DataError(f"{file} could label the images in {some_of(best)}. Keep only one.")
        return best[0]


def _file_name(name: str) -> str:
    return PureWindowsPath(folded(name.strip())).name


def _base(image: Path, name: str) -> Path:
    """The folder in which `name`, or as much of its end as fits, leads to `image`."""
    for part in reversed(PureWindowsPath(name.strip()).parts):
        if folded(part) != folded(image.name):
            break
        image = image.parent
    return image
