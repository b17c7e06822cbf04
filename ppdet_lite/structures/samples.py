"""An image and its ground truth."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.structures.columns import Columns


class IgnoreRegions(NamedTuple):
    """Parts of an image that may hold objects without labels, such as crowds."""

    boxes: NDArray[np.floating]  # [K, 4]
    classes: NDArray[np.bool_]  # [K, classes]: those that are not background there

    @classmethod
    def concat(cls, parts: Iterable[IgnoreRegions | None]) -> IgnoreRegions | None:
        found = [part for part in parts if part is not None]
        return cls(*map(np.concatenate, zip(*found, strict=True))) if found else None


@dataclass(frozen=True)
class Objects:
    """The labelled objects of one image, a row each."""

    boxes: NDArray[np.floating]  # [N, 4]: x1, y1, x2, y2 in pixels
    labels: NDArray[np.integer]
    crowd: NDArray[np.bool_]
    difficult: NDArray[np.bool_]
    areas: NDArray[np.floating]  # as labelled; decides small, medium or large in evaluation
    weights: NDArray[np.floating]  # under 1 for the objects of blended images
    extra: Columns = field(default_factory=dict)
    ignored: IgnoreRegions | None = None  # not rows: they stay, whichever objects are selected

    @classmethod
    def of(cls, boxes: Any = (), labels: Any = (), **fields: Any) -> Objects:
        """Ordinary objects from boxes and labels; `fields` replace the other defaults."""
        corners = np.asarray(boxes, np.float64).reshape(-1, 4)
        defaults: dict[str, Any] = {
            "crowd": np.zeros(len(corners), bool),
            "difficult": np.zeros(len(corners), bool),
            "areas": np.prod(corners[:, 2:] - corners[:, :2], axis=1),
            "weights": np.ones(len(corners), np.float32),
        }
        return cls(corners, np.asarray(labels, np.int64), **defaults | fields)

    def __len__(self) -> int:
        return len(self.boxes)

    def select(self, keep: NDArray[Any]) -> Objects:
        """The rows that a boolean array or an array of indices picks."""
        rows = np.arange(len(self))[keep]
        return Objects(
            self.boxes[rows],
            self.labels[rows],
            self.crowd[rows],
            self.difficult[rows],
            self.areas[rows],
            self.weights[rows],
            {name: column.select(rows) for name, column in self.extra.items()},
            self.ignored,
        )


@dataclass(frozen=True)
class Sample:
    """One image and its objects. A data set yields it without pixels; `Decode` adds them."""

    image_id: int
    path: Path
    size: tuple[int, int] | None = None  # height and width as the labels state them
    objects: Objects = field(default_factory=Objects.of)
    image: NDArray[Any] | None = None  # [H, W, 3], RGB
    scale_factor: tuple[float, float] = (1.0, 1.0)  # y, x: present size over original size
    labelled_classes: NDArray[np.bool_] | None = None  # [classes]; None if all were labelled
    label: int | None = None  # for classification: the class of the whole image

    def all_labels(self) -> NDArray[np.integer]:
        """The class of the image, or else those of its objects."""
        return self.objects.labels if self.label is None else np.array([self.label], np.int64)
