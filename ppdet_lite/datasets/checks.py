"""Check a data set's image files and classes, within each split and across splits."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.config import PixelScale
from ppdet_lite.datasets.completeness import refuse_too_many, require_complete
from ppdet_lite.datasets.dataset import Dataset
from ppdet_lite.datasets.duplicates import NEAR_DUPLICATE_CORRELATION, VECTOR_SIDE, thumbnail_vector
from ppdet_lite.datasets.findings import Findings, some_of
from ppdet_lite.datasets.hashing import hash_files
from ppdet_lite.datasets.object_crops import ObjectCrops
from ppdet_lite.datasets.selection import CROWD_REMEDY
from ppdet_lite.errors import DataError
from ppdet_lite.machine import usable_cores
from ppdet_lite.structures import Sample
from ppdet_lite.structures.geometry import Size
from ppdet_lite.transforms.bit_depth import ValueRange
from ppdet_lite.transforms.label_sizes import check_label_sizes, find_size_mismatches
from ppdet_lite.transforms.reading import ImageFile, value_ranges

_MAX_QUICK_IMAGES = 5000
_CONTRAST_SAMPLE = 50
_END_MARKERS = (b"\xff\xd9", b"IEND\xaeB`\x82")  # of JPEG and PNG


@dataclass(frozen=True, eq=False)
class ImageCheck:
    """The result of checking one image file."""

    split: str
    path: Path
    error: str = ""
    size: Size = (0, 0)
    has_labelled_size: bool = True
    thumbnail: NDArray[np.float32] | None = None


def check_before_training(
    train: Dataset,
    eval_sets: Sequence[Dataset],
    max_bad_image_share: float,
    pixel_scale: PixelScale | None = None,
) -> None:
    """Run the quick checks. Training can skip a few bad images, but evaluation would stop."""
    train, *eval_sets = (
        one.whole if isinstance(one, ObjectCrops) else one for one in (train, *eval_sets)
    )
    require_complete(train)
    check_label_sizes(train)
    splits = {"train": train} | {f"val{n or ''}": one for n, one in enumerate(eval_sets)}
    findings = Findings()
    checks = check_images(splits, findings, quick=True)
    if damaged := [check for check in checks if check.error and check.split != "train"]:
        more = f" The same holds for {len(damaged) - 1} more." if len(damaged) > 1 else ""
        raise DataError(f"{damaged[0].error} Evaluation would stop at it.{more}")
    refuse_too_many(
        train,
        findings.get("damaged"),
        sum(check.split == "train" for check in checks),
        "training images that were checked are truncated or damaged",
        "Replace or remove them; ppdet-lite check-data lists them all.",
        max_bad_image_share,
    )
    refuse_misspelt_classes(check_classes(splits, findings), train.source)
    findings.places.pop("unused", None)
    sample = checks[:: len(checks) // _CONTRAST_SAMPLE + 1]
    check_contrast((check.path for check in sample), findings, pixel_scale)
    findings.log(train.source)


def check_images(
    splits: Mapping[str, Dataset], findings: Findings, *, quick: bool
) -> list[ImageCheck]:
    """`quick` reads only each file's header and end, and only a sample of a large train split."""
    checks: list[ImageCheck] = []
    with ThreadPoolExecutor(min(usable_cores(), 16)) as pool:
        for split, dataset in splits.items():
            step = -(-len(dataset) // _MAX_QUICK_IMAGES) if quick and split == "train" else 1
            samples = (dataset[index] for index in range(0, len(dataset), step))
            on_disk = (sample for sample in samples if sample.image is None)
            checks += pool.map(partial(_check_image, split, quick), on_disk)
    wrong = () if quick else {path for one in splits.values() for path in find_size_mismatches(one)}
    for check in checks:
        if check.error:
            findings.add("damaged", check.path)
        elif check.path in wrong or not check.has_labelled_size:
            findings.add("wrong_size" if check.path in wrong else "resized", check.path)
    readable = [check for check in checks if not check.error]
    leaked = _report_duplicates(readable, findings)
    if not quick:
        _report_near_duplicates([check for check in readable if check not in leaked], findings)
    return checks


def _check_image(split: str, quick: bool, sample: Sample) -> ImageCheck:
    try:
        file = ImageFile.open(sample.path)
        has_labelled_size = sample.size in (None, file.size, file.stored_size)
        thumbnail = None if quick and _has_end_marker(sample.path) else _thumbnail(file)
    except DataError as error:
        return ImageCheck(split, sample.path, str(error))
    return ImageCheck(split, sample.path, "", file.size, has_labelled_size, thumbnail)


def _has_end_marker(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - max(map(len, _END_MARKERS)), 0))
        return file.read().endswith(_END_MARKERS)


