"""What is odd about a data set, though not odd enough to refuse it."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.datasets.table import LabelTable

logger = logging.getLogger(__name__)

_ROUNDING_PIXELS = 1.0
_SENTENCES = {
    "missing": "Images that do not exist are left out",
    "not_a_file": "Pipes, sockets and devices are not regular files, and are passed over",
    "moved": "Images were found under another folder or spelling than the labels state",
    "background": "Images without objects are left out (allow_empty: true keeps them)",
    "zero_size": "Boxes with no width or height are left out",
    "outlying": "Boxes reach outside their image; training clips them",
    "no_box": "Annotations without a bbox are left out",
    "from_box": "Objects without a segmentation (or a like field) get one made from their box",
    "orphan": "Annotations of images that are not listed are left out",
    "repeated": "Images that are listed again are read once",
    "no_image": "Label files whose image is missing are left out",
    "unlabelled": "Images without a label file are left out (one with no objects keeps them)",
    "no_labels": "Folders for which no label file was found count as background",
    "unlisted": "Images that are in no split are left out",
    "unknown_entry": "Lines of a list that name no labelled image are passed over",
    "no_split": "Splits whose images or labels are not there are left out",
    "yaml_path": "Paths that are wrong as the YAML file states them were found elsewhere",
    "val_is_train": "The validation split is the training split, so a part is held out instead",
    "no_val": "No image can be held out for validation without taking a class's last object",
    "other_files": "Other label files are not read (name one with --data to read it)",
    "other_format": "Labels in other formats are not read (--data_format chooses)",
    "not_a_region": "Points and lines enclose nothing and are left out",
    "parent_class": "Categories that only group the others are no classes",
    "namesakes": "Categories that share a name are one class",
    "no_names": "No data.yaml or classes.txt names the classes, so their numbers do",
    "damaged": "Images are truncated or damaged",
    "wrong_size": "Labels do not fit their images, so training and evaluation refuse them",
    "resized": "Images have another size than their labels state; the labels are fitted to them",
    "duplicate": "Images are exact copies of another in their split",
    "leak": "Images are in two splits; a model is not scored on those that it was trained on",
    "near_leak": "Images look almost the same as one in another split, which flatters the score",
    "same_box": "Boxes are there twice",
    "untrained": "Classes have objects to evaluate but none to train on",
    "unscored": "Classes have no objects in val, so neither the score nor best_model reflects them",
    "unused": "Classes have no objects",
    "similar_names": "Class names differ only in capitals or punctuation",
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

    def extend(self, other: Findings) -> None:
        for kind, places in other.places.items():
            self.places.setdefault(kind, []).extend(places)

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
        return [self.sentence(kind) for kind in self.places]

    def sentence(self, kind: str) -> str:
        """Only a file that is missing needs its whole path."""
        names = places = self.places[kind]
        if kind != "missing":
            names = [Path(place).name if Path(place).is_absolute() else place for place in places]
        return f"{_SENTENCES[kind]} ({len(places)}): {some_of(names)}."

    def log(self, source: object) -> None:
        for sentence in self.sentences():
            logger.warning("%s: %s", source, sentence)
