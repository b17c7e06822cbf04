"""A validation split for data that has none."""

from __future__ import annotations

import hashlib
import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.datasets.copies import group_copies, photograph
from ppdet_lite.datasets.hashing import hash_bytes
from ppdet_lite.datasets.table import LabelTable

SHARE = 0.2
_MOST_BY_NAME = 5000


def held_out(table: LabelTable, seed: int = 0) -> NDArray[np.bool_]:
    """About a fifth of the images. Each one's own hash decides, whatever else is in the table.

    There are three exceptions: copies stay together, every class keeps an object to train on, and
    val gets an image with objects. If it cannot get one, nothing is held out.
    """
    present = _present(table)
    # The highest draw counts, so that a new copy can never take a training image into val.
    drawn = [
        (max(hash_bytes([f"{seed}/{key}".encode()]) for key in keys) / 2**64, rows)
        for keys, rows in group_copies(table, present).items()
    ]
    chosen = np.zeros(len(table.images), bool)
    left, has_objects = _class_counts(table, present), False
    for draw, rows in sorted(drawn):
        if draw >= SHARE and has_objects:
            break
        taken = _class_counts(table, rows)
        if (draw < SHARE or taken) and all(left[label] > n for label, n in taken.items()):
            left.subtract(taken)
            chosen[rows] = True
            has_objects |= bool(taken)
    return chosen & has_objects


def held_out_by_name(table: LabelTable, seed: int = 0) -> NDArray[np.bool_]:
    """The split of checkpoints of format 1, which holds only for the same `fingerprint`."""
    groups: dict[str, list[int]] = {}
    for row in _present(table):
        groups.setdefault(photograph(table.paths[row]), []).append(row)
    wanted = min(max(round(sum(map(len, groups.values())) * SHARE), 1), _MOST_BY_NAME)
    left = Counter(table.labels[table.by_image].tolist())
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
    """The same for tables whose images have the same names."""
    names = sorted(photograph(table.paths[row]) for row in range(len(table.images)))
    return _digest("/".join(names))[:16]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def _present(table: LabelTable) -> list[int]:
    return np.flatnonzero(table.present()).tolist()


def _class_counts(table: LabelTable, images: Sequence[int]) -> Counter[int]:
    labels = (table.labels[table.object_rows(image)].tolist() for image in images)
    return Counter(itertools.chain.from_iterable(labels))