def _thumbnail(file: ImageFile) -> NDArray[np.float32]:
    is_large = file.is_plain_jpeg and min(file.stored_size) >= 8 * VECTOR_SIDE
    return thumbnail_vector(file.orientation.apply(file.stored_pixels(8 if is_large else 1)))


def _report_duplicates(checks: Sequence[ImageCheck], findings: Findings) -> set[ImageCheck]:
    """Return the images that are also in an earlier split."""
    leaked, seen = set(), dict[int, dict[str, ImageCheck]]()
    for check, content in zip(checks, hash_files(one.path for one in checks).tolist(), strict=True):
        by_split = seen.setdefault(content, {})
        if (first := by_split.setdefault(check.split, check)) is not check:
            findings.add("duplicate", _describe_pair(first, check))
        elif len(by_split) > 1:
            findings.add("leak", _describe_pair(next(iter(by_split.values())), check))
            leaked.add(check)
    return leaked


def _report_near_duplicates(checks: Sequence[ImageCheck], findings: Findings) -> None:
    """Report images that look like a training image, such as the next frame of a video."""
    train = [check for check in checks if check.split == "train"]
    others = [check for check in checks if check.split != "train"]
    if not train:
        return
    thumbnails = np.array([check.thumbnail for check in train])
    for start in range(0, len(others), 256):
        batch = others[start : start + 256]
        correlations = np.array([check.thumbnail for check in batch]) @ thumbnails.T
        for check, row in zip(batch, correlations, strict=True):
            if row.max() > NEAR_DUPLICATE_CORRELATION:
                findings.add("near_leak", _describe_pair(train[row.argmax()], check))


def _describe_pair(first: ImageCheck, second: ImageCheck) -> str:
    return f"{second.path.name} in {second.split} = {first.path.name} in {first.split}"


def check_contrast(
    images: Iterable[Path], findings: Findings, pixel_scale: PixelScale | None = None
) -> str | None:
    """Report images of over 8 bits that the pixel scale flattens. Return a note if it stretches."""
    if not (ranges := dict(value_ranges(images))):
        return None
    whole = ValueRange.union(ranges.values())
    scale = pixel_scale or whole.stretched_scale
    findings.add("low_contrast", *(one for one in ranges if ranges[one].has_low_contrast(scale)))
    if not isinstance(scale, tuple):
        return None
    return (
        f"The images of more than 8 bits ({some_of([path.name for path in ranges])}) use only the "
        f"values {whole.low:g} to {whole.high:g}. Training stretches that range (pixel_scale)."
    )


def check_classes(splits: Mapping[str, Dataset], findings: Findings) -> dict[str, dict[str, int]]:
    """Report classes that a split lacks, and similar names. Return each class's count by split."""
    counts: dict[str, dict[str, int]] = {}
    for split, dataset in splits.items():
        labels = np.concatenate([sample.all_labels() for sample in dataset])
        totals = np.bincount(labels, minlength=len(dataset.classes))
        for (_, name), total in zip(dataset.classes, totals.tolist(), strict=True):
            counts.setdefault(name, dict.fromkeys(splits, 0))[split] += total
    spellings: dict[str, str] = {}
    learnt = _learnt_classes(splits["train"]) if "train" in splits else set()
    if not learnt and any(by_split.get("train") for by_split in counts.values()):
        source = splits["train"].source
        raise DataError(f"{source}: all training objects are crowds or ignored. {CROWD_REMEDY}")
    for name, by_split in counts.items():
        if by_split.get("train") and name not in learnt:
            findings.add("only_crowds", f"'{name}'")
        if not any(by_split.values()):
            findings.add("unused", f"'{name}'")
        elif by_split.get("train") == 0:
            findings.add("untrained", f"'{name}'")
        elif by_split.get("train") and by_split.get("val") == 0:
            findings.add("unscored", f"'{name}'")
        if (first := spellings.setdefault(_letters(name), name)) != name:
            findings.add("similar_names", f"'{first}' and '{name}'")
    return counts


def _learnt_classes(train: Dataset) -> set[str]:
    samples = map(train.training_sample, range(len(train)))
    labels = {label for sample in samples for label in sample.all_labels().tolist()}
    return {train.classes[label].name for label in labels}


def refuse_misspelt_classes(counts: Mapping[str, Mapping[str, int]], source: Path) -> None:
    """Such a class would be trained under one name and evaluated under the other."""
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
