"""Recording a model's training images in its history, and finding them again in a data set.

An image is known by its content. A data set that was resized or converted as a whole has new
contents, so each image also has a hash of its name and the place of its boxes. Weights store these
hashes, so their definition must never change.
"""

from __future__ import annotations

import itertools
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.datasets.dataset import Dataset
from ppdet_lite.datasets.hashing import hash_bytes
from ppdet_lite.errors import DataError
from ppdet_lite.history import History
from ppdet_lite.structures import Sample
from ppdet_lite.transforms import image_size

_CELLS = 50  # along each side of an image
_LEAST_PLACES = 5  # fewer could be a fixed camera's, with names that count from 0 in each folder


def with_training_images(history: History, dataset: Dataset) -> History:
    names, places = _names_and_places(dataset)
    by_name = _hashes(names, np.floor(places))
    return history.with_images(np.concatenate([dataset.content_hashes(), by_name]))


def training_images_in(dataset: Dataset, history: History) -> NDArray[np.bool_]:
    """Which images of `dataset` the model was trained on."""
    if not history.image_hashes:
        return np.zeros(len(dataset), bool)
    known = history.was_trained_on(dataset.content_hashes())
    names, places = _names_and_places(dataset)
    # Resizing rounds the boxes, which may take them into the next cell.
    shifts = np.array(list(itertools.product((-0.5, 0.5), repeat=4)))[:, None]
    by_name = history.was_trained_on(_hashes(names, np.floor(places + shifts))).any(axis=0)
    is_varied = len(np.unique(np.floor(places[by_name]), axis=0)) >= _LEAST_PLACES
    return known | by_name if is_varied and by_name.mean() > 0.25 else known


def _names_and_places(dataset: Dataset) -> tuple[NDArray[np.uint64], NDArray[np.float64]]:
    names, places = [], []
    for sample in dataset:
        names.append(hash_bytes([sample.path.stem.encode(errors="surrogatepass")]))
        places.append(_mean_box(sample) * _CELLS)
    return np.array(names, np.uint64), np.reshape(places, (-1, 4))


def _mean_box(sample: Sample) -> NDArray[np.float64]:
    """As shares of the image's sides. Zeros if there is none."""
    with suppress(DataError):
        if len(sample.objects):
            stated = sample.size if sample.image is None else sample.image.shape[:2]
            height, width = stated or image_size(sample.path)
            return sample.objects.boxes.mean(axis=0) / (width, height, width, height)
    return np.zeros(4)


def _hashes(names: NDArray[np.uint64], cells: NDArray[np.float64]) -> NDArray[np.uint64]:
    """The name's hash, with the four cells' numbers, a byte each, in its lower half."""
    packed = np.ascontiguousarray((cells + 1).clip(0, 255), np.uint8).view("<u4")[..., 0]
    return names ^ packed.astype(np.uint64)
