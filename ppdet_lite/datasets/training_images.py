"""Record a model's training images in its history, and recognise them in a data set.

An image is recognised by its content hash. Resizing or converting a data set changes those, so each
image also gets a hash of its name and its mean box. Weights store these hashes, so their definition
must never change.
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

_GRID = 50  # the mean box is rounded to this many steps along each side of the image
_MIN_DISTINCT_BOXES = 5  # fewer may be from a fixed camera that reuses its file names


def with_training_images(history: History, dataset: Dataset) -> History:
    """Images without labels do not count, since no answer is learnt from them."""
    if dataset.format == "unlabelled":
        return history
    names, boxes = _names_and_boxes(dataset)
    by_name = _hashes(names, np.floor(boxes))
    return history.with_images(np.concatenate([dataset.content_hashes(), by_name]))


def training_images_in(dataset: Dataset, history: History) -> NDArray[np.bool_]:
    """Which images of `dataset` the model was trained on."""
    if not history.image_hashes:
        return np.zeros(len(dataset), bool)
    if dataset.parts:  # one may have been resized, however small a share of all it is
        return np.concatenate([training_images_in(one, history) for one in dataset.parts.values()])
    known = history.was_trained_on(dataset.content_hashes())
    names, boxes = _names_and_boxes(dataset)
    # Resizing rounds the boxes, which may move them to the next grid step.
    shifts = np.array(list(itertools.product((-0.5, 0.5), repeat=4)))[:, None]
    by_name = history.was_trained_on(_hashes(names, np.floor(boxes + shifts))).any(axis=0)
    is_varied = len(np.unique(np.floor(boxes[by_name]), axis=0)) >= _MIN_DISTINCT_BOXES
    return known | by_name if is_varied and by_name.mean() > 0.25 else known


def _names_and_boxes(dataset: Dataset) -> tuple[NDArray[np.uint64], NDArray[np.float64]]:
    names, boxes = [], []
    for sample in dataset:
        names.append(hash_bytes([sample.path.stem.encode(errors="surrogatepass")]))
        boxes.append(_mean_box(sample) * _GRID)
    return np.array(names, np.uint64), np.reshape(boxes, (-1, 4))


def _mean_box(sample: Sample) -> NDArray[np.float64]:
    """In fractions of the image's size. Zeros if the image has no boxes."""
    with suppress(DataError):
        if len(sample.objects):
            size = sample.size if sample.image is None else sample.image.shape[:2]
            height, width = size or image_size(sample.path)
            return sample.objects.boxes.mean(axis=0) / (width, height, width, height)
    return np.zeros(4)


def _hashes(names: NDArray[np.uint64], steps: NDArray[np.float64]) -> NDArray[np.uint64]:
    """The name's hash, with the box's four grid steps, a byte each, mixed into its lower half."""
    packed = np.ascontiguousarray((steps + 1).clip(0, 255), np.uint8).view("<u4")[..., 0]
    return names ^ packed.astype(np.uint64)
