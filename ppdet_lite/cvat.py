"""A function for CVAT's auto-annotation.

cvat-cli task auto-annotate TASK --function-module ppdet_lite.cvat -p model=str:model.onnx
"""

from __future__ import annotations

from typing import Any

import cvat_sdk.auto_annotation as cvat
import numpy as np
from cvat_sdk.masks import encode_mask
from PIL import Image

from ppdet_lite.api import Model, Result, load
from ppdet_lite.api.model import StrPath
from ppdet_lite.columns import MASKS
from ppdet_lite.columns.corners import CORNERS
from ppdet_lite.columns.keypoints import KEYPOINTS, MIN_SCORE
from ppdet_lite.runtime import Threshold
from ppdet_lite.tasks import PoseEstimation
from ppdet_lite.tasks.shapes import outline_of, sides_and_angle, to_label


def create(model: Model | StrPath, threshold: Threshold = None, **options: Any) -> Function:
    """`model` is a Model or what `load` takes, and `options` are those of `Model.predict`.

    `threshold` holds unless CVAT states one.
    """
    return Function(model if isinstance(model, Model) else load(model), threshold, options)


class Function:
    """CVAT's `DetectionFunction`. It matches labels by name."""

    def __init__(self, model: Model, threshold: Threshold, options: dict[str, Any]) -> None:
        self._model, self._threshold, self._options = model, threshold, options
        example = model.predict(np.zeros((64, 64, 3), np.uint8), threshold, **options)
        self.spec = cvat.DetectionFunctionSpec(
            labels=[_label(one.name, label, example) for label, one in enumerate(example.classes)]
        )

    def detect(self, context: cvat.DetectionFunctionContext, image: Image.Image) -> list[Any]:
        threshold = self._threshold if context.conf_threshold is None else context.conf_threshold
        result = self._model.predict(image, threshold, **self._options)
        shapes = (_annotation(one, context.conv_mask_to_poly) for one in to_label(result))
        return [shape for shape in shapes if shape is not None]


def _label(name: str, label: int, example: Result) -> Any:
    if not isinstance(example.task, PoseEstimation):
        return cvat.label_spec(name, label)
    names = example.task.skeleton.names
    points = [cvat.keypoint_spec(point, number) for number, point in enumerate(names)]
    return cvat.skeleton_label_spec(name, label, points)


def _annotation(one: Result, masks_as_polygons: bool) -> Any:
    """None for an empty mask."""
    label, columns = int(one.labels[0]), one.detections.extra
    if not one.task.has_boxes:
        return cvat.tag(label)
    if KEYPOINTS in columns:
        points = enumerate(one.extra[KEYPOINTS][0].tolist())
        return cvat.skeleton(
            label,
            [cvat.keypoint(n, [x, y], outside=score < MIN_SCORE) for n, (x, y, score) in points],
        )
    if MASKS in columns and masks_as_polygons:
        outline = outline_of(columns[MASKS].values[0])
        return cvat.polygon(label, outline.ravel().tolist()) if len(outline) else None
    if MASKS in columns:
        [mask] = one.extra[MASKS]
        return cvat.mask(label, encode_mask(mask)) if mask.any() else None
    if CORNERS in columns:  # CVAT turns a box about its centre
        [corners] = one.extra[CORNERS]
        (sides, angle), centre = sides_and_angle(corners), corners.mean(axis=0)
        box = np.concatenate([centre - sides / 2, centre + sides / 2])
        return cvat.rectangle(label, box.tolist(), rotation=angle)
    return cvat.rectangle(label, one.boxes[0].tolist())
