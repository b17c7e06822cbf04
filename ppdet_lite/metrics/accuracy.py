"""A classifier's top-1 and top-5 accuracy, and the content of its report."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.metrics.analysis import Analysis, SampleHasher
from ppdet_lite.metrics.report.classification import render_classification
from ppdet_lite.metrics.report.data import Json, shareable_image_path
from ppdet_lite.metrics.scores import LabelledImages, Scores, by_class_name, unique_names
from ppdet_lite.structures import Detections

TOP_K = 5
_WORST_IMAGES = 24
_MAX_CLASSES_IN_MATRIX = 2000


class Rankings:
    """Each image's label, and the model's best classes. A class of -1 is no prediction."""

    def __init__(self, dataset: LabelledImages, detections: Sequence[Detections]) -> None:
        self.samples = [dataset[index] for index in range(len(dataset))]
        self.labels = np.array([sample.label for sample in self.samples], np.int64)
        self.predicted = np.full((len(dataset), TOP_K), -1, np.int64)
        self.scores = np.zeros((len(dataset), TOP_K))
        self.label_scores = np.zeros(len(dataset))
        rows = {sample.image_id: row for row, sample in enumerate(self.samples)}
        for found in (one.select(np.isfinite(one.scores)) for one in detections):
            row, best = rows[found.image_id], np.argsort(-found.scores, kind="stable")[:TOP_K]
            self.predicted[row, : len(best)] = found.labels[best]
            self.scores[row, : len(best)] = found.scores[best]
            self.label_scores[row] = found.scores[found.labels == self.labels[row]].sum()
        hits = self.predicted == self.labels[:, None]
        self.correct = {"top1": hits[:, 0], "top5": hits.any(axis=1)}

    def by_class(self, metric: str) -> dict[int, float]:
        """Classes without images are left out."""
        return _means(self.labels, self.correct[metric])


def _means(groups: NDArray[np.int64], values: NDArray[Any]) -> dict[int, float]:
    sizes, sums = np.bincount(groups), np.bincount(groups, values)
    return {group: float(sums[group] / sizes[group]) for group in np.flatnonzero(sizes).tolist()}


class Accuracy:
    """The fraction of images whose class the model ranks first, and among its first five."""

    def metric_names(self) -> list[str]:
        return ["top1", "top5"]

    def score(self, dataset: LabelledImages, detections: Sequence[Detections]) -> Scores:
        rankings = Rankings(dataset, detections)
        values = {name: float(correct.mean()) for name, correct in rankings.correct.items()}
        per_class = by_class_name(rankings.by_class("top1"), dataset.classes)
        return Scores(values, per_class, per_class_title="top1")


class ClassAnalysis(Analysis):
    """The accuracy of each class, the confusion matrix, and the most confident mistakes."""

    def __init__(self, dataset: LabelledImages, detections: Sequence[Detections]) -> None:
        self._dataset, self._rankings = dataset, Rankings(dataset, detections)
        self._names = unique_names(dataset.classes)
        wrong = np.flatnonzero(~self._rankings.correct["top1"])
        margins = self._rankings.label_scores - self._rankings.scores[:, 0]
        self._worst = wrong[np.argsort(margins[wrong], kind="stable")][:_WORST_IMAGES].tolist()
        if count := int((self._rankings.predicted[:, 0] < 0).sum()):
            self.warnings = [f"{count} images have no finite scores, and count as wrong."]

    def content(self, hash_samples: SampleHasher) -> Json:
        rankings = self._rankings
        has_prediction = rankings.predicted[:, 0] >= 0
        best, labels = rankings.predicted[has_prediction, 0], rankings.labels[has_prediction]
        by_class = {name: rankings.by_class(name) for name in rankings.correct}
        by_class["precision"] = _means(best, best == labels)
        images = np.bincount(rankings.labels, minlength=len(self._names)).tolist()
        confusion = None
        if len(self._names) <= _MAX_CLASSES_IN_MATRIX:
            np.add.at(confusion := np.zeros((len(self._names),) * 2, np.int64), (labels, best), 1)
        return {
            "images": len(rankings.samples),
            "metrics": {name: float(correct.mean()) for name, correct in rankings.correct.items()},
            "classes": [
                {"id": int(category.id), "name": self._names[label], "images": images[label]}
                | {key: values.get(label) for key, values in by_class.items()}
                for label, category in enumerate(self._dataset.classes)
            ],
            "confusion": None if confusion is None else confusion.tolist(),
            "worst_images": list(map(self._mistake, self._worst)),
        }

    def page(self, data: Json) -> str:
        return render_classification(data, [self._rankings.samples[row] for row in self._worst])

    def _mistake(self, row: int) -> Json:
        rankings = self._rankings
        sample, best = rankings.samples[row], rankings.predicted[row, 0]
        return {
            "image_id": int(sample.image_id),
            "path": shareable_image_path(sample.path, self._dataset.source),
            "label": self._names[rankings.labels[row]],
            "label_score": float(rankings.label_scores[row]),
            "predicted": self._names[best] if best >= 0 else None,
            "score": float(rankings.scores[row, 0]),
        }
