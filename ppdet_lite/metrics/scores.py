"""The `Metric` protocol, the data set that a metric reads, and the `Scores` that it returns."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ppdet_lite.metrics.tables import DetectionTable
from ppdet_lite.structures import Classes, ColumnTypes, Detections, Sample
from ppdet_lite.tables import format_table

_CONTROL_CATEGORIES = ("Cc", "Cf", "Cs", "Zl", "Zp")  # of Unicode


class LabelledImages(Protocol):
    """The part of a data set that metrics read."""

    @property
    def classes(self) -> Classes: ...

    @property
    def source(self) -> Path: ...

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Sample: ...

    def with_columns(self, columns: ColumnTypes, /) -> LabelledImages: ...

    def stated_id(self, image_id: int, /) -> int | str: ...


@dataclass(frozen=True)
class Scores:
    """The result of a metric. Classes without ground truth have no AP and are left out."""

    values: dict[str, float]
    per_class: dict[str, float] = field(default_factory=dict)
    summary: str = ""
    mask_per_class: dict[str, float] = field(default_factory=dict)
    class_metrics: dict[str, dict[str, float]] = field(default_factory=dict)  # COCO's, as "ap50"
    lower_is_better: frozenset[str] = frozenset()  # names in `values`
    table: DetectionTable | None = field(default=None, compare=False, repr=False)  # for reuse
    per_class_title: str = "AP"  # what `per_class` holds

    def class_table(self) -> str:
        """The score of each class, as a plain-text table."""
        columns = {self.per_class_title: self.per_class}
        if self.mask_per_class:
            columns["mask AP"] = self.mask_per_class
        rows = [
            [_escape_controls(name), *(f"{column[name]:.3f}" for column in columns.values())]
            for name in self.per_class
        ]
        return format_table([["class", *columns], *rows])


class Metric(Protocol):
    """A metric is stateless. The detections' labels are indices into `dataset.classes`."""

    def score(self, dataset: LabelledImages, detections: Sequence[Detections]) -> Scores: ...


def unique_names(classes: Classes) -> list[str]:
    """The class names, with the id appended to each name that several classes have."""
    counts = Counter(name for _, name in classes)
    return [name if counts[name] == 1 else f"{name} (id {id_})" for id_, name in classes]


def by_class_name(by_label: Mapping[int, float], classes: Classes) -> dict[str, float]:
    names = unique_names(classes)
    return {names[label]: float(value) for label, value in by_label.items()}


def _escape_controls(name: str) -> str:
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in _CONTROL_CATEGORIES else c for c in name
    )
