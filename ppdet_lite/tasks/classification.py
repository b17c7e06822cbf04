"""Classification: one class for the whole image."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.config import Between, register
from ppdet_lite.config.settings import EvalSettings
from ppdet_lite.errors import DataError
from ppdet_lite.metrics import Metric, Scores
from ppdet_lite.metrics.accuracy import TOP_K, Accuracy, ClassAnalysis
from ppdet_lite.metrics.analysis import Analysis
from ppdet_lite.metrics.scores import LabelledImages
from ppdet_lite.structures import Classes, Detections
from ppdet_lite.tasks.drawing import draw_ranking
from ppdet_lite.tasks.task import Task

CLASSES_FILE = "classes.json"
TopK = Annotated[int, Between(TOP_K)]


@register
@dataclass(frozen=True)
class Classification(Task):
    """The model predicts probabilities, [B, classes].

    An image's `Detections` are its `top_k` classes, best first. Each has the image as its box.
    """

    top_k: TopK = 100

    best_metric = "top1"
    has_boxes = False
    default_threshold = 0.0

    def require_labels(self, dataset: LabelledImages) -> None:
        if any(dataset[index].label is None for index in range(len(dataset))):
            raise DataError(
                f"A classifier needs a class for each image, which {dataset.source} does not give. "
                "Use a folder for each class or a list of images, with the format classification."
            )

    def decode(
        self,
        outputs: Sequence[NDArray[Any]],
        image_ids: Sequence[int],
        original_sizes: NDArray[Any],
    ) -> list[Detections]:
        found = []
        for image_id, scores, size in zip(image_ids, outputs[0], original_sizes, strict=True):
            labels = np.argsort(-scores, kind="stable")[: self.top_k]
            labels = labels[np.isfinite(scores[labels])]
            image = np.array([0, 0, *np.rint(size[::-1])], np.float32)
            boxes = np.broadcast_to(image, (len(labels), 4))
            found.append(Detections(int(image_id), boxes, scores[labels], labels))
        return found

    def metrics(self, settings: EvalSettings) -> list[Metric]:
        return [Accuracy()]

    def analysis(
        self,
        settings: EvalSettings,
        dataset: LabelledImages,
        detections: Sequence[Detections],
        scores: Scores,
    ) -> Analysis:
        return ClassAnalysis(dataset, detections)

    def record_keys(self) -> Mapping[str, Sequence[str]]:
        return {CLASSES_FILE: []}

    def draw(
        self, image: NDArray[np.uint8], found: Detections, classes: Classes
    ) -> NDArray[np.uint8]:
        return draw_ranking(image, found.select(np.argsort(-found.scores)[:TOP_K]), classes)


class Pretraining(Classification):
    """Self-supervised training of a backbone. It reads no labels, and predicts nothing."""

    def require_labels(self, dataset: LabelledImages) -> None:
        pass
