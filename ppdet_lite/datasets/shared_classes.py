"""The classes that a data set and a model share, for checking the one against the other."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.datasets.class_mapping import ClassMapping
from ppdet_lite.datasets.classes import match_classes, match_names, numbered
from ppdet_lite.datasets.dataset import Dataset
from ppdet_lite.structures import Classes, Detections, Objects


@dataclass(frozen=True)
class SharedClasses:
    """In the data's labels. Of the classes that a model merges, the commonest stands for all."""

    of_model: NDArray[np.int64]  # for each class of the model; -1 if the data never labels it
    of_data: NDArray[np.int64]
    unknown: list[str]  # the classes with objects that the model lacks

    @classmethod
    def of(cls, dataset: Dataset, model: Classes, choice: ClassMapping) -> SharedClasses:
        """A model that shares no class with the data is refused."""
        counts = Counter(label for sample in dataset for label in sample.objects.labels.tolist())
        names = [name for _, name in dataset.classes]
        new = choice.new_names(names)
        used = [label for label, _ in counts.most_common() if names[label] in new]
        merged = list(dict.fromkeys(new[names[label]] for label in used))
        found = match_names(numbered(merged), model, range(len(merged)))
        in_model = {label: found[merged.index(new[names[label]])] for label in used}
        if max(found, default=0) < 0:  # refused, unless one side's names are only numbers
            _, labels = match_classes(dataset.classes, model, used, dataset.source)
            in_model = dict(enumerate(labels))
        of_model, of_data = np.full(len(model), -1), np.arange(len(names))
        for label in used:
            if (other := in_model[label]) >= 0:
                of_model[other] = of_data[label] = label if of_model[other] < 0 else of_model[other]
        return cls(of_model, of_data, [names[label] for label in used if in_model[label] < 0])

    @property
    def is_checked(self) -> NDArray[np.bool_]:
        return np.isin(self.of_data, self.of_model)

    def objects(self, objects: Objects) -> Objects:
        return replace(objects, labels=self.of_data[objects.labels])

    def detections(self, found: Detections) -> Detections:
        """Only the boxes, and only of the classes that the data labels."""
        labels = self.of_model[found.labels]
        return replace(found, labels=labels, extra={}).select(labels >= 0)
