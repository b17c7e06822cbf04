"""LabelMe's JSON: a file beside each image."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from ppdet_lite.columns.keypoints import KEYPOINTS, VISIBLE
from ppdet_lite.datasets.labelled_image import Annotation, LabelledImage
from ppdet_lite.datasets.writers.writer import MODEL_CREDIT, LabelWriter, Splits


class LabelMeWriter(LabelWriter):
    suffix = ".json"
    file_per_image = True
    holds = frozenset({"polygons", "parts", "difficult"})
    holds_fields = frozenset({KEYPOINTS})

    def image_folder(self, split: str) -> PurePosixPath:
        return PurePosixPath("" if split == "all" else split)

    def data_set_files(self, splits: Splits) -> Iterator[tuple[str, str]]:
        yield from self.class_files()
        for split, images in splits.items():
            folder = self.image_folder(split)
            yield from ((self.label_path(folder, image), self.encode([image])) for image in images)

    def encode(self, images: Sequence[LabelledImage]) -> str:
        [image] = images
        numbered = enumerate(image.annotations, 1)
        content: dict[str, Any] = {
            "version": "5.0.1",
            "flags": {},
            "shapes": [one for pair in numbered for one in self._shapes(*pair)],
            "imagePath": PurePosixPath(image.name).name,
            "imageData": None,
            "imageHeight": image.size[0],
            "imageWidth": image.size[1],
        }
        return json.dumps(content, indent=2)

    def _shapes(self, group: int, one: Annotation) -> Iterator[dict[str, Any]]:
        """The polygons and the keypoints of one object share a `group_id`."""
        names = self.skeleton.names if self.skeleton else ()
        keypoints = [pair for pair in zip(names, self.keypoints_of(one), strict=True) if pair[1][2]]
        shared = {
            "group_id": group if len(one.polygons) > 1 or keypoints else None,
            "description": "" if one.score is None else f"{MODEL_CREDIT}, score {one.score:.2f}",
        }
        for points in one.polygons or [list(one.box)]:
            yield {
                "label": one.name,
                "points": np.reshape(points, (-1, 2)).tolist(),
                **shared,
                "shape_type": "polygon" if one.polygons else "rectangle",
                "flags": {},
            } | ({"difficult": True} if one.difficult else {})
        for name, (x, y, visibility) in keypoints:
            flags = {"occluded": visibility < VISIBLE}
            yield {
                "label": name,
                "points": [[x, y]],
                **shared,
                "shape_type": "point",
                "flags": flags,
            }
