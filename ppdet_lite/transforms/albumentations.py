"""Run transforms of Albumentations on a sample, and convert them to and from config entries."""

from __future__ import annotations

import copy
import inspect
import os
import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ppdet_lite.columns import Masks
from ppdet_lite.columns.masks import (
    MASKS,
    Segmentation,
    as_rle,
    compressed,
    decode_mask,
    encode_mask,
)
from ppdet_lite.config import register
from ppdet_lite.errors import ConfigError, did_you_mean, import_extra
from ppdet_lite.process import seeded_python_rng
from ppdet_lite.structures import Column, IgnoreRegions, Objects, Sample
from ppdet_lite.transforms.base import Context, name_of
from ppdet_lite.transforms.objects import box_areas, clip_objects

_BOX_FILTERS = ("min_area", "min_visibility", "min_width", "min_height", "max_accept_ratio")
_COMPOSE_KEYS = ("p", "n", "replace", "channels")  # `to_dict` would lose the last


@register
class Albumentations:
    """Each of `transforms` is an object, or `Name: {argument: value}`. Boxes and masks follow.

    A `Compose` among them may state the filters of `BboxParams`, such as `min_visibility`.
    """

    def __init__(self, transforms: Sequence[Any]) -> None:
        library = _import_library()
        try:
            steps = [_build(one) for one in transforms]
            filters = {key: value for step in steps for key, value in _box_filters(step).items()}
            self._moves_objects = any(map(_moves_objects, steps))
            boxes = library.BboxParams("pascal_voc", clip=True, **filters)
            self._compose = library.Compose(
                steps,
                boxes if self._moves_objects else None,
                mask_interpolation=cv2.INTER_NEAREST,  # the masks are packed as bits
                strict=True,  # or a misspelt argument only warns
            )
        except (TypeError, ValueError) as error:
            raise ConfigError(f"{' '.join(str(error).split())}. Correct it.") from None

    def __call__(self, sample: Sample, context: Context) -> Sample:
        seed = int(context.rng.integers(2**63))
        self._compose.set_random_state(np.random.default_rng(seed), random.Random(seed))
        image = np.asarray(sample.image)
        if image.dtype != np.uint8:  # Albumentations takes floats to be from 0 to 1
            image = np.rint(image).clip(0, 255).astype(np.uint8)
        objects, inputs = sample.objects, {}
        if self._moves_objects:
            objects = clip_objects(objects, image.shape[:2], clip_columns=False)
            inputs = _targets(objects, *image.shape[:2])
        with seeded_python_rng(seed >> 31):  # a user's subclass may draw from those
            outputs = self._compose(image=image, **inputs)
        if (result := outputs["image"]).dtype != np.uint8 or result.shape[2:] != (3,):
            raise ConfigError(
                "Albumentations must give uint8 RGB pixels. Leave out Normalize, ToFloat and "
                "ToTensorV2, since the reader normalises the image afterwards."
            )
        if self._moves_objects:
            objects = _moved(objects, inputs, outputs)
        return replace(sample, image=np.ascontiguousarray(result), objects=objects)

    def entries(self) -> list[dict[str, Any]]:
        """The argument `transforms` as plain data. Raises ValueError for a user's own code."""
        return [_entry(step) for step in self._compose.transforms]


def is_albumentation(value: object) -> bool:
    """This does not import the library."""
    modules = (cls.__module__ for cls in type(value).__mro__)
    return not isinstance(value, type) and any(one.startswith("albumentations.") for one in modules)


def _import_library() -> ModuleType:
    # Each import asks PyPI for a newer version. The variable stays set for spawned workers.
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    return import_extra("albumentations", "albumentations")


def _build(entry: Any) -> Any:
    """A config can name only the library's transform classes."""
    if is_albumentation(entry):
        return copy.deepcopy(entry)  # Compose changes its members
    named = {entry: None} if isinstance(entry, str) else entry
    if not (isinstance(named, Mapping) and len(named) == 1):
        raise ConfigError(f"{entry!r} names no transform. Write 'Name: {{argument: value}}'.")
    [(name, stated)] = named.items()
    library = _import_library()
    bases = (library.BasicTransform, library.BaseCompose)
    classes = {
        k: v for k, v in vars(library).items() if isinstance(v, type) and issubclass(v, bases)
    }
    if name not in classes:
        raise ConfigError(f"there is no transform '{name}'.{did_you_mean(name, classes)}")
    arguments = dict(stated or {})
    if "transforms" in arguments:
        arguments["transforms"] = [_build(one) for one in arguments["transforms"]]
    if arguments.get("bbox_params"):
        arguments["bbox_params"] = {**arguments["bbox_params"], "format": "pascal_voc"}
    return classes[name](**arguments)


