"""Layouts that label whole images: a folder for each class, PaddleClas's lists, or no labels.

The table holds an image's class as its one object, so that splits and classes are handled as in
any other format. `DataFolder` turns that object into `Sample.label`.
"""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

from ppdet_lite.datasets.classes import clean_name, read_label_list
from ppdet_lite.datasets.findings import Findings, some_of
from ppdet_lite.datasets.label_files import text_lines
from ppdet_lite.datasets.layouts.layout import Layout
from ppdet_lite.datasets.layouts.sniffing import start_of
from ppdet_lite.datasets.layouts.tree import Tree, group_files, split_in_name, stem_key
from ppdet_lite.datasets.paths import IMAGE_SUFFIXES, UNSUPPORTED_IMAGE_SUFFIXES, FileFinder
from ppdet_lite.datasets.table import LabelTable, TableBuilder
from ppdet_lite.errors import DataError
from ppdet_lite.structures import ColumnTypes

_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES + UNSUPPORTED_IMAGE_SUFFIXES))
_LIST_START = re.compile(rf".*({_SUFFIX})[ \t]+\d", re.IGNORECASE)
_LIST_LINE = re.compile(rf"(.*(?:{_SUFFIX}))[ \t]+([0-9]{{1,5}})", re.IGNORECASE)
_NAME_LINE = re.compile(r"([0-9]{1,5})[ \t]+(.+)")
_NAME_FILE = re.compile(r"(.*_)?(label_list|labels?|classes|class_names)\.txt", re.IGNORECASE)
_PLACEHOLDER_BOX = (0, 0, 1, 1)
_LINES_TO_TRY = 20

Pairs = Iterable[tuple[str, str]]
"""Each image's path, and the name of its class."""

Subfolders = dict[str, list[Path]]


def classification_layout(tree: Tree, file: Path | None = None) -> Layout:
    """The list `file`, or else the folder's lists, or else its folders."""
    if file:
        return _list_layout(tree, {"all": file})
    near_root = (one for one in tree.with_suffix(".txt") if tree.root in one.parents[:2])
    lists = [one for one in near_root if stem_key(one) not in tree.label_stems and is_list(one)]
    return _list_layout(tree, _list_of_each_split(tree, lists)) if lists else _folder_layout(tree)


def unlabelled_layout(tree: Tree) -> Layout:
    """All the images, except those in folders for val and test. `Catalog` leaves out more."""
    held_out = {image for image in tree.images if tree.split_of(image.parent) in ("val", "test")}
    pairs = [(str(image), "unlabelled") for image in tree.images if image not in held_out]
    if not pairs:
        raise DataError(f"{tree.root} holds no images to train on. Name another folder.")
    notes = [f"{len(held_out)} images in val and test are left out."] if held_out else []
    readers = {"train": partial(_table, pairs)}
    return Layout("unlabelled", tree.root, readers, tree.findings, notes=notes)


def is_list(file: Path) -> bool:
    """One with a title counts too, so that it is refused and not passed over."""
    return any(map(_LIST_START.match, start_of(file).splitlines()[:_LINES_TO_TRY]))


def _table(pairs: Pairs, findings: Findings, columns: ColumnTypes) -> LabelTable:
    builder = TableBuilder(columns)
    for path, name in pairs:
        builder.add_object(builder.add_image(path, (0, 0)), _PLACEHOLDER_BOX, builder.label(name))
    return builder.finish()


def _folder_layout(tree: Tree) -> Layout:
    top, folders = _unwrapped(tree.root, tree.images)
    splits = _split_folders(top, folders)
    pairs: dict[str, list[tuple[str, str]]] = {}
    known: set[str] = set()
    for folder in sorted(splits, key=lambda folder: splits[folder] != "train"):
        _, classes = _unwrapped(top / folder, folders[folder] if folder else tree.images, known)
        tree.findings.add("no_class_folder", *classes.pop("", ()))
        known.update(map(_class_key, classes))
        if len(known) < 2:
            break
        parts = {splits[folder]: classes} if folder else _splits_in_classes(top, classes)
        for split, part in parts.items():
            for name, images in part.items():
                pairs.setdefault(split, []).extend((str(one), clean_name(name)) for one in images)
    if "" not in splits:
        others = (image for name in folders if name not in splits for image in folders[name])
        tree.findings.add("unlisted", *others)
    if not pairs:
        raise DataError(
            f"{tree.root} holds {len(tree.images)} images, but not in two or more classes. Give "
            "each class a folder, as in train/cat/1.jpg or cat/1.jpg; or add a train_list.txt "
            "with an image's path and its class number on each line."
        )
    readers = {split: partial(_table, part) for split, part in pairs.items()}
    return Layout("classification", tree.root, readers, tree.findings)


def _unwrapped(
    folder: Path, images: Sequence[Path], classes: Container[str] = ()
) -> tuple[Path, Subfolders]:
    """Enter a lone subfolder that is none of the `classes`, as in train/train or test/unknown."""
    names = list(found := _subfolders(folder, images))
    if len(names) != 1 or not names[0] or _class_key(names[0]) in classes:
        return folder, found
    return _unwrapped(folder / names[0], images, classes)


def _class_key(folder: str) -> str:
    return clean_name(folder).casefold()


