"""Whole detectors: what a config's `architecture` names."""

from ppdet_lite.modeling.architectures.one_stage import OneStageDetector
from ppdet_lite.modeling.architectures.picodet import PicoDet
from ppdet_lite.modeling.architectures.yolo import PPYOLOE, PPYOLOEWithAuxHead, YOLOv3

__all__ = ["PPYOLOE", "OneStageDetector", "PPYOLOEWithAuxHead", "PicoDet", "YOLOv3"]
