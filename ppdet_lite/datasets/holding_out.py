"""A validation split for data that has none."""

from __future__ import annotations

import hashlib
import os
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.datasets.paths import folded
from ppdet_lite.datasets.table import LabelTable

SHARE = 0.2
MOST = 5000


def photograph(path: str) -> str:
    """A name that Roboflow's augmented copies of one photograph share."""
    stem = os.path.basename(path).rpartition(".")[0]  # noqa: PTH119 (faster)
    return folded(stem).partition(".rf.")[0]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def fingerprint(table: LabelTable) -> str:
    """The same for tables whose images have the same names."""
    names = sorted(photograph(table.paths[row]) for row in range(len(table.images)))
    return _digest("/".join(names))[:16]


def held_out(table: LabelTable, seed: int = 0) -> NDArray[np.bool_]:
    """A fifth of the images, but never a class's last object.

    They are drawn by a hash of their names, so the choice is the same in every format and on
    every machine, and hardly changes when images are added.
    """
    groups: dict[str, list[int]] = {}
    for row in range(len(table.images)):
        if os.path.isfile(table.paths[row]):  # noqa: PTH113
            groups.setdefault(photograph(table.paths[row]), []).append(row)
    wanted = min(max(round(sum(map(len, groups.values())) * SHARE), 1), MOST)
    left = Counter(table.labels[table.by_image].tolist())
    chosen, has_objects = np.zeros(len(table.images), bool), False
    for name in sorted(groups, key=lambda name: _digest(f"{seed}/{name}")):
        rows = np.concatenate([table.object_rows(row) for row in groups[name]])
        taken = Counter(table.labels[rows].tolist())
        if (wanted > 0 or taken) and all(left[label] > count for label, count in taken.items()):
            left.subtract(taken)
            chosen[groups[name]] = True
            wanted -= len(groups[name])
            has_objects |= bool(taken)
            if wanted <= 0 and has_objects:
                break
    return chosen & has_objects
