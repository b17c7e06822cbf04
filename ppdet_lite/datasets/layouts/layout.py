"""The result of detecting a folder's layout, the same for every label format."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.table import LabelTable
from ppdet_lite.structures import ColumnTypes

Format = Literal[
    "coco",
    "voc",
    "yolo",
    "labelme",
    "cvat",
    "label-studio",
    "dota",
    "via",
    "createml",
    "tensorflow",
    "retinanet",
    "open-images",
    "kitti",
    "visdrone",
    "classification",
    "unlabelled",
    "coco-keypoints",
]
FORMATS: Mapping[Format, str] = {
    "coco": "COCO",
    "voc": "Pascal VOC",
    "yolo": "YOLO",
    "labelme": "LabelMe",
    "cvat": "CVAT",
    "label-studio": "Label Studio",
    "dota": "DOTA",
    "via": "VIA",
    "createml": "Create ML",
    "tensorflow": "TensorFlow CSV",
    "retinanet": "RetinaNet CSV",
    "open-images": "Open Images",
    "kitti": "KITTI",
    "visdrone": "VisDrone",
}
IMAGE_FORMATS: Mapping[Format, str] = {"classification": "image", "unlabelled": "no"}
"""Those without boxes. They are read when asked for, since any folder of images may fit them."""
COCO_KEYPOINTS: Format = "coco-keypoints"
"""COCO's `person_keypoints_*.json`, where they lie beside its `instances_*.json`."""

Reader = Callable[[Findings, ColumnTypes], LabelTable]
"""Reads one split's labels, with these columns."""


@dataclass(frozen=True)
class Layout:
    format: Format
    root: Path
    readers: Mapping[str, Reader]  # by split; the only one is "all" if the data has none
    findings: Findings
    listed_names: tuple[str, ...] = ()  # from a class list, if there is one
    notes: Sequence[str] = ()  # how the folder was read, for the log
    orphan_labels: Mapping[str, Sequence[Path]] = field(default_factory=dict)  # have no image
    has_numbers: bool = False  # whether the labels give classes by number, as YOLO's do
    has_keypoint_files: bool = False  # which only `COCO_KEYPOINTS` reads

    @property
    def syntax(self) -> Format:
        """The format of the files themselves."""
        return "coco" if self.format == COCO_KEYPOINTS else self.format

    @property
    def title(self) -> str:
        return {**FORMATS, **IMAGE_FORMATS}[self.syntax]

    @property
    def is_nameless(self) -> bool:
        """Whether the classes have only numbers."""
        return (self.has_numbers or self.format == "yolo") and not self.listed_names