def _entry(step: Any) -> dict[str, Any]:
    name = name_of(step)
    if getattr(_import_library(), name, None) is not type(step) or not step.is_serializable():
        raise ValueError(f"{name} holds code")
    if not _is_compose(step):
        stated = step.to_dict()["transform"]  # which may add the arguments of a base class
        keys = inspect.signature(type(step)).parameters
        return {name: {key: stated[key] for key in keys if key in stated}}
    arguments = {key: getattr(step, key) for key in _COMPOSE_KEYS if hasattr(step, key)}
    if name.endswith("Compose") and (filters := _box_filters(step)):
        arguments["bbox_params"] = filters
    return {name: arguments | {"transforms": [_entry(one) for one in step.transforms]}}


def _is_compose(step: Any) -> bool:
    return isinstance(step, _import_library().BaseCompose)


def _box_filters(step: Any) -> dict[str, float]:
    processor = _is_compose(step) and step.processors.get("bboxes")
    stated = vars(processor.params) if processor else {}
    return {key: stated[key] for key in _BOX_FILTERS if stated.get(key)}


def _moves_objects(step: Any) -> bool:
    if _is_compose(step):
        return any(map(_moves_objects, step.transforms))
    return not isinstance(step, _import_library().ImageOnlyTransform)


def _targets(objects: Objects, height: int, width: int) -> dict[str, NDArray[Any]]:
    """Each box carries its row, and the ignore regions come after the objects.

    Each mask is one bit of a pixel, which saves time and memory.
    """
    regions = [] if objects.ignored is None else [objects.ignored.boxes]
    boxes = np.concatenate([objects.boxes, *regions])
    targets = {"bboxes": np.column_stack([boxes, np.arange(len(boxes))])[box_areas(boxes) > 0]}
    for name, column in objects.extra.items():
        if name == MASKS and len(column):
            planes = np.zeros((-(-len(column) // 8), height, width), np.uint8)
            for row, segmentation in enumerate(column.values):
                rle = compressed(as_rle(segmentation, (height, width)))
                planes[row // 8] |= decode_mask(rle) << row % 8
            targets["mask"] = np.ascontiguousarray(planes.transpose(1, 2, 0))
        elif name != MASKS and type(column).warp is not Column.warp:
            raise ConfigError(
                f"Albumentations cannot move the column '{name}'. Use only its transforms of "
                "pixels, such as Blur, and ours for geometry, such as RandomFlip."
            )
    return targets


def _moved(objects: Objects, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Objects:
    """A box may have been dropped, or repeated by a reflection at the border."""
    table = np.asarray(outputs["bboxes"], np.float64).reshape(-1, 5)
    boxes, rows = table[:, :4], table[:, 4].round().astype(int)
    if (ignored := objects.ignored) is not None:
        is_region = rows >= len(objects)
        ignored = IgnoreRegions(boxes[is_region], ignored.classes[rows[is_region] - len(objects)])
        boxes, rows = boxes[~is_region], rows[~is_region]
    kept = objects.select(rows)
    growth = box_areas(boxes) / box_areas(kept.boxes)
    kept = replace(kept, boxes=boxes, areas=kept.areas * growth, ignored=ignored)
    if "mask" not in inputs or np.array_equal(inputs["mask"], np.atleast_3d(outputs["mask"])):
        return kept
    planes, masks, is_visible = np.atleast_3d(outputs["mask"]), list[Segmentation](), []
    height, width = planes.shape[:2]
    for row, (x1, y1, x2, y2) in zip(rows, np.rint(boxes).astype(int).tolist(), strict=True):
        x, y = max(x1 - 1, 0), max(y1 - 1, 0)
        mask = planes[y : y2 + 1, x : x2 + 1, row // 8] >> row % 8 & 1
        had_mask = bool(objects.extra[MASKS].values[row])
        masks.append(encode_mask(mask, height, width, x, y) if had_mask else [])
        is_visible.append(not had_mask or mask.any())
    kept = replace(kept, extra={**kept.extra, MASKS: Masks.of(masks)})
    return kept.select(np.array(is_visible, bool))
