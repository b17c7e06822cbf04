"""Class lists: reading them, and matching one to another."""

from __future__ import annotations

import itertools
import logging
import unicodedata
from collections.abc import Collection, Iterable
from pathlib import Path

from ppdet_lite.datasets.fields import FieldError
from ppdet_lite.datasets.findings import some_of
from ppdet_lite.errors import DataError
from ppdet_lite.files import read_text
from ppdet_lite.structures import Category, Classes

logger = logging.getLogger(__name__)

_INVISIBLE = str.maketrans("\u00a0", " ", "\0\u200b\ufeff")


def numbered(names: Iterable[str]) -> Classes:
    return tuple(itertools.starmap(Category, enumerate(names)))


class Labels:
    """Numbers class names as they turn up."""

    def __init__(self) -> None:
        self._labels: dict[str, int] = {}

    def __call__(self, name: str) -> int:
        return self._labels.setdefault(name, len(self._labels))

    @property
    def classes(self) -> Classes:
        return numbered(self._labels)


def clean_name(name: str) -> str:
    """A name without what its reader cannot see: stray blanks, and how accents are encoded."""
    return unicodedata.normalize("NFC", name.translate(_INVISIBLE)).strip()


def class_name(value: object, key: str) -> str:
    """A name from JSON, where it may be a number."""
    if not isinstance(value, str | int | float) or not (name := clean_name(str(value))):
        raise FieldError(f"'{key}' is missing")
    return name


def text_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    text = read_text(path, DataError).replace("\ufeff", "").rstrip("\x1a")
    lines = enumerate((line.strip() for line in text.splitlines()), start=1)
    return [(number, line) for number, line in lines if line]


def read_label_list(path: Path) -> Classes:
    """The classes of a file with one name on each line."""
    lines: dict[str, int] = {}
    for number, line in text_lines(path):
        if (first := lines.setdefault(clean_name(line), number)) != number:
            raise DataError(f"{path}:{number} repeats '{line}' from line {first}. Remove one.")
    if not lines:
        raise DataError(f"{path} is empty. Write one class name on each line.")
    return numbered(lines)


def match_classes(
    own: Classes, wanted: Classes, used: Collection[int], source: Path, *, by_id: bool = True
) -> tuple[Classes, list[int]]:
    """`wanted` under the ids of `own`, and the new label of each of `own` (-1 if it has none).

    `used` are the labels of `own` that have objects, and so need a match.
    """
    labels = _match_names(own, wanted)
    taken = set(labels)
    free = {category.id: label for label, category in enumerate(wanted) if label not in taken}
    renamed = []
    for label, category in enumerate(own):
        if by_id and labels[label] < 0 and category.id in free:
            labels[label] = free[category.id]
            renamed.append(f"'{category.name}' as '{wanted[labels[label]].name}'")
    if lost := [f"'{own[label].name}' (id {own[label].id})" for label in used if labels[label] < 0]:
        raise DataError(
            f"{source} has objects of {some_of(lost)}, which no class of the model matches by "
            f"name{' or by id' if by_id else ''}. "
            f"The model has {some_of([c.name for c in wanted], 10)}. "
            "Use the same class names in all splits, or weights that were trained on these."
        )
    if renamed:
        logger.warning("%s: classes are matched by id, not by name: %s.", source, some_of(renamed))

    # Where namesakes merge, the id of one that has objects wins.
    by_use = sorted(range(len(own)), key=lambda label: label in used)
    ids = {labels[label]: own[label].id for label in by_use}
    own_ids = {category.id for category in own}
    spare_ids = itertools.count(max((c.id for c in (*own, *wanted)), default=0) + 1)
    for label, category in enumerate(wanted):
        if label not in ids:
            ids[label] = next(spare_ids) if category.id in own_ids else category.id
    return tuple(Category(ids[label], c.name) for label, c in enumerate(wanted)), labels


def _match_names(own: Classes, wanted: Classes) -> list[int]:
    namesakes: dict[str, list[int]] = {}
    for label, category in enumerate(wanted):
        namesakes.setdefault(clean_name(category.name), []).append(label)
    labels = []
    for category in own:
        matches = namesakes.get(category.name, [])
        if len(matches) > 1:
            matches = [label for label in matches if wanted[label].id == category.id]
        labels.append(matches[0] if matches else -1)
    return labels
