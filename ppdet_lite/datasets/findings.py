"""What is odd about a data set, though not odd enough to refuse it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.datasets.table import LabelTable

_ROUNDING_PIXELS = 1.0
_SENTENCES = {
    "missing": "Images that do not exist are left out",
    "moved": "Images were found under another folder or spelling than the labels state",
    "background": "Images without objects are left out (allow_empty: true keeps them)",
    "zero_size": "Boxes with no width or height are left out",
    "outlying": "Boxes reach outside their image; training clips them",
    "no_box": "Annotations without a bbox are left out",
    "no_outline": "Objects without a segmentation get their box as outline",
    "orphan": "Annotations of images that are not listed are left out",
    "repeated": "Images that are listed again are read once",
}


def some_of(names: Sequence[object], limit: int = 3) -> str:
    """The first few different names, and how many more there are."""
    distinct = list(dict.fromkeys(map(str, names)))
    rest = f" and {len(distinct) - limit} more" if len(distinct) > limit else ""
    return ", ".join(distinct[:limit]) + rest


@dataclass
class Findings:
    """For each kind of oddity, where each case of it is."""

    places: dict[str, list[str]] = field(default_factory=dict)

    def add(self, kind: str, place: str) -> None:
        self.places.setdefault(kind, []).append(place)

    def add_odd_boxes(self, table: LabelTable, images: NDArray[np.intp]) -> None:
        """Note the empty and the outlying boxes in these image rows."""
        limits = np.stack([table.images["width"], table.images["height"]], axis=1)[table.owners]
        low, high = table.boxes[:, :2], table.boxes[:, 2:]
        empty = (high <= low).any(axis=1)
        beyond = (low < -_ROUNDING_PIXELS) | ((high > limits + _ROUNDING_PIXELS) & (limits > 0))
        wanted = np.isin(table.owners, images)
        for kind, odd in (("zero_size", empty), ("outlying", beyond.any(axis=1) & ~empty)):
            for image in table.owners[odd & wanted]:
                self.add(kind, table.paths[image])

    def sentences(self) -> list[str]:
        """One for each kind. Only a file that is missing needs its whole path."""
        sentences = []
        for kind, places in self.places.items():
            names = places if kind == "missing" else [place.rpartition("/")[2] for place in places]
            sentences.append(f"{_SENTENCES[kind]} ({len(places)}): {some_of(names)}.")
        return sentences
