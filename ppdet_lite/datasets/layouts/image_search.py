"""Find the images that label files name, by whatever part of their paths the files give."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ppdet_lite.datasets.findings import some_of
from ppdet_lite.datasets.layouts.tree import (
    SPLITS,
    NameIndex,
    Tree,
    by_folder,
    common_depth,
    folder_key,
)
from ppdet_lite.datasets.paths import IMAGE_SUFFIXES, fold_case, image_stem, name_key
from ppdet_lite.errors import DataError


class Mention(NamedTuple):
    """An image, as a label file names it."""

    file: Path
    name: str
    subset: str  # may be the name of the image's folder
    split: str | None  # of the labels, if it is known


class ImageSearch:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._by_name = NameIndex(tree.images_by_name.files, self._tags)
        self._by_stem = NameIndex(tree.images_by_stem.files, self._tags)
        folders = by_folder(tree.images)
        self._split_of = {folder: tree.split_of(folder) for folder in folders}
        self._splits = set(self._split_of.values())
        self._folder_names = {fold_case(folder.name) for folder in folders}

    def find(self, mentions: Sequence[Mention]) -> Iterator[Path | None]:
        """The image of each mention, or None. They must come from one folder of label files.

        A namesake that lies farther away than most of these images belongs to other labels.
        """
        exact = list(map(_at_written_path, mentions))
        found = [[at] if at else self._search(one) for one, at in zip(mentions, exact, strict=True)]
        depths = [common_depth(images[0], mentions[0].file) if images else 0 for images in found]
        counts = Counter(depth for depth in depths if depth)
        usual = max(counts, key=lambda depth: (counts[depth], depth), default=0)
        for mention, at, images, depth in zip(mentions, exact, found, depths, strict=True):
            if not at and (not depth or depth < usual):
                yield None
            elif len(images) > 1:
                raise DataError(
                    f"{mention.file} labels {mention.name}, which could be any of "
                    f"{some_of(images)}. Add its folder to the name, or keep only one of them."
                )
            else:
                yield images[0]

    def _search(self, mention: Mention) -> list[Path]:
        parts = f"{mention.subset}/{mention.name}".replace("\\", "/").split("/")
        *folders, name = [part for part in parts if part not in ("", ".", "..")] or [""]
        folders = list(map(fold_case, folders))
        name_itself, stem = name_key(name), name_key(image_stem(name))
        attempts = (self._by_name, name_itself), (self._by_stem, name_itself), (self._by_stem, stem)
        for index, key in attempts:
            if key in index.files:
                images = self._best(index, key, folders, mention)
                return [image for image in images if name in (image.name, image.stem)] or images
        return []

    def _best(
        self, index: NameIndex, key: str, folders: Sequence[str], mention: Mention
    ) -> list[Path]:
        """Those whose paths end most like `folders`; of these, the nearest in the labels' split."""
        split = mention.split if mention.split in self._splits else None
        required = folders[-1] if folders and folders[-1] in self._folder_names else None
        if len(images := index.files[key]) == 1:
            folder = images[0].parent
            fits = required in (None, fold_case(folder.name))
            is_in_split = not split or self._split_of[folder] in (None, split)
            return [*images] if fits and is_in_split else []
        known, file = index.index(key), mention.file
        tails = [tail for tail in _tails(folders) if tail in known][-1:]
        if required and not tails:
            return []
        beside = _key_tag(file.parent.joinpath(*tails))
        nearest = index.nearest(key, file, [*tails, split, beside]) if beside in known else []
        nearest = nearest or index.nearest(key, file, [*tails, split])
        return [one for one in nearest if self._split_of[one.parent] == mention.split] or nearest

    def _tags(self, image: Path) -> list[str | None]:
        folder = image.parent
        split = self._split_of[folder]
        tails = _tails([fold_case(part) for part in folder.parts[len(self._tree.root.parts) - 1 :]])
        return [*tails, _key_tag(folder), None, *([split] if split else SPLITS)]


def _at_written_path(mention: Mention) -> Path | None:
    """Beside the label file, or in `images`, where CVAT saves the images' own folders."""
    folder, name = mention.file.parent, mention.name.replace("\\", "/")
    paths = [name if name.startswith("/") else f"{folder}/{name}"]
    if "/" in name:
        paths.append(f"{folder}/images/{mention.subset}/{name}")
    images = (os.path.normpath(path) for path in paths if path.lower().endswith(IMAGE_SUFFIXES))
    return next(map(Path, filter(os.path.isfile, images)), None)


def _tails(folders: Sequence[str]) -> list[str]:
    """`c/`, `b/c/` and `a/b/c/` for the folders a, b and c."""
    return ["/".join([*folders[start:], ""]) for start in reversed(range(len(folders)))]


def _key_tag(folder: Path) -> str:
    return " ".join(("key", *folder_key(folder)))
