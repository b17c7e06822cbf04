"""Match labels to an image that may have been resized or rotated after it was labelled."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ppdet_lite.config import PixelScale
from ppdet_lite.errors import DataError
from ppdet_lite.structures import Sample
from ppdet_lite.structures.geometry import Size, scaling
from ppdet_lite.transforms.lazy_image import LazyImage
from ppdet_lite.transforms.objects import box_areas, warp_objects
from ppdet_lite.transforms.reading import ImageFile, OpenedSample, warn_once

_BOX_TOLERANCE = 0.05  # a carelessly drawn box may pass the edge by this fraction of the side
_MAX_CHANCE = 0.01
_MAX_OUTSIDE_FRACTION, _MAX_OUTSIDE_COUNT = 0.25, 3  # a few boxes outside the image are normal


def read_sample(sample: Sample, pixel_scale: PixelScale | None = None) -> Sample:
    """Decode the sample's image, and scale its objects to the image's size.

    `scale_factor` is then the image's size over the size that the labels were made at.
    """
    if sample.image is not None:
        return sample
    sample, image = open_sample(sample, pixel_scale)
    return replace(sample, image=image.pixels())


def open_sample(sample: Sample, pixel_scale: PixelScale | None = None) -> tuple[Sample, LazyImage]:
    """Like `read_sample`, but the image is returned separately and is not yet decoded."""
    sample, file = _open(sample, pixel_scale)
    image = LazyImage.of(file)
    if _labels_ignore_exif(sample, file):
        warn_once(
            f"{sample.path}: its labels were made without its EXIF rotation, which is not applied."
        )
        # Rotating the pixels back, not the boxes, keeps detections comparable with the label file.
        image = image.reorient(file.orientation.inverse())
    return scale_labels(sample, image.size), image


def scale_labels(sample: Sample, size: Size) -> Sample:
    """Scale the objects from the size that they were labelled at to the image's `size`."""
    if (labelled := _label_size(sample, size)) == size:
        return sample
    y, x = size[0] / labelled[0], size[1] / labelled[1]
    objects = warp_objects(sample.objects, scaling(x, y), size)
    return replace(sample, objects=objects, scale_factor=(y, x))


def label_size(sample: Sample) -> Size:
    """The height and width at which the sample's labels were made."""
    return _label_size(sample, _image_size(sample))


def check_label_sizes(samples: Iterable[Sample]) -> None:
    """Refuse a data set whose labels cannot be scaled to its images unambiguously."""
    if problems := find_size_mismatches(samples):
        more = f" {len(problems) - 1} more images do not fit their labels." * (len(problems) > 1)
        raise DataError(next(iter(problems.values())) + more)


def find_size_mismatches(samples: Iterable[Sample]) -> dict[Path, str]:
    """An error message for each image whose labels do not match it. Skips unreadable images.

    It reads every header. One image's boxes seldom show whether the image was resized or its
    stated size is wrong, but the boxes of a whole data set do.
    """
    if parts := getattr(samples, "parts", None):  # each source has its own mistakes
        return {k: v for part in parts.values() for k, v in find_size_mismatches(part).items()}
    problems: dict[Path, str] = {}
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
            problems[sample.path] = str(error)
            continue
        if sample.size is not None and np.abs(np.subtract(sample.size, size)).max() > 1:
            (shrunk if size[0] < sample.size[0] else enlarged).append((sample, size))
        boxes += len(sample.objects)
        if count := _count_outside(sample, labelled):
            boxes_outside += count
            outside[sample.path] = _outside_message(sample, labelled)
    if _all_fit_unscaled(shrunk):
        problems |= {sample.path: _wrong_size_message(sample, size) for sample, size in shrunk}
    ambiguous = [pair for pair in enlarged if not _needs_real_size(*pair)]
    if len(ambiguous) < len(enlarged):  # some state a wrong size, so the others may too
        problems |= {sample.path: _wrong_size_message(sample, size) for sample, size in ambiguous}
    if boxes_outside > max(_MAX_OUTSIDE_FRACTION * boxes, _MAX_OUTSIDE_COUNT):
        problems |= outside
    return problems


