"""What the conversions of transformers' detectors share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppdet_lite.datasets.classes import COCO_IDS
from ppdet_lite.errors import WeightsError
from ppdet_lite.structures import Category, Classes

_COCO_NAMES = {  # for Pascal VOC's, which many COCO models state
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}


def require_supported(stated: Mapping[str, Any], only: Mapping[str, Any], source: str) -> None:
    for key, value in only.items():
        if stated.get(key, value) != value:
            raise WeightsError(
                f"{source} has {key} {stated[key]}, and only {value} can be converted. Use "
                "another model."
            )


def read_classes(names: Mapping[str, str] | None, count: int) -> Classes:
    """A COCO head has an output for each id from 0 to 90, or for each of the 80 that COCO uses.

    Either way the result is those 80, with COCO's own ids and names.
    """
    if not names or all(name == f"LABEL_{index}" for index, name in names.items()):
        names = {str(index): str(index) for index in range(count)}
    if len(names) != count:
        raise ValueError(f"id2label names {len(names)} classes, and the head has {count}")
    listed = [str(names[str(index)]) for index in range(count)]
    if count == 91 and (listed[1], listed[-1]) == ("person", "toothbrush"):
        return tuple(Category(id_, listed[id_]) for id_ in COCO_IDS)
    if count == 80 and (listed[0], listed[-1]) == ("person", "toothbrush"):
        return tuple(map(Category, COCO_IDS, (_COCO_NAMES.get(name, name) for name in listed)))
    return tuple(map(Category, range(count), listed))


def transposed(array: Any) -> Any:
    """PyTorch stores the matrix of a linear layer transposed."""
    return np.ascontiguousarray(array.T) if array.ndim == 2 else array
