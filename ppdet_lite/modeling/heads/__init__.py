"""Heads turn feature maps into predictions, and know their losses."""

from ppdet_lite.modeling.heads.pico import PicoFeat, PicoHeadV2
from ppdet_lite.modeling.heads.ppyoloe import PPYOLOEHead
from ppdet_lite.modeling.heads.simple_conv import SimpleConvHead

__all__ = ["PPYOLOEHead", "PicoFeat", "PicoHeadV2", "SimpleConvHead"]
