"""Looking at the images of a data set, and across its splits."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ppdet_lite.datasets.completeness import refuse_too_many, require_complete
from ppdet_lite.datasets.dataset import Dataset
from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.hashing import hash_files
from ppdet_lite.errors import DataError
from ppdet_lite.machine import usable_cores
from ppdet_lite.structures import Sample
from ppdet_lite.structures.geometry import Size
from ppdet_lite.transforms.labelled import check_label_sizes, size_faults
from ppdet_lite.transforms.reading import ImageFile

_QUICK_IMAGES = 5000
_TAIL_BYTES = 4096
_END_MARKS = (b"\xff\xd9", b"IEND\xaeB`\x82")  # of JPEG and PNG
_THUMBNAIL = 24
_LOOK_ALIKE = 0.98  # the correlation of two thumbnails


@dataclass(frozen=True, eq=False)
class Look:
    """What an image file turned out to be."""

    split: str
    path: Path
    problem: str = ""
    size: Size = (0, 0)
    is_stated_size: bool = True
    thumbnail: NDArray[np.float32] | None = None


def check_before_training(
    train: Dataset, evaluated: Sequence[Dataset], max_bad_image_share: float
) -> None:
    """The quick part. Training can do without a few images; an evaluation, hours later, cannot."""
    require_complete(train)
    check_label_sizes(train)
    splits = {"train": train} | {f"val{n or ''}": one for n, one in enumerate(evaluated)}
    findings = Findings()
    looks = look_at_images(splits, findings, quick=True)
    if damaged := [look for look in looks if look.problem and look.split != "train"]:
        more = f" So it is with {len(damaged) - 1} more." if len(damaged) > 1 else ""
        raise DataError(f"{damaged[0].problem} Evaluation would stop at it.{more}")
    refuse_too_many(
        train,
        findings.places.get("damaged", []),
        sum(look.split == "train" for look in looks),
        "training images that were checked are truncated or damaged",
        "Replace or remove them; ppdet-lite check-data lists them all.",
        max_bad_image_share,
    )
    refuse_misspelt_classes(check_classes(splits, findings), train.source)
    findings.places.pop("unused", None)
    findings.log(train.source)


def look_at_images(splits: Mapping[str, Dataset], findings: Findings, *, quick: bool) -> list[Look]:
    """`quick` reads the two ends of each file, and of a large training split only a sample."""
    looks: list[Look] = []
    with ThreadPoolExecutor(min(usable_cores(), 16)) as pool:
        for split, dataset in splits.items():
            step = -(-len(dataset) // _QUICK_IMAGES) if quick and split == "train" else 1
            samples = (dataset[index] for index in range(0, len(dataset), step))
            files = (sample for sample in samples if sample.image is None)
            looks += pool.map(partial(_look_at, split, quick), files)
    faults = () if quick else {path for one in splits.values() for path in size_faults(one)}
    for look in looks:
        if look.problem:
            findings.add("damaged", str(look.path))
        elif look.path in faults or not look.is_stated_size:
            findings.add("wrong_size" if look.path in faults else "resized", str(look.path))
    sound = [look for look in looks if not look.problem]
    leaked = _note_copies(sound, findings)
    if not quick:
        _note_look_alikes([look for look in sound if look not in leaked], findings)
    return looks


def _look_at(split: str, quick: bool, sample: Sample) -> Look:
    try:
        file = ImageFile.open(sample.path)
        is_stated_size = sample.size in (None, file.size, file.stored_size)
        length = sample.path.stat().st_size
        with sample.path.open("rb") as opened:
            opened.seek(max(length - _TAIL_BYTES, 0))
            tail = opened.read()
        is_whole = tail.endswith(_END_MARKS)
        thumbnail = None if quick and is_whole else _thumbnail(file)
    except DataError as error:
        return Look(split, sample.path, str(error))
    return Look(split, sample.path, "", file.size, is_stated_size, thumbnail)


def _thumbnail(file: ImageFile) -> NDArray[np.float32]:
    """Of length one and mean zero, so that the product of two is their correlation."""
    is_large = file.is_plain_jpeg and min(file.stored_size) >= 8 * _THUMBNAIL
    pixels = file.orientation.apply(file.stored_pixels(8 if is_large else 1))
    small = cv2.resize(pixels, (_THUMBNAIL, _THUMBNAIL), interpolation=cv2.INTER_AREA)
    grey = small.mean(axis=2, dtype=np.float32).ravel()
    grey -= grey.mean()
    return grey / max(float(np.linalg.norm(grey)), 1.0)


def _note_copies(looks: Sequence[Look], findings: Findings) -> set[Look]:
    """Returns the images that repeat one of an earlier split."""
    leaked, seen = set(), dict[int, dict[str, Look]]()
    for look, content in zip(looks, hash_files(one.path for one in looks).tolist(), strict=True):
        by_split = seen.setdefault(content, {})
        if (first := by_split.setdefault(look.split, look)) is not look:
            findings.add("duplicate", _both(first, look))
        elif len(by_split) > 1:
            findings.add("leak", _both(next(iter(by_split.values())), look))
            leaked.add(look)
    return leaked


def _note_look_alikes(looks: Sequence[Look], findings: Findings) -> None:
    """Such as neighbouring frames of a video, or one photograph saved twice."""
    train = [look for look in looks if look.split == "train"]
    if not train:
        return
    thumbnails = np.array([look.thumbnail for look in train])
    others = [look for look in looks if look.split != "train"]
    for start in range(0, len(others), 256):
        batch = others[start : start + 256]
        likeness = np.array([look.thumbnail for look in batch]) @ thumbnails.T
        for look, row in zip(batch, likeness, strict=True):
            if row.max() > _LOOK_ALIKE:
                findings.add("near_leak", _both(train[row.argmax()], look))


def _both(first: Look, second: Look) -> str:
    return f"{second.path.name} in {second.split} = {first.path.name} in {first.split}"


def check_classes(splits: Mapping[str, Dataset], findings: Findings) -> dict[str, dict[str, int]]:
    """Returns each class's number of objects in each split."""
    counts: dict[str, dict[str, int]] = {}
    for split, dataset in splits.items():
        labels = np.concatenate([sample.objects.labels for sample in dataset])
        totals = np.bincount(labels, minlength=len(dataset.classes))
        for (_, name), total in zip(dataset.classes, totals.tolist(), strict=True):
            counts.setdefault(name, dict.fromkeys(splits, 0))[split] += total
    spellings: dict[str, str] = {}
    for name, by_split in counts.items():
        if not any(by_split.values()):
            findings.add("unused", f"'{name}'")
        elif by_split.get("train") == 0:
            findings.add("untrained", f"'{name}'")
        elif by_split.get("train") and by_split.get("val") == 0:
            findings.add("unscored", f"'{name}'")
        if (first := spellings.setdefault(_letters(name), name)) != name:
            findings.add("similar_names", f"'{first}' and '{name}'")
    return counts


def refuse_misspelt_classes(counts: Mapping[str, Mapping[str, int]], source: Path) -> None:
    """Such a class would be trained under one name and scored under the other."""
    trained = {_letters(name): name for name, by_split in counts.items() if by_split["train"]}
    for name, by_split in counts.items():
        other = trained.get(_letters(name), name)
        if any(by_split.values()) and not by_split["train"] and other.casefold() != name.casefold():
            raise DataError(
                f"{source}: the class '{other}' seems to be called '{name}' in the validation "
                "labels. Spell it the same way in all splits."
            )


def _letters(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())
