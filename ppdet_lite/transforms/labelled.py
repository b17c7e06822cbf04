"""Fitting a sample's labels to its image, which may have been resized or turned since."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ppdet_lite.errors import DataError
from ppdet_lite.structures import Sample
from ppdet_lite.structures.geometry import scaling
from ppdet_lite.transforms.objects import moved
from ppdet_lite.transforms.picture import Picture
from ppdet_lite.transforms.reading import ImageFile, Size, warn_once

_OVERHANG = 0.05  # the share of an image's side by which a carelessly drawn box may pass its edge
_IMPROBABLE = 0.01
_MOST_OUTSIDE_SHARE, _MOST_OUTSIDE_COUNT = 0.25, 3  # of boxes; a few are strays, or cut-off objects


def read_sample(sample: Sample, pixel_scale: float | None = None) -> Sample:
    """The sample with its pixels, and its objects in those pixels.

    `scale_factor` is then the image's size over the size that the labels were made at.
    """
    if sample.image is not None:
        return sample
    sample, picture = open_sample(sample, pixel_scale)
    return replace(sample, image=picture.pixels())


def open_sample(sample: Sample, pixel_scale: float | None = None) -> tuple[Sample, Picture]:
    """`read_sample`, with the pixels not yet decoded."""
    file = ImageFile.open(sample.path, pixel_scale)
    picture = Picture.of(file)
    if _ignores_exif(sample, file):
        warn_once(
            f"{sample.path}: its labels were made without its EXIF rotation, which is not applied."
        )
        # Turning the pixels back, not the boxes, keeps detections comparable with the label file.
        picture = picture.turned(file.orientation.inverse())
    return scaled_to(sample, picture.size), picture


def scaled_to(sample: Sample, size: Size) -> Sample:
    """The sample with its objects in the pixels of its image, which has this size."""
    if (labelled := _label_size(sample, size)) == size:
        return sample
    y, x = size[0] / labelled[0], size[1] / labelled[1]
    return replace(sample, objects=moved(sample.objects, scaling(x, y), size), scale_factor=(y, x))


def label_size(sample: Sample) -> Size:
    """The height and width at which the sample's labels were made."""
    return _label_size(sample, _image_size(sample))


def check_label_sizes(samples: Iterable[Sample]) -> None:
    """Refuse a data set whose labels cannot be fitted to its images with certainty."""
    if faults := size_faults(samples):
        more = f" {len(faults) - 1} more images do not fit their labels." * (len(faults) > 1)
        raise DataError(next(iter(faults.values())) + more)


def size_faults(samples: Iterable[Sample]) -> dict[Path, str]:
    """A message for each image whose labels do not fit. Unreadable images are passed over.

    It reads every header. One image's boxes seldom show whether the image was resized or its
    stated size is wrong, but those of a whole data set do.
    """
    faults: dict[Path, str] = {}
    outside: dict[Path, str] = {}
    shrunk: list[tuple[Sample, Size]] = []
    enlarged: list[tuple[Sample, Size]] = []
    boxes = boxes_outside = 0
    for sample in samples:
        if sample.image is not None or not len(sample.objects):
            continue
        try:
            size = _image_size(sample)
        except DataError:
            continue
        try:
            labelled = _label_size(sample, size)
        except DataError as error:
            faults[sample.path] = str(error)
            continue
        if sample.size is not None and np.abs(np.subtract(sample.size, size)).max() > 1:
            (shrunk if size[0] < sample.size[0] else enlarged).append((sample, size))
        boxes += len(sample.objects)
        if count := _count_outside(sample, labelled):
            boxes_outside += count
            outside[sample.path] = _outside_message(sample, labelled)
    if _all_fit_unscaled(shrunk):
        faults |= {sample.path: _doubt_message(sample, size) for sample, size in shrunk}
    if any(_shows_wrong_size(*pair) for pair in enlarged):
        doubtful = (pair for pair in enlarged if not _shows_wrong_size(*pair))
        faults |= {sample.path: _doubt_message(sample, size) for sample, size in doubtful}
    if boxes_outside > max(_MOST_OUTSIDE_SHARE * boxes, _MOST_OUTSIDE_COUNT):
        faults |= outside
    return faults


def _image_size(sample: Sample) -> Size:
    file = ImageFile.open(sample.path)
    return file.stored_size if _ignores_exif(sample, file) else file.size


def _ignores_exif(sample: Sample, file: ImageFile) -> bool:
    if sample.size is None or not file.orientation.transposed or tuple(sample.size) == file.size:
        return False
    has_stored_shape = tuple(sample.size) == file.stored_size or (
        _same_aspect(sample.size, file.stored_size) and not _same_aspect(sample.size, file.size)
    )
    # A converter may state the stored size for boxes that were drawn on the upright picture.
    is_upright = _shows_wrong_size(sample, file.size) and not _fits(sample, file.stored_size)
    return has_stored_shape and not is_upright


def _label_size(sample: Sample, size: Size) -> Size:
    if sample.size is None or tuple(sample.size) == size:
        return size
    if len(sample.objects) and not _same_aspect(sample.size, size):
        raise DataError(
            f"{_sizes(sample, size)}, which is another shape, so its boxes cannot be scaled. "
            "Restore the image that was labelled or, if the boxes fit this one, correct the size "
            "in the labels."
        )
    return size if _shows_wrong_size(sample, size) else (sample.size[0], sample.size[1])


def _same_aspect(one: Size, other: Size) -> bool:
    """Whether resizing one, and rounding its sides, can give the other."""
    return abs(one[0] * other[1] - one[1] * other[0]) <= max(*one, *other)


def _fits(sample: Sample, size: Size, overhang: float = _OVERHANG) -> bool:
    return bool((sample.objects.boxes[:, 2:] <= np.multiply(size[::-1], 1 + overhang) + 1).all())


def _shows_wrong_size(sample: Sample, size: Size) -> bool:
    """Whether the boxes pass the stated size and fit the real one."""
    assert sample.size is not None
    return not _fits(sample, sample.size) and _fits(sample, size)


def _all_fit_unscaled(shrunk: list[tuple[Sample, Size]]) -> bool:
    """Whether more boxes fit these smaller images as they stand than chance would allow."""
    chance = math.prod(
        (math.prod(size) / math.prod(sample.size or size)) ** len(sample.objects)
        for sample, size in shrunk
    )
    return chance < _IMPROBABLE and all(_fits(sample, size, 0) for sample, size in shrunk)


def _count_outside(sample: Sample, size: Size) -> int:
    """The boxes that have most of their area outside the image."""
    boxes = sample.objects.boxes
    inside = boxes.clip(0, size[::-1] * 2)
    whole, visible = ((one[:, 2:] - one[:, :2]).prod(axis=1) for one in (boxes, inside))
    return int((visible < whole / 2).sum())


def _sizes(sample: Sample, size: Size) -> str:
    height, width = sample.size or size
    return f"{sample.path} is {size[1]} x {size[0]} pixels, but its labels say {width} x {height}"


def _doubt_message(sample: Sample, size: Size) -> str:
    return (
        f"{_sizes(sample, size)}. The boxes of such images fit them without scaling, so the "
        "stated size may be wrong. Correct it in the labels or, if the images were resized, "
        "restore those that were labelled."
    )


def _outside_message(sample: Sample, size: Size) -> str:
    return (
        f"{sample.path} has boxes that lie mostly outside its {size[1]} x {size[0]} pixels, as "
        f"over {_MOST_OUTSIDE_SHARE:.0%} of this data set's boxes do. If the images were resized, "
        "state the size that was labelled in the labels. Otherwise correct the boxes."
    )
