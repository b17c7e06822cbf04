"""The layout of COCO data: each file's split, and the folder of its images."""

from __future__ import annotations

import itertools
import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path, PureWindowsPath

import numpy as np

from ppdet_lite.datasets.findings import Findings, some_of
from ppdet_lite.datasets.layouts.layout import Layout
from ppdet_lite.datasets.layouts.tree import (
    Tree,
    by_folder,
    common_depth,
    contains_words,
    folder_key,
    group_files,
    split_in_name,
    stem_key,
)
from ppdet_lite.datasets.paths import FileFinder, Listings, image_stem, name_key
from ppdet_lite.datasets.readers.coco import CocoFile
from ppdet_lite.datasets.readers.coco_boxes import BoxReader
from ppdet_lite.datasets.table import LabelTable, concat_tables
from ppdet_lite.errors import DataError
from ppdet_lite.structures import ColumnTypes

_OTHER_TASKS = re.compile("captions|person_keypoints|panoptic|stuff_|image_info", re.IGNORECASE)
_KEYPOINTS = re.compile("person_keypoints", re.IGNORECASE)
_USUAL_NAMES = re.compile("coco|annotations|instances", re.IGNORECASE)
_COCO_WORDS = (
    [b'"images"', b'"file_name"'],
    [b'"annotations"', b'"category_id"'],
    [b'"file_name"', b'"width"', b'"category_id"'],  # both lists are misspelt
)
_SAMPLED_IMAGES = 500
_SAMPLED_FILES = 50
_MAX_NAMESAKES = 16


