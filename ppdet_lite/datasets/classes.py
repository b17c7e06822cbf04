"""Read, rename and match lists of classes."""

from __future__ import annotations

import itertools
import logging
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from ppdet_lite.datasets.fields import FieldError
from ppdet_lite.datasets.findings import some_of
from ppdet_lite.datasets.label_files import text_lines
from ppdet_lite.datasets.paths import fold_case
from ppdet_lite.errors import ConfigError, DataError
from ppdet_lite.structures import Category, Classes

logger = logging.getLogger(__name__)

_INVISIBLE = str.maketrans("\u00a0", " ", "\0\u200b\ufeff")
_PLACEHOLDER = re.compile(r"(?:(?:class|label|category)[ _-]?)?(\d+)", re.IGNORECASE)

COCO_IDS = sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})


def numbered(names: Iterable[str]) -> Classes:
    """Classes whose ids are their positions."""
    return tuple(itertools.starmap(Category, enumerate(names)))


def clean_name(name: str) -> str:
    """Remove invisible differences: outer and zero-width spaces, and the encoding of accents."""
    return unicodedata.normalize("NFC", name.translate(_INVISIBLE)).strip()


def class_name(value: object, key: str) -> str:
    """A name from JSON, where it may be a number."""
    if not isinstance(value, str | int | float) or not (name := clean_name(str(value))):
        raise FieldError(f"'{key}' is missing")
    return name


def read_label_list(path: Path) -> Classes:
    """The classes of a file with one name on each line."""
    lines: dict[str, int] = {}
    for number, line in text_lines(path):
        if (first := lines.setdefault(clean_name(line), number)) != number:
            raise DataError(f"{path}:{number} repeats '{line}' from line {first}. Remove one.")
    if not lines:
        raise DataError(f"{path} is empty. Write one class name on each line.")
    return numbered(lines)


def rename_classes(classes: Classes, names: Sequence[object], where: object) -> Classes:
    """Give a model's classes new names. Moving a name to another class is refused."""
    old, new = [name for _, name in classes], list(map(str, names))
    moved = any(name in old and name != was for was, name in zip(old, new, strict=False))
    if moved or len(new) != len(old):
        raise ConfigError(
            f"the model's classes are {some_of(old, 10)}. To rename them, give {len(old)} names "
            "in that order.",
            where=where,
        )
    return tuple(Category(id_, name) for (id_, _), name in zip(classes, new, strict=True))


def match_classes(
    own: Classes, wanted: Classes, used: Collection[int], source: Path, *, by_id: bool = True
) -> tuple[Classes, list[int]]:
    """Return `wanted` with the ids of `own`, and the new label of each of `own` (-1 for none).

    `used` are the labels of `own` that have objects, and so must match. With `by_id`, classes
    match by id or position if only one of the two lists has real names.
    """
    labels = match_names(own, wanted, used)
    is_matched = [labels[label] >= 0 for label in used]
    if by_id and not any(is_matched) and _is_nameless(own) != _is_nameless(wanted):
        labels = _match_numbers(own, wanted)
        pairs = [f"'{own[n].name}' as '{wanted[labels[n]].name}'" for n in used if labels[n] >= 0]
        logger.info("%s: classes without names are matched in order: %s.", source, some_of(pairs))
    if lost := [f"'{own[label].name}' (id {own[label].id})" for label in used if labels[label] < 0]:
        raise DataError(
            f"{source} has objects of {some_of(lost)}, which no class of the model matches by "
            f"name. The model has {some_of([c.name for c in wanted], 10)}. "
            "Use the same class names in all splits, or weights that were trained on these."
        )

    # If classes with one name are merged, keep the id of one that has objects.
    by_use = sorted(range(len(own)), key=lambda label: label in used)
    ids = {labels[label]: own[label].id for label in by_use}
    own_ids = {category.id for category in own}
    spare_ids = itertools.count(max((c.id for c in (*own, *wanted)), default=0) + 1)
    for label, category in enumerate(wanted):
        if label not in ids:
            ids[label] = next(spare_ids) if category.id in own_ids else category.id
    return tuple(Category(ids[label], c.name) for label, c in enumerate(wanted)), labels


def match_names(own: Classes, wanted: Classes, used: Collection[int]) -> list[int]:
    """The label in `wanted` of each of `own`, or -1. Exact matches come before any-case ones."""
    labels = [-1] * len(own)
    for spelling in (str, fold_case):
        taken, by_name = {labels[label] for label in used}, dict[str, list[int]]()
        for label, category in enumerate(wanted):
            if label not in taken:
                by_name.setdefault(spelling(clean_name(category.name)), []).append(label)
        for label, category in enumerate(own):
            matches = by_name.get(spelling(category.name), [])
            if len(matches) > 1:
                matches = [one for one in matches if wanted[one] == category]
            if matches and labels[label] < 0:
                labels[label] = matches[0]
    return labels


def _is_nameless(classes: Classes) -> bool:
    """Whether the names only repeat the ids or positions, unlike banknotes called 10 and 50."""
    matches = [_PLACEHOLDER.fullmatch(category.name) for category in classes]
    numbers = [int(match[1]) if match else None for match in matches]
    return numbers in ([category.id for category in classes], list(range(len(classes))))


def _match_numbers(own: Classes, wanted: Classes) -> list[int]:
    """Match by id; or by position if equally long lists have other ids, such as 0-2 and 1-3."""
    labels = {category.id: label for label, category in enumerate(wanted)}
    if len(own) == len(wanted) and labels.keys() != {category.id for category in own}:
        return list(range(len(own)))
    return [labels.get(category.id, -1) for category in own]
