"""The input size and the crop size of a model that is trained on crops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ppdet_lite.config import Config
from ppdet_lite.datasets.table import LabelTable
from ppdet_lite.errors import DataError
from ppdet_lite.structures.geometry import STRIDE
from ppdet_lite.transforms.reading import image_size

_MIN_SIDE, _MIN_CROP = 640, 224
_OBJECTS_PER_CROP = 2  # how many large objects fit along a crop's side
_LARGE_PERCENTILE = 95
_SAMPLED_IMAGES = 200  # of each table


def input_sizes(config: Config, tables: Sequence[LabelTable], on_gpu: bool) -> dict[str, Any]:
    """For a config with a `crop_size`: an `eval_size` that does not enlarge the images.

    A GPU trains on crops of that size. A CPU takes the smallest that hold the objects well.
    """
    if not (config.get("crop_size") and config.get("eval_size")):
        return {}
    sides, fractions = [], []
    for table in tables:
        for image in range(0, len(table.images), len(table.images) // _SAMPLED_IMAGES + 1):
            with suppress(DataError):  # it is reported later as missing or damaged
                sides.append(max(table.size(image) or image_size(table.paths[image])))
                boxes = table.boxes[table.object_rows(image)]
                fractions += ((boxes[:, 2:] - boxes[:, :2]).max(axis=1) / sides[-1]).tolist()
    side, choices = int(np.max(config["eval_size"])), dict[str, Any]()
    if sides and not config.is_set_by_user("eval_size"):
        side = min(side, _rounded_up(max(np.median(sides).item(), _MIN_SIDE)))
        choices["eval_size"] = [side, side]
    needed = _OBJECTS_PER_CROP * side * np.percentile(fractions or [1], _LARGE_PERCENTILE).item()
    crop = side if on_gpu else min(side, max(needed, _MIN_CROP))
    return choices | {"crop_size": _rounded_up(crop)}


def _rounded_up(side: float) -> int:
    return math.ceil(side / STRIDE) * STRIDE
