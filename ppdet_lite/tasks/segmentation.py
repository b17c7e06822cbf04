"""Instance segmentation: a mask for each box."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from numpy.typing import NDArray

from ppdet_lite.columns import MASKS, Masks
from ppdet_lite.columns.prototypes import Prototypes
from ppdet_lite.metrics import COCOMaskMetric
from ppdet_lite.metrics.records import BOXES_FILE, MASKS_FILE
from ppdet_lite.structures import ColumnTypes, Detections
from ppdet_lite.tasks.task import Task


class InstanceSegmentation(Task):
    """The model predicts `masks` as [N, H, W], 0 or 1, padded to the largest original image.

    Or it predicts box masks, [N, 1, S, S]: probabilities on a grid that spans each box. Or it
    predicts `PrototypeMasks`, which reach the task packed into one array.
    """

    columns: ClassVar[ColumnTypes] = {MASKS: Masks}
    coco_metric = COCOMaskMetric

    def decode(
        self, outputs: Sequence[Any], image_ids: Sequence[int], original_sizes: NDArray[Any]
    ) -> list[Detections]:
        if len(outputs) > 2 and Prototypes.is_packed(outputs[2]):
            table, counts, packed, *others = outputs
            outputs = [table, counts, Prototypes.unpack(packed, counts), *others]
        return super().decode(outputs, image_ids, original_sizes)

    def record_keys(self) -> Mapping[str, Sequence[str]]:
        boxes = [key for key in super().record_keys()[BOXES_FILE] if key != MASKS]
        return {BOXES_FILE: boxes, MASKS_FILE: [MASKS]}
