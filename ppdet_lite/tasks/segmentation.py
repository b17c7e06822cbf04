"""Instance segmentation: a mask for each box."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar

import cv2
import numpy as np
from numpy.typing import NDArray

from ppdet_lite.metrics import COCOMaskMetric
from ppdet_lite.metrics.records import BOXES_FILE, MASKS_FILE
from ppdet_lite.structures import MASKS, Classes, ColumnTypes, Detections, Masks
from ppdet_lite.structures.masks import decode_mask
from ppdet_lite.tasks.drawing import colour_of, in_drawing_order, line_width
from ppdet_lite.tasks.task import Task

_OPACITY = 0.4


class InstanceSegmentation(Task):
    """The model predicts `masks` as [N, H, W], 0 or 1, padded to the largest original image."""

    columns: ClassVar[ColumnTypes] = {MASKS: Masks}
    coco_metric = COCOMaskMetric

    def record_keys(self) -> Mapping[str, Sequence[str]]:
        boxes = [key for key in super().record_keys()[BOXES_FILE] if key != MASKS]
        return {BOXES_FILE: boxes, MASKS_FILE: [MASKS]}

    def draw(
        self, image: NDArray[np.uint8], found: Detections, classes: Classes
    ) -> NDArray[np.uint8]:
        shown, pixels = in_drawing_order(found), image.copy()
        for label, rle in zip(shown.labels, shown.extra[MASKS].values, strict=True):
            mask, colour = decode_mask(rle), colour_of(label)
            inside = mask.astype(bool)
            pixels[inside] = pixels[inside] * (1 - _OPACITY) + np.multiply(colour, _OPACITY)
            contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
            width = max(1, line_width(image) // 2)
            cv2.drawContours(pixels, contours, -1, colour, width, cv2.LINE_AA)
        return super().draw(pixels, found, classes)
