"""Draw a validation split for data that has none."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.datasets.duplicates import group_duplicates, original_name
from ppdet_lite.datasets.hashing import hash_bytes
from ppdet_lite.datasets.table import LabelTable

_VAL_FRACTION = 0.2
_MAX_VAL_BY_NAME = 5000


def draw_val(table: LabelTable, seed: int) -> NDArray[np.bool_]:
    """Choose about a fifth of the images, each by its own hash, independently of the others.

    There are three exceptions: duplicates stay together, every class keeps an object in train, and
    val gets an image with objects. If it cannot get one, nothing is held out.
    """
    existing = np.flatnonzero(table.image_exists()).tolist()
    # A group takes its highest draw, so that a new duplicate never moves a training image to val.
    groups = [
        (max(hash_bytes([f"{seed}/{key}".encode()]) for key in keys) / 2**64, rows)
        for keys, rows in group_duplicates(table, existing).items()
    ]
    chosen = np.zeros(len(table.images), bool)
    left, has_objects = _class_counts(table, existing), False
    for draw, rows in sorted(groups):
        if draw >= _VAL_FRACTION and has_objects:
            break
        taken = _class_counts(table, rows)
        if (draw < _VAL_FRACTION or taken) and all(left[label] > n for label, n in taken.items()):
            left.subtract(taken)
            chosen[rows] = True
            has_objects |= bool(taken)
    return chosen & has_objects


def draw_val_by_name(table: LabelTable, seed: int) -> NDArray[np.bool_]:
    """The split of format 1 checkpoints. It is valid only while `fingerprint` is unchanged."""
    groups: dict[str, list[int]] = {}
    for row in np.flatnonzero(table.image_exists()).tolist():
        groups.setdefault(original_name(table.paths[row]), []).append(row)
    wanted = min(max(round(sum(map(len, groups.values())) * _VAL_FRACTION), 1), _MAX_VAL_BY_NAME)
    left = Counter(table.labels[table.valid_rows].tolist())
    chosen, has_objects = np.zeros(len(table.images), bool), False
    for name in sorted(groups, key=lambda name: _digest(f"{seed}/{name}")):
        taken = _class_counts(table, groups[name])
        if (wanted > 0 or taken) and all(left[label] > count for label, count in taken.items()):
            left.subtract(taken)
            chosen[groups[name]] = True
            wanted -= len(groups[name])
            has_objects |= bool(taken)
            if wanted <= 0 and has_objects:
                break
    return chosen & has_objects


def fingerprint(table: LabelTable) -> str:
    """A hash of the images' names."""
    return _digest("/".join(sorted(map(original_name, table.paths))))[:16]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def _class_counts(table: LabelTable, images: Sequence[int]) -> Counter[int]:
    return Counter(n for image in images for n in table.labels[table.object_rows(image)].tolist())