def _open(sample: Sample, pixel_scale: PixelScale | None = None) -> tuple[Sample, ImageFile]:
    if isinstance(sample, OpenedSample):
        return sample.plain(), sample.file
    return sample, ImageFile.open(sample.path, pixel_scale)


def _image_size(sample: Sample) -> Size:
    _, file = _open(sample)
    return file.stored_size if _labels_ignore_exif(sample, file) else file.size


def _labels_ignore_exif(sample: Sample, file: ImageFile) -> bool:
    if sample.size is None or not file.orientation.transposed or tuple(sample.size) == file.size:
        return False
    has_stored_shape = tuple(sample.size) == file.stored_size or (
        _same_aspect(sample.size, file.stored_size) and not _same_aspect(sample.size, file.size)
    )
    # A converter may state the stored size for boxes that were drawn on the upright image.
    is_upright = _needs_real_size(sample, file.size) and not _boxes_fit(sample, file.stored_size)
    return has_stored_shape and not is_upright


def _label_size(sample: Sample, size: Size) -> Size:
    if sample.size is None or tuple(sample.size) == size:
        return size
    if len(sample.objects) and not _same_aspect(sample.size, size):
        raise DataError(
            f"{_describe_sizes(sample, size)}, which is another shape, so its boxes cannot be "
            "scaled. Restore the image that was labelled or, if the boxes fit this one, correct "
            "the size in the labels."
        )
    return size if _needs_real_size(sample, size) else (sample.size[0], sample.size[1])


def _same_aspect(one: Size, other: Size) -> bool:
    """Whether the aspect ratios are equal, apart from the rounding of the sides."""
    return abs(one[0] * other[1] - one[1] * other[0]) <= max(*one, *other)


def _boxes_fit(sample: Sample, size: Size, tolerance: float = _BOX_TOLERANCE) -> bool:
    return bool((sample.objects.boxes[:, 2:] <= np.multiply(size[::-1], 1 + tolerance) + 1).all())


def _needs_real_size(sample: Sample, size: Size) -> bool:
    """Whether the boxes exceed the stated size and fit the real one."""
    assert sample.size is not None
    return not _boxes_fit(sample, sample.size) and _boxes_fit(sample, size)


def _all_fit_unscaled(shrunk: list[tuple[Sample, Size]]) -> bool:
    """Whether all boxes fit these smaller images unscaled, and that is unlikely by chance."""
    chance = math.prod(
        (math.prod(size) / math.prod(sample.size or size)) ** len(sample.objects)
        for sample, size in shrunk
    )
    return chance < _MAX_CHANCE and all(_boxes_fit(sample, size, 0) for sample, size in shrunk)


def _count_outside(sample: Sample, size: Size) -> int:
    """Count the boxes that have most of their area outside the image."""
    boxes = sample.objects.boxes
    return int((box_areas(boxes.clip(0, size[::-1] * 2)) < box_areas(boxes) / 2).sum())


def _describe_sizes(sample: Sample, size: Size) -> str:
    height, width = sample.size or size
    return f"{sample.path} is {size[1]} x {size[0]} pixels, but its labels say {width} x {height}"


def _wrong_size_message(sample: Sample, size: Size) -> str:
    return (
        f"{_describe_sizes(sample, size)}. The boxes of such images fit them without scaling, so "
        "the stated size may be wrong. Correct it in the labels or, if the images were resized, "
        "restore those that were labelled."
    )


def _outside_message(sample: Sample, size: Size) -> str:
    return (
        f"{sample.path} has boxes that lie mostly outside its {size[1]} x {size[0]} pixels, as "
        f"over {_MAX_OUTSIDE_FRACTION:.0%} of this data set's boxes do. If the images were "
        "resized, state the size that was labelled in the labels. Otherwise correct the boxes."
    )
