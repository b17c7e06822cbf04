"""What recognising a folder comes to, whatever its format."""

from __future__ import annotations

import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.table import LabelTable
from ppdet_lite.structures import ColumnTypes

Format = Literal["coco", "voc", "yolo", "labelme"]
FORMATS: tuple[Format, ...] = typing.get_args(Format)
_TITLES = {"coco": "COCO", "voc": "Pascal VOC", "yolo": "YOLO", "labelme": "LabelMe"}

Reader = Callable[[Findings, ColumnTypes], LabelTable]
"""Reads one split's labels, with these columns."""


@dataclass(frozen=True)
class Layout:
    format: Format
    root: Path
    readers: Mapping[str, Reader]  # by train, val and test; "all" where nothing is split
    findings: Findings
    listed_names: tuple[str, ...] = ()  # from a class list, if there is one
    notes: Sequence[str] = ()  # how it was read, where that is no fault
    without_image: Mapping[str, Sequence[Path]] = field(default_factory=dict)  # label files

    @property
    def title(self) -> str:
        return _TITLES[self.format]

    @property
    def is_nameless(self) -> bool:
        return self.format == "yolo" and not self.listed_names