def _splits_in_classes(top: Path, classes: Subfolders) -> dict[str, Subfolders]:
    """The classes by split, for cat/train/1.jpg. Without such folders the one split is "all"."""
    parts: dict[str, Subfolders] = {}
    for name, images in classes.items():
        for folder, inside in _subfolders(top / name, images).items():
            parts.setdefault(split_in_name(folder) or "all", {}).setdefault(name, []).extend(inside)
    if len(parts.keys() - {"all"}) < 2:
        return {"all": classes}
    if "all" in parts:
        image = next(iter(parts["all"].values()))[0]
        raise DataError(
            f"{top} has folders for splits, but {image} is in none. Move it into one, or name the "
            "folder that holds the splits with --data."
        )
    return parts


def _subfolders(folder: Path, images: Iterable[Path]) -> Subfolders:
    """The images by the subfolder that they are under. Those in `folder` itself have ""."""
    depth = len(folder.parts)
    return group_files(images, lambda one: one.parts[depth] if one.parts[depth + 1 :] else "")


def _split_folders(top: Path, folders: Mapping[str, Sequence[Path]]) -> dict[str, str]:
    """The split of each subfolder that holds class folders. A class may be called "train" too."""
    named = {name: split for name in folders if (split := split_in_name(name))}
    nested = [name for name in named if any(_subfolders(top / name, folders[name]))]
    others = sorted(folders.keys() - named.keys() - {""})
    if others and len(nested) == 1:
        raise DataError(
            f"{top / nested[0]} may be a split, or a class like {some_of(others)}. If it is a "
            "split, name it with --data. If it is a class, move its images out of their subfolders."
        )
    return named if nested or not others else {"": "all"}


def _list_of_each_split(tree: Tree, lists: Sequence[Path]) -> dict[str, Path]:
    """Of several, the shortest name: train_list.txt, and not train_extra_list.txt."""
    chosen: dict[str, Path] = {}
    for file in sorted(lists, key=lambda file: len(str(file))):
        if split := split_in_name(file.stem) or tree.split_of(file.parent):
            chosen.setdefault(split, file)
    if not chosen and lists[1:]:
        raise DataError(f"{some_of(lists)} each list images. Name one with --data.")
    chosen = chosen or {"all": lists[0]}
    tree.findings.add("other_files", *(file for file in lists if file not in chosen.values()))
    return chosen


def _list_layout(tree: Tree, lists: Mapping[str, Path]) -> Layout:
    folders = {tree.root, *(file.parent for file in lists.values())}
    beside = (one for one in tree.with_suffix(".txt") if one.parent in folders)
    files = [one for one in beside if _NAME_FILE.fullmatch(one.name) and not is_list(one)]
    names = _read_names(files[0]) if files else {}
    if other := next((file for file in files[1:] if _read_names(file) != names), None):
        raise DataError(f"{files[0]} and {other.name} name the classes differently. Remove one.")

    def read(file: Path, findings: Findings, columns: ColumnTypes) -> LabelTable:
        return _table(_read_list(file, tree.root, names, findings).items(), findings, columns)

    readers = {split: partial(read, file) for split, file in lists.items()}
    listed = tuple(names[number] for number in sorted(names))
    return Layout("classification", tree.root, readers, tree.findings, listed, has_numbers=True)


def _read_names(file: Path) -> dict[int, str]:
    """Each line is a number and a name, or only a name."""
    lines = [line for _, line in text_lines(file)]
    pairs = [match.groups() for match in map(_NAME_LINE.fullmatch, lines) if match]
    names = {int(number): clean_name(name) for number, name in pairs}
    if not (0 in names or {1, 2} <= names.keys()):  # a name may be "10 euro"
        return dict(read_label_list(file))
    if len(names) < len(lines):
        raise DataError(f"{file}: each line needs its own class number and a name. Correct it.")
    repeated = {name for name, count in Counter(names.values()).items() if count > 1}
    return {n: f"{name} ({n})" if name in repeated else name for n, name in names.items()}


def _read_list(
    file: Path, root: Path, names: Mapping[int, str], findings: Findings
) -> dict[str, str]:
    entries = []
    for number, line in text_lines(file):
        if not (match := _LIST_LINE.fullmatch(line)):
            raise DataError(
                f"{file}:{number} must be an image's path, a space and one class number under "
                "100,000. Fix or remove it."
            )
        if names and int(match[2]) not in names:
            raise DataError(
                f"{file}:{number} has the class {match[2]}, but the classes with names are "
                f"{min(names)} to {max(names)}. Correct it, or the list of names."
            )
        entries.append((number, match[1], names.get(int(match[2]), str(int(match[2])))))
    starts = (file.parent, root, root / (split_in_name(file.stem) or ""), root.parent)
    tried = [path for _, path, _ in entries[:_LINES_TO_TRY]]
    finder = max(map(FileFinder, starts), key=lambda one: sum(map(bool, map(one.find, tried))))
    classes: dict[str, str] = {}
    for number, written, name in entries:
        if (path := os.path.normpath(finder.image(written, findings))) in classes:
            findings.add("repeated", path)
        if classes.setdefault(path, name) != name:
            raise DataError(
                f"{file}:{number} gives {written} a second class, and an image has only one. "
                "Remove one of its lines."
            )
    return classes
