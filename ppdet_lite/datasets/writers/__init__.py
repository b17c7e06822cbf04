"""Writers of the label formats, for `convert` and `--save_labels`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from ppdet_lite.datasets.writers.coco import CocoWriter
from ppdet_lite.datasets.writers.cvat import CvatWriter
from ppdet_lite.datasets.writers.dota import DotaWriter
from ppdet_lite.datasets.writers.label_studio import LabelStudioWriter
from ppdet_lite.datasets.writers.labelme import LabelMeWriter
from ppdet_lite.datasets.writers.voc import VocWriter
from ppdet_lite.datasets.writers.writer import LabelWriter
from ppdet_lite.datasets.writers.yolo import YoloWriter

WrittenFormat = Literal["coco", "voc", "yolo", "labelme", "cvat", "label-studio", "dota"]
WRITERS: Mapping[WrittenFormat, type[LabelWriter]] = {
    "coco": CocoWriter,
    "voc": VocWriter,
    "yolo": YoloWriter,
    "labelme": LabelMeWriter,
    "cvat": CvatWriter,
    "label-studio": LabelStudioWriter,
    "dota": DotaWriter,
}

__all__ = ["WRITERS", "LabelWriter", "WrittenFormat"]
