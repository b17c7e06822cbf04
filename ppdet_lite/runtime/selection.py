"""Keep the detections of some classes, and the best few of those."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from ppdet_lite.datasets.classes import clean_name
from ppdet_lite.errors import UserError, did_you_mean
from ppdet_lite.structures import Classes, Detections

ClassChoice = str | int | Iterable[str | int]
"""Classes by name or by index."""


@dataclass(frozen=True)
class Selection:
    """It only removes rows of a finished result, so every kind of model gives the same ones."""

    labels: tuple[int, ...] | None = None
    max_det: int | None = None
    min_score: float = 0.0

    def __post_init__(self) -> None:
        if self.max_det is not None and not (_is_integer(self.max_det) and self.max_det >= 1):
            raise UserError(f"--max_det is {self.max_det!r}, but must be a whole number from 1.")

    def __call__(self, found: Detections) -> Detections:
        """`found` is sorted by score."""
        if self.min_score:
            found = found.above(self.min_score)
        if self.labels is not None:
            found = found.select(np.isin(found.labels, self.labels))
        if self.max_det is not None and len(found) > self.max_det:
            found = found.select(np.arange(self.max_det))
        return found


def labels_of(choice: ClassChoice, classes: Classes) -> tuple[int, ...]:
    """The positions of the chosen classes among `classes`."""
    names = [name for _, name in classes]
    items = choice if isinstance(choice, Iterable) and not isinstance(choice, str) else [choice]
    return tuple(label for item in items for label in _find(item, names))


def _find(item: str | int, names: list[str]) -> list[int]:
    """Text is a name. Digits, as from a command line, are an index unless names are digits too."""
    if isinstance(item, str):
        for fold in (str, lambda name: clean_name(name).casefold()):
            if labels := [label for label, name in enumerate(names) if fold(name) == fold(item)]:
                return labels
        if not item.isdecimal() or any(map(str.isdecimal, names)):
            hint = did_you_mean(item, names)
            raise UserError(f"--classes: the model has no class named '{item}'.{hint}")
        item = int(item)
    if not (_is_integer(item) and 0 <= item < len(names)):
        raise UserError(
            f"--classes: {item} is neither a name nor an index from 0 to {len(names) - 1}."
        )
    return [int(item)]


def _is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)
