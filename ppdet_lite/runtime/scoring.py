"""Scoring whatever a Predictor runs, which needs no Paddle."""

from __future__ import annotations

import logging
import time

from ppdet_lite.datasets import Dataset
from ppdet_lite.metrics.scoring import Evaluation, Scorer
from ppdet_lite.runtime.predictor import Predictor
from ppdet_lite.structures import Detections

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30


def score_predictor(predictor: Predictor, dataset: Dataset, scorer: Scorer) -> Evaluation:
    dataset = dataset.with_classes(predictor.classes)
    found: list[Detections] = []
    started, next_line = time.monotonic(), 0.0
    for result in predictor.predict(dataset):
        if time.monotonic() >= next_line:
            logger.info("Eval iter: %d", len(found) // predictor.batch_size)
            next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
        found.append(result.detections)
    rate = len(found) / (time.monotonic() - started)
    evaluation = scorer(dataset, found)
    logger.info("Total sample number: %d, average FPS: %.2f", len(found), rate)
    return evaluation
