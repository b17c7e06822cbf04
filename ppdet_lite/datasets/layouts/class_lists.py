"""Files such as classes.txt and obj.names: which of them names a folder's classes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PureWindowsPath

from ppdet_lite.datasets.classes import clean_name, text_lines
from ppdet_lite.datasets.findings import some_of
from ppdet_lite.datasets.layouts.namesakes import Namesakes
from ppdet_lite.datasets.layouts.tree import Tree, mentions
from ppdet_lite.datasets.paths import folded
from ppdet_lite.errors import DataError

_CLASS_LIST = re.compile(
    r"(predefined_)?(classes|class_names|labels?(_list)?|names)\.txt|.*\.names|_darknet\.labels"
)
_NO_CLASSES = ("__ignore__", "_background_")  # LabelMe's labels.txt begins with these


def is_class_list(file: Path) -> bool:
    return bool(_CLASS_LIST.fullmatch(file.name.lower()))


class ClassLists:
    """The nearest list for each folder, since labelImg leaves one in each, and they differ.

    Where labels are `numbered`, a wrong list misnames every object, so a doubt is an error.
    """

    def __init__(self, tree: Tree, folders: Iterable[Path], *, numbered: bool) -> None:
        self._tree, self._numbered = tree, numbered
        files = list(filter(is_class_list, tree.files))
        self._files = Namesakes({"": files})
        self._lists: dict[Path, tuple[str, ...]] = {}
        self._chosen = {one: self._choose(one) for one in sorted(set(folders)) if files}

    def names_for(self, folder: Path) -> tuple[str, ...]:
        return self._names_in(self._chosen[folder]) if self._chosen else ()

    @property
    def names(self) -> tuple[str, ...]:
        every = (name for file in self._chosen.values() for name in self._names_in(file))
        return tuple(name for name in dict.fromkeys(every) if name not in _NO_CLASSES)

    @property
    def notes(self) -> list[str]:
        files = [file.relative_to(self._tree.root) for file in self._chosen.values()]
        return [f"The classes are those of {some_of(files)}."] if files else []

    def _choose(self, folder: Path) -> Path:
        nearest = self._files.nearest("", folder)
        depth = min(len(file.parts) for file in nearest)
        files = [file for file in nearest if len(file.parts) == depth]
        if not self._agree(files):
            stated = _stated_by_darknet(self._tree)
            files = [file for file in files if folded(file.name) in stated] or files
        if self._agree(files):
            return max(files, key=lambda file: len(self._names_in(file)))
        if self._numbered:
            raise DataError(
                f"{some_of(files)} differ, and each could name the classes of the labels in "
                f"{folder}. Keep only the right one, or write its names into a data.yaml."
            )
        return files[0]

    def _agree(self, files: Sequence[Path]) -> bool:
        """A list that has only grown since it was copied gives each number the same name."""
        lists = list(map(self._names_in, files))
        longest = max(lists, key=len)
        return all(names == longest[: len(names)] for names in lists)

    def _names_in(self, file: Path) -> tuple[str, ...]:
        if file not in self._lists:
            self._lists[file] = tuple(clean_name(line) for _, line in text_lines(file))
        return self._lists[file]


def _stated_by_darknet(tree: Tree) -> set[str]:
    """The file names after `names =` in the *.data files, whose folders are seldom right."""
    files = [file for file in tree.ending(".data") if mentions(file, [b"names="], [b"names "])]
    lines = (line.partition("=") for file in files for _, line in text_lines(file))
    paths = (PureWindowsPath(value.strip()) for key, _, value in lines if key.strip() == "names")
    return {folded(path.name) for path in paths}
