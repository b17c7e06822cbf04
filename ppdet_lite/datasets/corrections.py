"""The corrections that a user has chosen on the page of label errors, and how they are applied."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.datasets.fields import LARGEST
from ppdet_lite.datasets.findings import some_of
from ppdet_lite.datasets.hashing import hash_bytes, hash_samples
from ppdet_lite.datasets.labelled_image import Box
from ppdet_lite.datasets.paths import fold_case
from ppdet_lite.errors import DataError
from ppdet_lite.files import read_text
from ppdet_lite.structures import Classes, Column, Objects, Sample
from ppdet_lite.structures.geometry import Size, scaling
from ppdet_lite.transforms.objects import concat_objects, warp_objects

CHOICES_FORMAT = 1
_MAX_BYTES = 64 << 20


@dataclass(frozen=True)
class Correction:
    """Adds an object if `row` is None, removes one if `name` is None, and else changes one."""

    image: str  # as `image_name` gives it
    fingerprint: str  # of the image and the labels that were looked at
    row: int | None  # among the image's objects
    name: str | None  # the object's class afterwards
    box: Box | None  # its new box, in the pixels of the labels


def image_name(image: Path, root: Path) -> str:
    """An image's path in its data set, which stays the same when the data set moves."""
    return Path(os.path.relpath(image, root)).as_posix()


def fingerprint(sample: Sample, classes: Classes) -> str:
    names = [fold_case(classes[label].name) for label in sample.objects.labels]
    labels = json.dumps([names, sample.objects.boxes.round(2).tolist()])
    return f"{hash_bytes([hash_samples([sample]).tobytes(), labels.encode()]):016x}"


def read_choices(path: Path) -> list[Correction]:
    """The accepted corrections of a file that the page has saved."""
    try:
        content = json.loads(read_text(path, DataError, max_bytes=_MAX_BYTES))
        if content["format"] > CHOICES_FORMAT:
            raise DataError(f"{path} is of a later format. Upgrade ppdet_lite.")
        choices = [one for one in content["choices"] if _typed(one["accepted"], bool)]
        return list(dict.fromkeys(map(_correction, choices)))
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        raise DataError(
            f"{path} is not a file of choices. Save one from the page that check-data --weights "
            "writes."
        ) from None


def _correction(choice: Mapping[str, Any]) -> Correction:
    row, name = _typed(choice["row"], int | None), _typed(choice["suggested_class"], str | None)
    box = None
    if choice["suggested_box"] is not None:
        x1, y1, x2, y2 = map(float, _typed(choice["suggested_box"], list))
        box = x1, y1, x2, y2
        if not (-LARGEST < x1 < x2 < LARGEST and -LARGEST < y1 < y2 < LARGEST):
            raise ValueError(box)
    if row is None and not (name and box):
        raise ValueError(choice)
    image, seen = (_typed(choice[key], str) for key in ("image", "fingerprint"))
    return Correction(image, seen, row, name, box)


def _typed(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(value)
    return value


class Corrections:
    """Applies corrections to the images of a data set. `source` is their file, for errors."""

    def __init__(self, corrections: Sequence[Correction] = (), source: object = None) -> None:
        self._source, self._unapplied = source, set(corrections)
        self._by_image = defaultdict[str, list[Correction]](list)
        for correction in corrections:
            self._by_image[correction.image].append(correction)

    def apply(
        self, sample: Sample, classes: Classes, root: Path, size: Size
    ) -> tuple[Objects, NDArray[np.intp]]:
        """The corrected objects of an image labelled at `size`, and each one's old row or -1."""
        objects, named = sample.objects, self._by_image.get(image_name(sample.path, root), [])
        present = named and fingerprint(sample, classes)
        if not (corrections := [one for one in named if one.fingerprint == present]):
            return objects, np.arange(len(objects))
        labels = {name: label for label, (_, name) in enumerate(classes)}
        rows = [one.row for one in corrections if one.row is not None]
        if len(set(rows) & set(range(len(objects)))) < len(rows):
            raise self._refusal(f"they name an object of {sample.path} twice, or one that it lacks")
        if unknown := {one.name for one in corrections if one.name is not None} - labels.keys():
            raise self._refusal(f"{root} has no class '{min(unknown)}'")
        self._unapplied.difference_update(corrections)
        kept, added = {row: objects.select(np.array([row])) for row in range(len(objects))}, []
        for one in corrections:
            if one.row is None:
                extra = {name: _for_box(own, one.box) for name, own in objects.extra.items()}
                added.append(Objects.of([one.box], [labels[one.name or ""]], extra=extra))
            elif one.name is None:
                del kept[one.row]
            else:
                moved = _moved(kept[one.row], one.box, size) if one.box else kept[one.row]
                kept[one.row] = replace(moved, labels=np.array([labels[one.name]]))
        corrected = concat_objects([Objects.of(), *kept.values(), *added], size)
        return corrected, np.array([*kept, *[-1] * len(added)], np.intp)

    def require_all_applied(self, root: Path) -> None:
        if names := sorted(one.image for one in self._unapplied):
            raise self._refusal(f"in {root}, {some_of(names)} is missing or has changed")

    def _refusal(self, reason: str) -> DataError:
        return DataError(
            f"The choices in {self._source} were made for other labels: {reason}. Name the data "
            "that was checked, or run check-data again."
        )


def _for_box(column: Column, box: Box | None) -> Column:
    """The column of an object that was added."""
    value = column.from_box(np.array(box))
    return column.of([np.zeros(column.values.shape[1:]) if value is None else value])


def _moved(one: Objects, box: Box, size: Size) -> Objects:
    """An outline is moved and stretched with its box."""
    old, new = one.boxes.reshape(2, 2), np.reshape(box, (2, 2))
    x, y = factors = (new[1] - new[0]) / (old[1] - old[0])
    return warp_objects(one, scaling(x, y, shift=tuple(new[0] - old[0] * factors)), size)
