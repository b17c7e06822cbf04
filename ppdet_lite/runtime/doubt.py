"""Choose the images that are most worth labelling: those that a model doubts, and no two alike."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.datasets.duplicates import NEAR_DUPLICATE_CORRELATION, thumbnail_vector
from ppdet_lite.metrics.matching import distinct
from ppdet_lite.tasks import Result

_GRID = 16
_SAME_PLACES = 0.8  # the cosine between two maps of detections


class Doubt(NamedTuple):
    image: Path
    doubt: float  # about the number of objects that the model is unsure of
    near_duplicates: int  # the images that were passed over for this one


def most_doubted(results: Iterable[Result], threshold: float, count: int) -> list[Doubt]:
    """Up to `count` images, most doubted first. An image is compared only with those chosen.

    Two images are near duplicates if they look alike and have their detections in the same places.
    The frames of a fixed camera all look alike.
    """
    paths, doubts, thumbnails, maps = [], [], [], []
    for result in results:
        assert result.source
        rows = distinct(result.boxes, result.scores)
        probabilities = _calibrated(result.scores[rows], threshold)
        paths.append(result.source)
        doubts.append(float((np.square(1 - abs(2 * probabilities - 1))).sum()))
        thumbnails.append(thumbnail_vector(result.image).astype(np.float16))
        where = _detection_map(result.boxes[rows], probabilities, result.image.shape)
        maps.append(where.astype(np.float16))
    chosen, duplicates = list[int](), list[int]()
    chosen_thumbnails, chosen_maps = (
        np.zeros((min(count, len(paths)), len(one[0]) if one else 0), np.float32)
        for one in (thumbnails, maps)
    )
    for image in np.argsort(np.negative(doubts), kind="stable").tolist():
        number = len(chosen)
        correlations = chosen_thumbnails[:number] @ thumbnails[image]
        alike = np.flatnonzero(correlations > NEAR_DUPLICATE_CORRELATION)
        if len(alike := alike[chosen_maps[alike] @ maps[image] > _SAME_PLACES]):
            duplicates[alike[0]] += 1
        elif number < count:
            chosen_thumbnails[number], chosen_maps[number] = thumbnails[image], maps[image]
            chosen.append(image)
            duplicates.append(0)
        else:
            break
    return [Doubt(paths[i], doubts[i], n) for i, n in zip(chosen, duplicates, strict=True)]


def _calibrated(scores: NDArray[np.floating], threshold: float) -> NDArray[np.floating]:
    """The scores with their odds scaled, so that the model's threshold becomes a half."""
    threshold = float(np.clip(threshold, 0.01, 0.99))
    above = scores * (1 - threshold)
    return above / (above + (1 - scores) * threshold)


def _detection_map(
    boxes: NDArray[np.floating], probabilities: NDArray[np.floating], shape: tuple[int, ...]
) -> NDArray[np.float64]:
    """A unit vector that says where the detections are. Images with none get the same one."""
    cells, corners = np.zeros((_GRID, _GRID)), boxes * _GRID / np.tile(shape[1::-1], 2)
    starts, ends = np.floor(corners[:, :2]).astype(int), np.ceil(corners[:, 2:]).astype(int)
    for (x1, y1), (x2, y2), probability in zip(starts, ends, probabilities, strict=True):
        np.maximum(cells[y1:y2, x1:x2], probability**2, out=cells[y1:y2, x1:x2])
    vector = np.append(cells, 0.1)
    return vector / np.linalg.norm(vector)
