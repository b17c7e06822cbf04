"""Choose the class list, such as classes.txt or obj.names, for each folder of labels."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PureWindowsPath

from ppdet_lite.datasets.classes import clean_name
from ppdet_lite.datasets.findings import some_of
from ppdet_lite.datasets.label_files import text_lines
from ppdet_lite.datasets.layouts.tree import NameIndex, Tree, contains_words
from ppdet_lite.datasets.paths import fold_case
from ppdet_lite.errors import DataError

_CLASS_LIST = re.compile(
    r"(predefined_)?(classes|class_names|labels?(_list)?|names)\.txt|.*\.names|_darknet\.labels"
)
_NOT_CLASSES = ("__ignore__", "_background_")  # LabelMe's labels.txt begins with these
_NAMES_KEY = [b"names="], [b"names "]


def is_class_list(file: Path) -> bool:
    return bool(_CLASS_LIST.fullmatch(file.name.lower()))


class ClassLists:
    """Each folder uses its nearest list, because labelImg writes a different one into each.

    If the labels are `numbered`, a wrong list misnames every object, so ambiguity is an error.
    """

    def __init__(self, tree: Tree, folders: Iterable[Path], *, numbered: bool) -> None:
        self._tree, self._numbered = tree, numbered
        files = list(filter(is_class_list, tree.files))
        self._files = NameIndex({"": files})
        self._lists: dict[Path, tuple[str, ...]] = {}
        self._chosen = {one: self._choose(one) for one in sorted(set(folders)) if files}

    def names_for(self, folder: Path) -> tuple[str, ...]:
        return self._names_in(self._chosen[folder]) if self._chosen else ()

    @property
    def names(self) -> tuple[str, ...]:
        every = (name for file in self._chosen.values() for name in self._names_in(file))
        return tuple(name for name in dict.fromkeys(every) if name not in _NOT_CLASSES)

    @property
    def notes(self) -> list[str]:
        files = [file.relative_to(self._tree.root) for file in self._chosen.values()]
        return [f"The classes are those of {some_of(files)}."] if files else []

    def _choose(self, folder: Path) -> Path:
        nearest = self._files.nearest("", folder)
        depth = min(len(file.parts) for file in nearest)
        files = [file for file in nearest if len(file.parts) == depth]
        if not self._agree(files):
            preferred = _darknet_lists(self._tree)
            files = [file for file in files if fold_case(file.name) in preferred] or files
        if self._agree(files):
            return max(files, key=lambda file: len(self._names_in(file)))
        if self._numbered:
            raise DataError(
                f"{some_of(files)} differ, and each could name the classes of the labels in "
                f"{folder}. Keep only the right one, or write its names into a data.yaml."
            )
        return files[0]

    def _agree(self, files: Sequence[Path]) -> bool:
        """Whether all are prefixes of the longest list, and so give each number one name."""
        lists = list(map(self._names_in, files))
        longest = max(lists, key=len)
        return all(names == longest[: len(names)] for names in lists)

    def _names_in(self, file: Path) -> tuple[str, ...]:
        if file not in self._lists:
            self._lists[file] = tuple(clean_name(line) for _, line in text_lines(file))
        return self._lists[file]


def _darknet_lists(tree: Tree) -> set[str]:
    """The file names after `names =` in *.data files. Their folders are often wrong."""
    files = (one for one in tree.with_suffix(".data") if contains_words(one, *_NAMES_KEY))
    lines = (line.partition("=") for file in files for _, line in text_lines(file))
    paths = (PureWindowsPath(value.strip()) for key, _, value in lines if key.strip() == "names")
    return {fold_case(path.name) for path in paths}
