"""COCO's JSON: a file for each split."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any, get_args

import cv2
import numpy as np
from pycocotools import mask as coco_mask

from ppdet_lite.columns.masks import compressed
from ppdet_lite.datasets.labelled_image import PIXEL_DECIMALS, Annotation, LabelledImage
from ppdet_lite.datasets.skeletons import category_fields
from ppdet_lite.datasets.writers.writer import MODEL_CREDIT, Feature, LabelWriter, Splits


class CocoWriter(LabelWriter):
    suffix = ".json"
    file_per_image = False
    holds = frozenset(get_args(Feature))

    def holds_field(self, key: str) -> bool:
        return True

    def image_folder(self, split: str) -> PurePosixPath:
        return PurePosixPath("images", "default" if split == "all" else split)

    def data_set_files(self, splits: Splits) -> Iterator[tuple[str, str]]:
        for split, images in splits.items():
            yield f"annotations/instances_{self.image_folder(split).name}.json", self.encode(images)

    def encode(self, images: Sequence[LabelledImage]) -> str:
        ids = self._category_ids()
        objects = [(n, one) for n, image in enumerate(images, 1) for one in image.annotations]
        shared = {"supercategory": ""} | (category_fields(self.skeleton) if self.skeleton else {})
        content = {
            "info": {"description": MODEL_CREDIT} if any(one.by_model for one in images) else {},
            "licenses": [],
            "categories": [{"id": ids[name], "name": name, **shared} for name in ids],
            "images": [
                {"id": n, "file_name": image.name, "height": image.size[0], "width": image.size[1]}
                for n, image in enumerate(images, 1)
            ],
            "annotations": [
                {"id": n, "image_id": image, "category_id": ids[one.name], **_fields(one)}
                | self._keypoint_fields(one)
                for n, (image, one) in enumerate(objects, 1)
            ],
        }
        return json.dumps(content) + "\n"

    def _keypoint_fields(self, one: Annotation) -> dict[str, Any]:
        if not (points := self.keypoints_of(one)):
            return {}
        count = sum(visibility > 0 for *_, visibility in points)
        return {"keypoints": [value for point in points for value in point], "num_keypoints": count}

    def _category_ids(self) -> dict[str, int]:
        """The classes' own, if they are in order and lack 0, which many tools take for no class."""
        own = [category.id for category in self.classes]
        ids = own if own == sorted(set(own)) and min(own, default=1) > 0 else range(1, len(own) + 1)
        return {name: id_ for id_, (_, name) in zip(ids, self.classes, strict=True)}


def _fields(one: Annotation) -> dict[str, Any]:
    x1, y1, x2, y2 = one.box
    flags = {"difficult": one.difficult, "ignore": one.ignored}
    return {
        "bbox": [x1, y1, round(x2 - x1, PIXEL_DECIMALS), round(y2 - y1, PIXEL_DECIMALS)],
        "area": round(_area(one), PIXEL_DECIMALS),
        "segmentation": one.mask or one.polygons,
        "iscrowd": int(one.crowd),
        **one.fields,
    } | {key: 1 for key, is_set in flags.items() if is_set}


def _area(one: Annotation) -> float:
    """It decides whether evaluation counts the object as small, medium or large."""
    if one.mask:
        return float(coco_mask.area(compressed(one.mask)))
    x1, y1, x2, y2 = one.box
    polygons = (np.array(polygon, np.float32).reshape(-1, 2) for polygon in one.polygons)
    return sum(map(cv2.contourArea, polygons)) or (x2 - x1) * (y2 - y1)
