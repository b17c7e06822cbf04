"""The files under a folder, and what their paths suggest."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import takewhile
from pathlib import Path

from ppdet_lite.config import CONFIG_FILE
from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.layouts.namesakes import Namesakes
from ppdet_lite.datasets.paths import IMAGE_SUFFIXES, ListFolder, files_under, folded
from ppdet_lite.errors import DataError

MAX_FILES = 5_000_000
MAX_BYTES = 4 << 30
SPLITS = ("train", "val", "test")
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval", "trainset", "训练", "训练集"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "valset", "eval", "验证", "验证集"), "val"),
    **dict.fromkeys(("test", "testing", "testset", "测试", "测试集"), "test"),
}
IMAGE_FOLDERS = ("images", "image", "jpegimages", "imgs")
_END_BYTES = 16 << 20
_WORD = re.compile(r"[^\W\d_]+")
# Words that tell images from their labels, and so say nothing about which belong together.
_ROLES = re.compile(r"(jpeg)?images?|imgs?|labels?|annotations?|annos?|anns?|xmls?|jsons?|txts?")
_MASK_FOLDERS = ("segmentationclass", "segmentationobject", "segmentationclassaug", "masks")


@dataclass(frozen=True)
class Tree:
    root: Path
    files: Sequence[Path]
    findings: Findings = field(default_factory=Findings)

    @classmethod
    def of(cls, root: Path, list_folder: ListFolder) -> Tree:
        files, findings = [], Findings()
        for file in files_under(root, findings, list_folder, skip=_is_run):
            files.append(file)
            if len(files) > MAX_FILES:
                raise DataError(f"{root} holds over {MAX_FILES:,} files. Name the data's folder.")
        return cls(root, sorted(files, key=str), findings)._without_masks()

    def ending(self, *suffixes: str) -> list[Path]:
        return [file for file in self.files if file.name.lower().endswith(suffixes)]

    @cached_property
    def images(self) -> list[Path]:
        return self.ending(*IMAGE_SUFFIXES)

    @cached_property
    def images_by_name(self) -> Namesakes:
        index: dict[str, list[Path]] = {}
        for image in self.images:
            index.setdefault(folded(image.name), []).append(image)
        return Namesakes(index)

    def split_of(self, folder: Path) -> str | None:
        """The split that the innermost folder with such a word in its name stands for."""
        return next(
            filter(None, map(split_named, folder.parts[len(self.root.parts) :][::-1])), None
        )

    def is_named_for_masks(self, folder: Path) -> bool:
        return any(part.lower() in _MASK_FOLDERS for part in folder.parts[len(self.root.parts) :])

    def _without_masks(self) -> Tree:
        """Masks have other images' names and no labels. Photographs of face masks do not."""
        folders = by_folder(self.images)
        suspects = set(filter(self.is_named_for_masks, folders))
        if not suspects:
            return self
        stems = by_stem(image for folder in folders.keys() - suspects for image in folders[folder])
        labels: dict[tuple[str, ...], list[Path]] = {}
        for file in self.ending(".xml", ".json", ".txt"):
            labels.setdefault(place(file.parent), []).append(file)
        masks = set()
        for folder in suspects:
            own = by_stem(folders[folder])
            if 2 * len(own.keys() & stems.keys()) > len(own) and not any(
                folded(file.stem) in own or mentions(file, [b'"annotations"'])
                for file in labels.get(place(folder), ())
            ):
                masks.update(folders[folder])
        return Tree(self.root, [file for file in self.files if file not in masks], self.findings)


def _is_run(entries: Mapping[str, object]) -> bool:
    """A run's folder holds result files, which look like labels."""
    return CONFIG_FILE in entries and "train.log" in entries


@lru_cache(maxsize=4096)
def split_named(name: str) -> str | None:
    """`val` for `valid`, `val2017` or `instances_val`."""
    splits = {SPLIT_WORDS.get(word) for word in _WORD.findall(name.lower())} - {None}
    return "train" if splits == {"train", "val"} else splits.pop() if len(splits) == 1 else None


@lru_cache(maxsize=4096)
def place(folder: Path) -> tuple[str, ...]:
    """The same for `images/train` and `labels/train`, or for `JPEGImages` and `Annotations`."""
    words = (word for part in folder.parts for word in re.split(r"[\s_-]+", folded(part)))
    return tuple(word for word in words if not _ROLES.fullmatch(word))


def nearness(one: Path, other: Path) -> int:
    """How many folders two paths begin with in common."""
    return sum(takewhile(bool, map(operator.eq, one.parts, other.parts)))


def by_stem(files: Iterable[Path]) -> dict[str, list[Path]]:
    index: dict[str, list[Path]] = {}
    for file in files:
        index.setdefault(folded(file.stem), []).append(file)
    return index


def by_folder(files: Iterable[Path]) -> dict[Path, list[Path]]:
    index: dict[Path, list[Path]] = {}
    for file in files:
        index.setdefault(file.parent, []).append(file)
    return index


def mentions(path: Path, *alternatives: Sequence[bytes]) -> bool:
    """Whether a file, in any Unicode encoding, holds all the words of one of the alternatives.

    Only the two ends of a large file are searched.
    """
    wanted, seen = {word for words in alternatives for word in words}, set[bytes]()
    for chunk in _chunks(path):
        seen.update(word for word in wanted - seen if word in chunk)
        if any(seen.issuperset(words) for words in alternatives):
            return True
    return False


def _chunks(path: Path) -> Iterator[bytes]:
    """They overlap, so that no word is cut in two."""
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise DataError(
                f"{path} is larger than {MAX_BYTES >> 30} GiB, the limit for a label file. "
                "Split it, or move it out of the data's folder if it holds no labels."
            )
        with path.open("rb") as file:
            chunk = b""
            while more := file.read(1 << 18):
                yield (chunk := chunk[-32:] + more.translate(None, b"\0"))
                if _END_BYTES <= file.tell() < size - _END_BYTES:
                    file.seek(size - _END_BYTES)
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}.") from None
