"""Convert between a sample and PaddleDetection's dict of one image.

Our transforms for the layout do nothing. `layout` names those that a dict has been through.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ppdet_lite.columns import MASKS, Masks
from ppdet_lite.errors import ConfigError
from ppdet_lite.structures import Column, Objects, Sample
from ppdet_lite.transforms.lazy_sample import LazySample

Dict = dict[str, Any]

LABEL_KEYS = {
    "gt_class": ("labels", np.int32),
    "gt_score": ("weights", np.float32),
    "is_crowd": ("crowd", np.int32),
    "difficult": ("difficult", np.int32),
}
_IMAGE_KEYS = {"im_id", "im_file", "h", "w", "image", "im_shape", "scale_factor", "curr_epoch"}
_KNOWN_KEYS = {*_IMAGE_KEYS, *LABEL_KEYS, "gt_bbox", "gt_poly", "pad_gt_mask", "flipped"}
_GIVE_FLOATS = {"Resize", "RandomResize", "BatchRandomResize", "RandomDistort", "Pad"}


def layout_of(transforms: Iterable[Any]) -> set[str]:
    """The names of these transforms' classes, and of their bases."""
    return {cls.__name__ for one in transforms for cls in type(getattr(one, "op", one)).__mro__}


def encode_boxes(boxes: Any, layout: Collection[str], size: Any) -> Any:
    """Corners in pixels to the layout's boxes. `size` is height and width."""
    low, high = np.split(np.asarray(boxes, np.float32), 2, axis=-1)
    pair = [(low + high) / 2, high - low] if "BboxXYXY2XYWH" in layout else [low, high]
    return np.concatenate(pair, axis=-1) / _box_unit(layout, size)


def _box_unit(layout: Collection[str], size: Any) -> Any:
    return np.array([size[1], size[0]] * 2, np.float32) if "NormalizeBox" in layout else 1


def objects_to_dict(objects: Objects, layout: Collection[str] = (), size: Any = None) -> Dict:
    fields = {"gt_bbox": encode_boxes(objects.boxes, layout, size), **objects.extra}
    for key, (name, dtype) in LABEL_KEYS.items():
        fields[key] = getattr(objects, name).astype(dtype).reshape(-1, 1)
    if MASKS in fields:
        fields["gt_poly"] = fields.pop(MASKS).to_json()
    return fields


def objects_from_dict(fields: Dict, layout: Collection[str] = (), size: Any = None) -> Objects:
    """Leaves out padding. An optional key is dropped if its rows no longer match."""
    boxes = np.reshape(np.asarray(fields.get("gt_bbox", ())), (-1, 4)) * _box_unit(layout, size)
    if "BboxXYXY2XYWH" in layout:
        boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    is_object = boxes.any(axis=1)
    if len(mask := np.asarray(fields.get("pad_gt_mask", ())).ravel()) == len(boxes):
        is_object &= mask > 0
    rows = np.flatnonzero(is_object)
    objects = Objects.of(boxes, np.zeros(len(boxes)))
    for key, (name, _) in LABEL_KEYS.items():
        if len(values := np.asarray(fields.get(key, ())).ravel()) == len(boxes):
            getattr(objects, name)[:] = values
        elif key == "gt_class" and key in fields:
            raise ConfigError(f"gt_bbox has {len(boxes)} rows, but gt_class has {len(values)}.")
    extra = {name: value for name, value in fields.items() if isinstance(value, Column)}
    if "gt_poly" in fields:
        extra[MASKS] = Masks.of(
            Masks.parse(one if isinstance(one, dict) else [np.ravel(p).tolist() for p in one])
            for one in fields["gt_poly"]
        )
    for name in (name for name in extra if len(extra[name]) not in (len(rows), len(boxes))):
        raise ConfigError(f"gt_bbox has {len(boxes)} rows, but the {name} have {len(extra[name])}.")
    return replace(objects, extra=extra).select(rows)


def record_of(sample: Sample) -> Dict:
    """A data set's record, which has no pixels."""
    size = dict(zip("hw", map(float, sample.size or ()), strict=False))
    names = {"im_id": np.array([sample.image_id]), "im_file": str(sample.path)}
    return names | size | objects_to_dict(sample.objects)


def to_dict(lazy: LazySample, layout: Collection[str] = ()) -> Dict:
    sample, size = lazy.materialize(), lazy.im_shape or lazy.size
    image = np.asarray(sample.image, np.float32 if _GIVE_FLOATS.intersection(layout) else None)
    original = sample.size or tuple(np.rint(np.divide(size, sample.scale_factor)))
    return {
        **record_of(replace(sample, size=original, objects=Objects.of())),
        **objects_to_dict(sample.objects, layout, size),
        "image": image.transpose(2, 0, 1) if "Permute" in layout else image,
        "im_shape": np.array(size, np.float32),
        "scale_factor": np.array(sample.scale_factor, np.float32),
        **lazy.metadata,
    }


def from_dict(fields: Dict, layout: Collection[str] = ()) -> LazySample:
    image = np.asarray(fields["image"])
    if image.ndim == 3 and ("Permute" in layout or image.shape[0] == 3 != image.shape[2]):
        image = image.transpose(1, 2, 0)
    height, width = np.minimum(fields.get("im_shape", np.inf), image.shape[:2]).astype(int).tolist()
    y, x = map(float, fields.get("scale_factor", (1, 1)))
    sample = Sample(
        int(np.ravel(fields.get("im_id", 0))[0]),
        Path(fields.get("im_file", "an image")),
        (int(fields["h"]), int(fields["w"])) if "h" in fields and "w" in fields else None,
        objects_from_dict(fields, layout, (height, width)),
        np.ascontiguousarray(image),
        (y, x),
    )
    own = {k: v for k, v in fields.items() if k not in _KNOWN_KEYS and not isinstance(v, Column)}
    return replace(LazySample.of(sample), im_shape=(height, width), metadata=own)


def pad_rows(fields: Dict, count: int) -> Dict:
    """Cut the objects' arrays to `count` rows, or pad them with zeros."""
    for key in fields.keys() & {"gt_bbox", "pad_gt_mask", *LABEL_KEYS}:
        rows = np.asarray(fields[key])[:count]
        fields[key] = np.pad(rows, [(0, count - len(rows))] + [(0, 0)] * (rows.ndim - 1))
    return fields
