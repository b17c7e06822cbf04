"""RetinaNet."""

from __future__ import annotations

from paddle import nn

from ppdet_lite.config import Blueprint, component, register
from ppdet_lite.modeling.architectures.one_stage import OneStageDetector
from ppdet_lite.modeling.detector import ExportTraits


@register
class RetinaNet(OneStageDetector):
    __inject__ = ("backbone", "neck", "head")
    head_name = "head"
    export_traits = ExportTraits("RetinaNet", ("image", "scale_factor"), min_subgraph_size=40)

    def __init__(
        self,
        backbone: nn.Layer = component("ResNet"),
        neck: Blueprint[nn.Layer] = component("FPN"),
        head: Blueprint[nn.Layer] = component("RetinaHead"),
    ) -> None:
        super().__init__(backbone, neck, head)
