"""Problems in a data set that give a warning, not an error."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

logger = logging.getLogger(__name__)

_SENTENCES = {
    "missing": "Images that do not exist are left out",
    "not_a_file": "Pipes, sockets and devices are not regular files, and are skipped",
    "moved": "Images were found under another folder or spelling than in the labels",
    "background": "Images without objects are left out (allow_empty: true keeps them)",
    "zero_size": "Boxes with no width or height are left out",
    "outlying": "Boxes reach outside their image; training clips them",
    "no_box": "Annotations without a bbox are left out",
    "from_box": "Objects without a segmentation (or similar field) get one made from their box",
    "orphan": "Annotations of images that are not listed are left out",
    "repeated": "Images that are listed again are read once",
    "no_image": "Label files whose image is missing are left out",
    "unlabelled": "Images without a label file are left out (one with no objects keeps them)",
    "no_labels": "Folders for which no label file was found count as background",
    "unlisted": "Images that are in no split are left out",
    "unknown_entry": "Lines of a list that name no labelled image are skipped",
    "no_split": "Splits whose images or labels are not there are left out",
    "yaml_path": "Paths in the YAML file are wrong, and their files were found elsewhere",
    "val_is_train": "The validation split is the training split, so a part is held out instead",
    "no_val": "No image can be held out for validation without taking a class's last object",
    "other_files": "Other label files are not read (name one with --data to read it)",
    "other_format": "Labels in other formats are not read (--data_format chooses)",
    "not_a_region": "Points and lines enclose nothing and are left out",
    "parent_class": "Categories that only group the others are not classes",
    "namesakes": "Categories that share a name are one class",
    "no_names": "No data.yaml or classes.txt names the classes, so they are numbered",
    "damaged": "Images are truncated or damaged",
    "wrong_size": "Labels do not fit their images, so training and evaluation refuse them",
    "resized": "Images have another size than their labels state; the labels are fitted to them",
    "duplicate": "Images are exact copies of another in their split",
    "leak": "Images are in two splits; a model is not scored on those that it was trained on",
    "near_leak": "Images look almost the same as one in another split, which inflates the score",
    "same_box": "Boxes are labelled twice",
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
    """The places, mostly files, where each kind of problem was found."""

    places: dict[str, list[str]] = field(default_factory=dict)

    def add(self, kind: str, *places: str | Path) -> None:
        if places:
            self.places.setdefault(kind, []).extend(map(str, places))

    def get(self, kind: str) -> list[str]:
        return self.places.get(kind, [])

    def extend(self, other: Findings) -> None:
        for kind, places in other.places.items():
            self.add(kind, *places)

    def sentences(self) -> list[str]:
        return [self._sentence(kind) for kind in self.places]

    def _sentence(self, kind: str) -> str:
        """Only missing files are named by their full path."""
        names = places = self.places[kind]
        if kind != "missing":
            names = [Path(place).name if Path(place).is_absolute() else place for place in places]
        return f"{_SENTENCES[kind]} ({len(places)}): {some_of(names)}."

    def log(self, source: object) -> None:
        for sentence in self.sentences():
            logger.warning("%s: %s", source, sentence)
