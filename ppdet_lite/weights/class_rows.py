"""Carrying a head's rows over to other classes, by the classes' names."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.structures import ClassAxis

if TYPE_CHECKING:
    from paddle import nn


def class_axes(model: nn.Layer) -> dict[str, ClassAxis]:
    """What the layers declare as `class_axes`, under every name that each tensor has."""
    declared = {
        id(getattr(layer, name)): axis
        for layer in model.sublayers(include_self=True)
        for name, axis in getattr(layer, "class_axes", {}).items()
    }
    tensors = model.state_dict().items()
    return {name: declared[id(tensor)] for name, tensor in tensors if id(tensor) in declared}


@dataclass(frozen=True)
class ClassChange:
    """From the class names of some weights to those of a model."""

    old: Sequence[str]
    new: Sequence[str]

    def kept(self) -> dict[int, int]:
        """The old label of each new one that has one. Case counts only where it tells two apart."""
        kept: dict[int, int] = {}
        for spelling in (str, _folded):
            free: dict[str, list[int]] = {}
            for label in sorted(set(range(len(self.old))) - set(kept.values())):
                free.setdefault(spelling(self.old[label]), []).append(label)
            for label, name in enumerate(self.new):
                if label not in kept and free.get(spelling(name)):
                    kept[label] = free[spelling(name)].pop(0)
        return dict(sorted(kept.items()))

    def replaces_all(self) -> bool:
        """As many classes, all under other names. Indices in place of names do not count."""
        are_named = _has_names(self.old) and _has_names(self.new)
        return are_named and len(self.old) == len(self.new) and not self.kept()

    def carried(
        self, trained: NDArray[Any], initial: NDArray[Any], axis: ClassAxis
    ) -> NDArray[Any] | None:
        """`initial` with the trained rows of kept classes and of no class. None if it misfits."""
        shape = list(initial.shape)
        shape[axis.axis] = axis.groups * _group_size(axis, len(self.old))
        if list(trained.shape) != shape:
            return None
        kept, merged = self.kept(), initial.copy()
        rows_to = list(_rows(axis, len(self.new), list(kept)))
        rows_from = list(_rows(axis, len(self.old), list(kept.values())))
        np.moveaxis(merged, axis.axis, 0)[rows_to] = np.moveaxis(trained, axis.axis, 0)[rows_from]
        return merged


def _has_names(names: Sequence[str]) -> bool:
    return any(name != str(index) for index, name in enumerate(names))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().strip()


def _group_size(axis: ClassAxis, classes: int) -> int:
    return axis.before + classes * axis.each + axis.after


def _rows(axis: ClassAxis, classes: int, labels: Sequence[int]) -> Iterator[int]:
    size = _group_size(axis, classes)
    for start in range(0, axis.groups * size, size):
        first = start + axis.before
        yield from range(start, first)
        for label in labels:
            yield from range(first + label * axis.each, first + (label + 1) * axis.each)
        yield from range(start + size - axis.after, start + size)
