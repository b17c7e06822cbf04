"""Reuse a head's per-class rows for a different list of classes, matching classes by name."""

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
    """Collect the layers' `class_axes` by state dict name. A shared tensor has several names."""
    declared = {
        id(getattr(layer, name)): axis
        for layer in model.sublayers(include_self=True)
        for name, axis in getattr(layer, "class_axes", {}).items()
    }
    tensors = model.state_dict().items()
    return {name: declared[id(tensor)] for name, tensor in tensors if id(tensor) in declared}


@dataclass(frozen=True)
class ClassMapping:
    """The class names of the weights (`old`) and of the model (`new`)."""

    old: Sequence[str]
    new: Sequence[str]

    def kept(self) -> dict[int, int]:
        """Map new labels to old ones. Exact names match first, then names that differ in case."""
        kept: dict[int, int] = {}
        for normalize in (str, _casefold):
            unmatched: dict[str, list[int]] = {}
            for label in sorted(set(range(len(self.old))) - set(kept.values())):
                unmatched.setdefault(normalize(self.old[label]), []).append(label)
            for label, name in enumerate(self.new):
                if label not in kept and unmatched.get(normalize(name)):
                    kept[label] = unmatched[normalize(name)].pop(0)
        return dict(sorted(kept.items()))

    def replaces_all(self) -> bool:
        """True if the count is the same but no name is. Names that are indices do not count."""
        are_named = _has_names(self.old) and _has_names(self.new)
        return are_named and len(self.old) == len(self.new) and not self.kept()

    def remap(
        self, trained: NDArray[Any], initial: NDArray[Any], axis: ClassAxis
    ) -> NDArray[Any] | None:
        """Copy the rows of kept classes, and non-class rows such as background, over `initial`.

        Returns None if `trained` does not have the shape that the old classes imply.
        """
        shape = list(initial.shape)
        shape[axis.axis] = axis.leading + axis.groups * _group_size(axis, len(self.old))
        if list(trained.shape) != shape:
            return None
        kept, merged = self.kept(), initial.copy()
        rows_to = list(_row_indices(axis, len(self.new), list(kept)))
        rows_from = list(_row_indices(axis, len(self.old), list(kept.values())))
        np.moveaxis(merged, axis.axis, 0)[rows_to] = np.moveaxis(trained, axis.axis, 0)[rows_from]
        return merged


def _has_names(names: Sequence[str]) -> bool:
    return any(name != str(index) for index, name in enumerate(names))


def _casefold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().strip()


def _group_size(axis: ClassAxis, classes: int) -> int:
    return axis.before + classes * axis.each + axis.after


def _row_indices(axis: ClassAxis, classes: int, labels: Sequence[int]) -> Iterator[int]:
    """The indices of the rows for `labels` and of the non-class rows, in every group."""
    size = _group_size(axis, classes)
    yield from range(axis.leading)
    for start in range(axis.leading, axis.leading + axis.groups * size, size):
        first = start + axis.before
        yield from range(start, first)
        for label in labels:
            yield from range(first + label * axis.each, first + (label + 1) * axis.each)
        yield from range(start + size - axis.after, start + size)
