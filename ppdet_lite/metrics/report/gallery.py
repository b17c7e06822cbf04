"""The worst images: a small copy of each, and the boxes that the page lays over it."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ppdet_lite.errors import DataError
from ppdet_lite.metrics.outcomes import WRONG, Kind, Outcomes
from ppdet_lite.structures import Sample
from ppdet_lite.transforms import find_pixel_scale, read_sample

_LONGEST_SIDE = 800
_MOST_BOXES = 300  # of one kind in one picture


class Mark(NamedTuple):
    kind: str
    caption: str
    box: tuple[float, ...]  # left, top, width and height, in percent of the image's


class Picture(NamedTuple):
    name: str
    height: int
    width: int
    jpeg: str | None  # in base64; None if the image cannot be read
    marks: list[Mark]


def pictures_of(
    outcomes: Outcomes, image_ids: Sequence[int], threshold: float, names: Sequence[str]
) -> list[Picture]:
    samples = outcomes.truth.samples
    images = list(map([sample.image_id for sample in samples].index, image_ids))
    pixel_scale = find_pixel_scale(samples[image] for image in images)
    return [_picture(outcomes, image, threshold, names, pixel_scale) for image in images]


def _picture(
    outcomes: Outcomes, image: int, threshold: float, names: Sequence[str], pixel_scale: int | None
) -> Picture:
    truth, found = outcomes.truth, outcomes.found
    jpeg, (height, width) = _small_copy(truth.samples[image], pixel_scale)

    def placed(corners: NDArray[np.floating]) -> tuple[float, ...]:
        x1, y1, x2, y2 = np.clip(100 * corners / [width, height, width, height], 0, 100).tolist()
        return tuple(round(max(value, 0), 2) for value in (x1, y1, x2 - x1, y2 - y1))

    marks = []
    for kind in (Kind.CORRECT, *reversed(WRONG)):
        rows = outcomes.rows(threshold, kind)
        for row in rows[found.images[rows] == image][:_MOST_BOXES]:
            caption = f"{names[found.labels[row]]} {found.scores[row]:.2f}"
            if kind is Kind.CLASS:
                caption += f", labelled {names[truth.objects.labels[outcomes.targets[row]]]}"
            marks.append(Mark(kind.name.lower(), caption, placed(found.boxes[row])))
    objects = np.flatnonzero(outcomes.counted & (truth.images == image))
    is_missed = np.isin(objects, outcomes.missed(threshold))
    for style, rows in (("label", objects[~is_missed]), ("missed", objects[is_missed])):
        for row in rows[:_MOST_BOXES]:
            name = names[truth.objects.labels[row]]
            marks.append(Mark(style, name, placed(truth.objects.boxes[row])))
    marks.sort(key=lambda mark: -mark.box[2] * mark.box[3])  # so that the pointer reaches each
    return Picture(truth.samples[image].path.name, height, width, jpeg, marks)


def _small_copy(sample: Sample, pixel_scale: int | None) -> tuple[str | None, tuple[int, int]]:
    """The JPEG, and the height and width at which the image was labelled."""
    try:
        loaded = read_sample(sample, pixel_scale)
    except DataError:
        return None, sample.size or (_LONGEST_SIDE, _LONGEST_SIDE)
    pixels, (y_scale, x_scale) = np.asarray(loaded.image), loaded.scale_factor
    height, width = pixels.shape[:2]
    if (scale := _LONGEST_SIDE / max(height, width)) < 1:
        size = max(1, round(width * scale)), max(1, round(height * scale))
        pixels = np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))
    _, data = cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 75])
    labelled = round(height / y_scale), round(width / x_scale)
    return base64.b64encode(data.tobytes()).decode(), labelled
