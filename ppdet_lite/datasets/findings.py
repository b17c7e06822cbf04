"""The problems that are found while a data set is read."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ppdet_lite.errors import DataError

logger = logging.getLogger(__name__)

_SENTENCES = {
    "missing": "Images that do not exist are left out",
    "not_a_file": "Pipes, sockets and devices are not regular files, and are skipped",
    "moved": "Images were found under another folder or spelling than in the labels",
    "background": "Images without objects are left out (allow_empty: true keeps them)",
    "zero_size": "Boxes with no width or height are left out",
    "outlying": "Boxes reach outside their image; training clips them",
    "reversed": "Boxes have their corners in reverse order, and are read with them sorted",
    "no_box": "Annotations without a bbox or a segmentation are left out",
    "off_outline": "Objects whose bbox lies away from their own segmentation are not trained on",
    "keypoints": "Lines are read as a box and keypoints (kpt_shape in data.yaml states that)",
    "no_mask": "Objects without a segmentation are only boxes: no mask is learnt or scored on them",
    "from_box": "Objects that lack a field which others have get one made from their box",
    "orphan": "Annotations of images that are not listed are left out",
    "repeated": "Images that are listed again are read once, with all their objects",
    "masks": "Images that are masks of other images are left out",
    "image_format": "Images in a format that cannot be decoded are left out",
    "unfinished": "Images whose labelling was skipped or not begun are left out",
    "several_annotations": (
        "Images were annotated more than once, and the ground truth or else the latest is read"
    ),
    "no_class": "Shapes without a class are left out",
    "other_labels": (
        "Images that are labelled only in another format are left out (--data_format chooses)"
    ),
    "ignored_region": "Regions that are marked to be ignored are left out",
    "unreadable": "Images that cannot be read are left out with their labels",
    "no_image": "Label files whose image is missing are left out",
    "unlabelled": "Images without a label file are left out (one with no objects keeps them)",
    "no_labels": "Folders for which no label file was found count as background",
    "no_class_folder": "Images that are in no class's folder are left out",
    "unlisted": "Images that are in no split are left out",
    "unknown_entry": "Lines of a list that name no labelled image are skipped",
    "no_split": "Splits whose images or labels are not there are left out",
    "yaml_path": "Paths in the YAML file are wrong, and their files were found elsewhere",
    "val_is_train": "The validation split is the training split, so a part is held out instead",
    "no_val": "No image can be held out for validation without taking a class's last object",
    "other_files": "Other label files are not read (name one with --data to read it)",
    "other_format": "Labels in other formats are not read (--data_format chooses)",
    "not_a_region": "Points and lines are left out, unless they are keypoints of one object",
    "parent_class": "Categories that only group the others are not classes",
    "namesakes": "Categories that share a name are one class",
    "no_names": "No data.yaml or classes.txt names the classes, so they are numbered",
    "other_names": "Class lists give the same numbers other names",
    "blank_name": "Class lists have blank lines among their names",
    "low_contrast": (
        "Images of more than 8 bits keep few grey levels on one scale with the others "
        "(-o pixel_scale=[black,white] states it)"
    ),
    "damaged": "Images are truncated or damaged",
    "wrong_size": "Labels do not fit their images, so training and evaluation refuse them",
    "resized": "Images have another size than their labels state; the labels are fitted to them",
    "duplicate": "Images are exact copies of another in their split",
    "leak": "Images are in two splits; a model is not scored on those that it was trained on",
    "near_leak": "Images look almost the same as one in another split, which inflates the score",
    "same_box": "Boxes are labelled twice",
    "untrained": "Classes have objects to evaluate but none to train on",
    "only_crowds": "Classes have only crowds or ignored objects in train, so they are not learnt",
    "unscored": "Classes have no objects in val, so neither the score nor best_model reflects them",
    "unused": "Classes have no objects",
    "similar_names": "Class names differ only in capitals or punctuation",
}
LEFT_OUT = (
    *("not_a_region", "no_box", "no_class", "ignored_region", "zero_size", "orphan"),
    *("unreadable", "unfinished", "no_image", "other_labels"),
)
"""The kinds that can explain why labels hold no objects."""

_UNREPORTED = ("ignored_region", "unreadable")  # ordinary, or reported later as another kind
_MAX_LISTED_FILES = 20


class MalformedFilesError(DataError):
    """Label files cannot be read. `errors` has a message for each."""

    def __init__(self, *errors: str) -> None:
        self.errors = list(dict.fromkeys(errors))
        lines = self.errors[:_MAX_LISTED_FILES]
        if rest := len(self.errors) - len(lines):
            lines.append(f"and {rest} more, which ppdet-lite check-data --json lists.")
        if len(lines) > 1:
            lines.insert(0, f"{len(self.errors)} label files cannot be read:")
        super().__init__("\n  ".join(lines))


def some_of(names: Sequence[object], limit: int = 3) -> str:
    """The first few different names, and how many more there are."""
    distinct = list(dict.fromkeys(map(str, names)))
    rest = f" and {len(distinct) - limit} more" if len(distinct) > limit else ""
    return ", ".join(distinct[:limit]) + rest


@dataclass
class Findings:
    """The places, mostly files, where each kind of problem was found."""

    places: dict[str, list[str]] = field(default_factory=dict)
    unreported: dict[str, list[str]] = field(default_factory=dict)  # only for `why_left_out`
    errors: list[str] = field(default_factory=list)  # a message for each malformed file

    def add(self, kind: str, *places: str | Path) -> None:
        if places:
            kinds = self.unreported if kind in _UNREPORTED else self.places
            kinds.setdefault(kind, []).extend(map(str, places))

    def get(self, kind: str) -> list[str]:
        return self.places.get(kind) or self.unreported.get(kind, [])

    def extend(self, other: Findings) -> None:
        for kind, places in (other.places | other.unreported).items():
            self.add(kind, *places)
        self.errors += other.errors

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Keep a `DataError` for `raise_errors`, so that one run names every malformed file."""
        try:
            yield
        except MalformedFilesError as error:
            self.errors += error.errors
        except DataError as error:
            self.errors.append(str(error))

    def raise_errors(self) -> None:
        if self.errors:
            raise MalformedFilesError(*self.errors)

    def sentences(self) -> list[str]:
        return [self._sentence(kind) for kind in self.places]

    def why_left_out(self) -> list[str]:
        return [self._sentence(kind) for kind in LEFT_OUT if self.get(kind)]

    def _sentence(self, kind: str) -> str:
        """Only missing files are named by their full path."""
        names = places = self.get(kind)
        if kind != "missing":
            names = [Path(place).name if Path(place).is_absolute() else place for place in places]
        return f"{_SENTENCES[kind]} ({len(places)}): {some_of(names)}."

    def log(self, source: object) -> None:
        for kind in self.places:
            level = logging.INFO if kind == "moved" else logging.WARNING
            logger.log(level, "%s: %s", source, self._sentence(kind))
