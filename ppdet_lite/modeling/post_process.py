"""The section of a config that pairs a way to decode boxes with their suppression."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ppdet_lite.config import Count, component, register
from ppdet_lite.modeling.nms import MultiClassNMS


@register
@dataclass(frozen=True)
class BBoxPostProcess:
    """`decode` belongs to the family, which calls the two in turn."""

    __shared__ = ("num_classes",)
    __inject__ = ("decode", "nms")

    decode: Any
    nms: MultiClassNMS = component("MultiClassNMS")
    num_classes: Count = 80
