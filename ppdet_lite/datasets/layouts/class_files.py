"""Recognise and read the files that name YOLO's class numbers."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from itertools import pairwise
from pathlib import Path

from ppdet_lite.datasets.classes import class_name, clean_name
from ppdet_lite.datasets.fields import FieldError, identifier
from ppdet_lite.datasets.label_files import JsonFile, Record, text_lines
from ppdet_lite.datasets.layouts.tree import Tree, contains_words, stem_key
from ppdet_lite.datasets.paths import IMAGE_SUFFIXES, name_key
from ppdet_lite.datasets.readers.yolo import MAX_CLASSES, class_numbers
from ppdet_lite.errors import DataError
from ppdet_lite.files import read_text

Names = tuple[str, ...]
"""The name of each class number. A number that has none has an empty one."""

_CLASS_LIST = re.compile(
    r"(predefined_)?(classes|class_names|labels?(_list)?|names)\.txt|.*\.names|_darknet\.labels"
)
_NOTES = "notes.json"
_SUFFIXES = "|".join(map(re.escape, (*IMAGE_SUFFIXES, ".txt", ".xml", ".json")))
_FILE_NAME = re.compile(rf"({_SUFFIXES})\b", re.IGNORECASE)
_NUMBERED_STEM = re.compile(r"\D\d|\d\D|\d{4}")  # such as frame_8 or 0008, unlike a class called 50


class _NotesFile(JsonFile):
    format_name = "Label Studio"
    advice = "If it does not name the classes, move it out of the data's folder."


def is_class_list(file: Path) -> bool:
    if is_notes(file):  # an empty one counts, so that it is reported
        is_export = file.with_name("classes.txt").exists() and not contains_words(file, [b"}"])
        return is_export or contains_words(file, [b'"categories"', b'"id"', b'"name"'])
    return bool(_CLASS_LIST.fullmatch(file.name.lower()))


def read_class_lists(tree: Tree) -> dict[Path, Names]:
    lists = {file: _read(file) for file in tree.files if is_class_list(file)}
    stems = set(map(stem_key, tree.files)) if lists else set()
    return {file: names for file, names in lists.items() if not _lists_files(file, names, stems)}


def has_blank_lines(file: Path, names: Names) -> bool:
    return "" in names and not is_notes(file)


def numbered_as_in(labels: Iterable[Path], names: Names) -> Names:
    """Blank lines count, unless the labels use the number of one and fit the names without them."""
    used, present = class_numbers(labels), tuple(filter(None, names))
    blanks = {number for number, name in enumerate(names) if not name}
    return present if used & blanks and max(used) < len(present) else names


def is_notes(file: Path) -> bool:
    """Label Studio's notes.json has the names' numbers, which its classes.txt may not follow."""
    return file.name.lower() == _NOTES


def _read(file: Path) -> Names:
    if is_notes(file):
        by_number = dict(_NotesFile(file).each("categories", _category))
    else:
        by_number = {number - 1: clean_name(line) for number, line in text_lines(file)}
        steps = {after - before for before, after in pairwise(by_number)}
        if len(steps) == 1 and steps != {1} and (len(by_number) > 2 or _ends_with_blank(file)):
            return tuple(by_number.values())  # a blank line follows every name
    return tuple(by_number.get(number, "") for number in range(max(by_number, default=-1) + 1))


def _ends_with_blank(file: Path) -> bool:
    return not read_text(file, DataError).splitlines()[-1].strip()


def _category(record: Record) -> tuple[int, str]:
    number = identifier(record.get("id"), "id")
    if not isinstance(number, int) or not 0 <= number < MAX_CLASSES:
        raise FieldError(f"'id' must be a class's number, not {number!r}")
    return number, class_name(record.get("name"), "name")


def _lists_files(file: Path, names: Names, stems: Collection[str]) -> bool:
    """Whether most lines name files. Without suffixes, classes may be named like a few images."""
    lines = list(filter(None, names))
    if sum(bool(_FILE_NAME.search(line)) for line in lines) > len(lines) / 2:
        return True
    keys = (name_key(line.replace("\\", "/").rpartition("/")[2]) for line in lines)
    named = [key for key in keys if key in stems]
    signs = (
        len(named) >= len(stems) / 2,
        all(map(_NUMBERED_STEM.search, named)),
        "class" not in file.name.lower() and file.suffix.lower() == ".txt",
    )
    return len(named) > len(lines) / 2 and sum(signs) >= 2
