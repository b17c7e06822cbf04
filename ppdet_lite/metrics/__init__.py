"""Evaluation metrics, COCO's result files, and the evaluation report."""

from ppdet_lite.metrics.coco import COCOMaskMetric, COCOMetric
from ppdet_lite.metrics.records import read_detections
from ppdet_lite.metrics.scores import Metric, Scores
from ppdet_lite.metrics.voc import VOCMetric

__all__ = ["COCOMaskMetric", "COCOMetric", "Metric", "Scores", "VOCMetric", "read_detections"]