def find_coco_files(tree: Tree) -> list[Path]:
    """Files for single images count in the splits that have no file for all their images."""
    files = group_files(tree.with_suffix(".json"), lambda file: stem_key(file) in tree.label_stems)
    candidates, per_image = files.get(False, []), files.get(True, [])
    for_boxes = [file for file in candidates if not _OTHER_TASKS.match(file.name)]
    found = list(filter(_is_coco, for_boxes or candidates))
    splits = {_split_of(file, tree) for file in found}
    per_image = [file for file in per_image if splits.isdisjoint([None, _split_of(file, tree)])]
    sample = per_image[:: max(len(per_image) // _SAMPLED_FILES, 1)]
    return found + per_image if any(contains_words(one, *_COCO_WORDS) for one in sample) else found


def find_keypoint_files(tree: Tree) -> list[Path]:
    named = (file for file in tree.with_suffix(".json") if _KEYPOINTS.match(file.name))
    return list(filter(_is_coco, named))


def _is_coco(file: Path) -> bool:
    """An empty or truncated file with a typical name counts too, so that it is reported."""
    if contains_words(file, *_COCO_WORDS):
        return True
    has_usual_name = split_in_name(file.stem) or _USUAL_NAMES.search(file.stem)
    return bool(has_usual_name) and not contains_words(file, [b"}"], [b"]"])


def coco_layout(tree: Tree, files: Sequence[Path]) -> Layout:
    findings, splits = Findings(), group_files(files, lambda file: _split_of(file, tree) or "all")
    for split, members in splits.items():
        plain = [file for file in members if not re.search("train.?val", file.stem.lower())]
        splits[split] = plain or members
    if len(splits) > 1:  # then a file without a split is the one that they were made from
        whole = splits.pop("all", [])
        if whole and "train" not in splits:
            raise DataError(
                f"{some_of(whole)} may or may not be the training split. "
                "Put 'train' in its name, or name the one file to use with --data."
            )
    read = {file for members in splits.values() for file in members}
    findings.add("other_files", *(file for file in files if file not in read))
    readers = {split: partial(_read, tree, members) for split, members in splits.items()}
    return Layout("coco", tree.root, readers, findings)


def _split_of(file: Path, tree: Tree) -> str | None:
    in_name = None if stem_key(file) in tree.label_stems else split_in_name(file.stem)
    return in_name or tree.split_of(file.parent)


def _read(
    tree: Tree, files: Sequence[Path], findings: Findings, columns: ColumnTypes
) -> LabelTable:
    tables, labelled_by = [], dict[str, Path]()
    boxes, listings = BoxReader(), Listings()
    image_folders = group_files(by_folder(tree.images), folder_key)
    for path in files:
        with findings.collecting():
            file = CocoFile(path, columns)
            matching = image_folders.get(folder_key(path.parent), [])
            table = file.table(_TreeFinder(tree, file, listings, matching), boxes, findings)
            for image in table.paths if len(files) > 1 else ():
                if (other := labelled_by.setdefault(os.path.normpath(image), path)) != path:
                    raise DataError(
                        f"{other} and {path} both label {image}. "
                        "Move one away, or name the one to use with --data."
                    )
            tables.append(_clean_classes(table, file, findings))
            if len(table.images) > 1:  # files for single images are judged together
                judged, boxes = boxes, BoxReader()
                judged.refuse_misread(path)
    findings.raise_errors()
    boxes.refuse_misread(files[0])
    table = concat_tables(tables)  # each file may list only the categories that it uses
    return table.with_classes(tuple(sorted(table.classes))) if len(tables) > 1 else table


def _clean_classes(table: LabelTable, file: CocoFile, findings: Findings) -> LabelTable:
    """Drop Roboflow's first category, the project's name, and merge categories with one name."""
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
    """Searches the folder with most of a COCO file's images, then the rest of the same split."""

    def __init__(
        self, tree: Tree, file: CocoFile, listings: Listings, matching: Sequence[Path]
    ) -> None:
        """`matching` are the folders named like the file's: `images/day1` for `labels/day1`."""
        self._tree, self._images, self._file = tree, tree.images_by_name, file.path
        names = file.each("images", lambda record: str(record.get("file_name")))
        self._counts = Counter(map(_file_name, set(names)))
        sample = names[:: max(len(names) // _SAMPLED_IMAGES, 1)]
        own = [one for one in matching if len(names) == 1 and os.path.isfile(one / names[0])]  # noqa: PTH113
        folder = own[0] if len(own) == 1 else self._image_folder(sample, file.path)
        super().__init__(folder, listings=listings)

    def find(self, name: str) -> str | None:
        if found := super().find(name):
            return found
        key, split_of = _file_name(name), self._tree.split_of
        is_repeated = self._counts[key] > 1
        if is_repeated and PureWindowsPath(name).parent.name:
            return None  # its folder tells it from its namesakes
        split = split_of(Path(self.as_written(name)).parent)
        images = self._images.files.get(key) or self._tree.images_by_stem.files.get(image_stem(key))
        others = (one for one in images or () if len({split, split_of(one.parent)} - {None}) < 2)
        first_two = list(itertools.islice(others, 2))
        if is_repeated and len(first_two) == 1:
            raise DataError(
                f"{self._file} names '{name}', which does not exist, and may mean {first_two[0]}, "
                "which it also names. Correct that file_name."
            )
        return str(first_two[0]) if len(first_two) == 1 else None

    def _image_folder(self, names: Sequence[str], file: Path) -> Path:
        """The folder that `names` are relative to."""
        images, split, split_of = self._images, _split_of(file, self._tree), self._tree.split_of
        keys = [(name, key) for name in names if (key := _file_name(name)) in images.files]
        if not keys:
            images, stems = self._tree.images_by_stem, map(image_stem, map(_file_name, names))
            keys = [pair for pair in zip(names, stems, strict=True) if pair[1] in images.files]
        if not keys:
            return file.parent

        def candidates(name: str, key: str, *, near: bool) -> Collection[Path]:
            """Of very many namesakes, only those in a folder like the one in `name` count."""
            if len(images.files[key]) > _MAX_NAMESAKES:
                folder = name_key(PureWindowsPath(name).parent.name)
                if folder in images.index(key):
                    in_folder = images.index(key)[folder]
                    return images.nearest(key, file, [folder]) if near else in_folder
            return images.nearest(key, file) if near else images.files[key]

        def count_votes(*, near: bool) -> Counter[Path]:
            pairs = ((one, name) for name, key in keys for one in candidates(name, key, near=near))
            return Counter(itertools.starmap(_base, pairs))

        votes = count_votes(near=True)
        # Search further only if no near folder of the right split has every image.
        if not any(n >= len(keys) and split_of(folder) == split for folder, n in votes.items()):
            votes = count_votes(near=False)
        most = max(votes.values())
        scores = {
            one: (split_of(one) == split, count, common_depth(one, file), -len(one.parts))
            for one, count in votes.items()
            if 2 * count >= most
        }
        top = max(scores.values())
        if len(best := [folder for folder, score in scores.items() if score == top]) > 1:
            raise DataError(f"{file} could label the images in {some_of(best)}. Keep only one.")
        return best[0]


def _file_name(name: str) -> str:
    return PureWindowsPath(name_key(name.strip())).name


def _base(image: Path, name: str) -> Path:
    """The folder from which `name`, or the longest matching end of it, leads to `image`."""
    folder = image.parent
    for part in reversed(PureWindowsPath(name.strip()).parent.parts):
        if name_key(part) != name_key(folder.name):
            break
        folder = folder.parent
    return folder
