"""Scoring whatever a Predictor runs, which needs no Paddle."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping
from dataclasses import replace

from ppdet_lite.datasets import Dataset
from ppdet_lite.runtime.predictor import Predictor
from ppdet_lite.structures import Detections
from ppdet_lite.tasks.scorer import Evaluation, Scorer
from ppdet_lite.transforms import check_label_sizes

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30


def score_predictor(predictor: Predictor, dataset: Dataset, scorer: Scorer) -> Evaluation:
    dataset = dataset.with_classes(predictor.classes)
    check_label_sizes(dataset)
    found: list[Detections] = []
    started, next_line = time.monotonic(), 0.0
    for result in predictor.predict(dataset):
        if time.monotonic() >= next_line:
            logger.info("Eval iter: %d", len(found) // predictor.batch_size)
            next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
        found.append(result.unclipped)
    rate = len(found) / (time.monotonic() - started)
    evaluation = scorer(dataset, found)
    logger.info("Total sample number: %d, average FPS: %.2f", len(found), rate)
    return evaluation


def combined(evaluations: Mapping[str, Evaluation]) -> Evaluation:
    """That of EvalDataset, named "", with the metrics of the others under their names."""
    values: dict[str, float] = {}
    per_class: dict[str, float] = {}
    for name, evaluation in evaluations.items():
        prefix = f"{name}/" if name else ""
        values |= {prefix + key: value for key, value in evaluation.values.items()}
        per_class |= {prefix + key: value for key, value in evaluation.per_class.items()}
    return replace(evaluations[""], values=values, per_class=per_class)
