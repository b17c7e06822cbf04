"""The report's worst images: a thumbnail of each, and the boxes that the page overlays on it."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ppdet_lite.columns import quads
from ppdet_lite.config import PixelScale
from ppdet_lite.errors import DataError
from ppdet_lite.metrics.matching import FALSE_POSITIVES, Matches, MatchType
from ppdet_lite.metrics.scores import unique_names
from ppdet_lite.structures import Sample
from ppdet_lite.transforms import choose_pixel_scale, read_sample

_MAX_SIDE = 800
_MAX_BOXES = 300  # of one type in one image


class Overlay(NamedTuple):
    kind: str
    caption: str
    box: tuple[float, ...]  # left, top, width and height, in percent of the image size
    degrees: float = 0  # clockwise, about its centre


class Thumbnail(NamedTuple):
    name: str
    height: int
    width: int
    jpeg: str | None  # in base64; None if the image cannot be read
    overlays: list[Overlay]


def thumbnails(matches: Matches, image_ids: Sequence[int], threshold: float) -> Iterator[Thumbnail]:
    samples = matches.table.ground_truth.samples
    images = list(map([sample.image_id for sample in samples].index, image_ids))
    pixel_scale = choose_pixel_scale(samples[image] for image in images)
    for image in images:
        jpeg, (height, width) = encode_thumbnail(samples[image], pixel_scale)
        overlays = [
            Overlay(kind, caption, *_placement(box, height, width))
            for kind, caption, box in _boxes(matches, image, threshold)
        ]
        overlays.sort(key=lambda one: -one.box[2] * one.box[3])  # small on top, for the pointer
        yield Thumbnail(samples[image].path.name, height, width, jpeg, overlays)


def _boxes(matches: Matches, image: int, threshold: float) -> Iterator[tuple[str, str, Any]]:
    """The CSS class, caption and box of each detection and object in one image."""
    table, gt = matches.table, matches.table.ground_truth
    names = unique_names(gt.classes)
    boxes, gt_boxes = (table.corners, gt.corners) if table.is_rotated else (table.boxes, gt.boxes)
    for match_type in (MatchType.CORRECT, *reversed(FALSE_POSITIVES)):
        rows = matches.detections(threshold, match_type)
        for row in rows[table.images[rows] == image][:_MAX_BOXES]:
            caption = f"{names[table.labels[row]]} {table.scores[row]:.2f}"
            if match_type is MatchType.CLASS:
                caption += f", labelled {names[gt.labels[matches.gt_indices[row]]]}"
            yield match_type.name.lower(), caption, boxes[row]
    objects = np.flatnonzero(matches.counted & (gt.images == image))
    is_missed = np.isin(objects, matches.missed(threshold))
    for kind, rows in (("label", objects[~is_missed]), ("missed", objects[is_missed])):
        for row in rows[:_MAX_BOXES]:
            yield kind, names[gt.labels[row]], gt_boxes[row]


def _placement(box: NDArray[Any], height: int, width: int) -> tuple[tuple[float, ...], float]:
    """An overlay's box and degrees, for an upright box or for four corners."""
    if box.ndim == 1:
        return _to_percent(box, height, width), 0
    x, y, across, down, angle = quads.smallest_rectangle(box, least_degrees=-45)
    pixels = np.array([x - across / 2, y - down / 2, across, down])
    percent = (100 * pixels / ([width, height] * 2)).round(2)
    return tuple(percent.tolist()), round(np.degrees(angle), 1)


def _to_percent(box: NDArray[np.floating], height: int, width: int) -> tuple[float, ...]:
    x1, y1, x2, y2 = np.clip(100 * box / [width, height, width, height], 0, 100).tolist()
    return tuple(round(max(value, 0), 2) for value in (x1, y1, x2 - x1, y2 - y1))


def encode_thumbnail(
    sample: Sample, pixel_scale: PixelScale | None, max_side: int = _MAX_SIDE
) -> tuple[str | None, tuple[int, int]]:
    """A small JPEG in base64, and the height and width at which the image was labelled."""
    try:
        loaded = read_sample(sample, pixel_scale)
    except DataError:
        return None, sample.size or (_MAX_SIDE, _MAX_SIDE)
    pixels, (y_scale, x_scale) = np.asarray(loaded.image), loaded.scale_factor
    height, width = pixels.shape[:2]
    return small_jpeg(pixels, max_side), (round(height / y_scale), round(width / x_scale))


def small_jpeg(pixels: NDArray[np.uint8], max_side: int) -> str:
    """The RGB pixels in base64, shrunk if they are larger than `max_side`."""
    height, width = pixels.shape[:2]
    if (scale := max_side / max(height, width)) < 1:
        size = max(1, round(width * scale)), max(1, round(height * scale))
        pixels = np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))
    _, data = cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 75])
    return base64.b64encode(data.tobytes()).decode()
