"""Detectors and their parts. Importing this package registers them all."""

from ppdet_lite.modeling import architectures, assigners, backbones, heads, losses, necks
from ppdet_lite.modeling.detector import Detector, ExportTraits, ShapeSpec
from ppdet_lite.modeling.nms import MultiClassNMS

__all__ = [
    "Detector",
    "ExportTraits",
    "MultiClassNMS",
    "ShapeSpec",
    "architectures",
    "assigners",
    "backbones",
    "heads",
    "losses",
    "necks",
]
