"""Scoring detections against labels, and COCO's result files."""

from ppdet_lite.metrics.coco import COCOMaskMetric, COCOMetric
from ppdet_lite.metrics.records import coco_records, read_detections
from ppdet_lite.metrics.scores import LabelledImages, Metric, Scores
from ppdet_lite.metrics.voc import MapType, VOCMetric

__all__ = [
    "COCOMaskMetric",
    "COCOMetric",
    "LabelledImages",
    "MapType",
    "Metric",
    "Scores",
    "VOCMetric",
    "coco_records",
    "read_detections",
]
