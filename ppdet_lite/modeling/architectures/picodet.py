"""PicoDet."""

from __future__ import annotations

from paddle import nn

from ppdet_lite.config import Blueprint, component, register
from ppdet_lite.modeling.architectures.one_stage import OneStageDetector
from ppdet_lite.modeling.detector import ExportTraits


@register
class PicoDet(OneStageDetector):
    __inject__ = ("backbone", "neck", "head")
    head_name = "head"
    scratch_learning_rate = 3e-3
    export_traits = ExportTraits("GFL", inputs=("image", "scale_factor"))

    def __init__(
        self,
        backbone: nn.Layer = component("LCNet"),
        neck: Blueprint[nn.Layer] = component("LCPAN"),
        head: Blueprint[nn.Layer] = component("PicoHeadV2"),
    ) -> None:
        super().__init__(backbone, neck, head)
