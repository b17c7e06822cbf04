"""What data sets, transforms, metrics and deployment hand to one another, as NumPy."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Rle = dict[str, Any]
"""A mask in COCO's run-length form: `{"size": [height, width], "counts": ...}`."""

Segment = list[NDArray[np.float64]] | Rle
"""One object's outline: polygons, each [points, 2] as x and y, or a mask."""


class Category(NamedTuple):
    """A class. A model's label is its position among the classes; `id` is the data set's own."""

    id: int
    name: str


Classes = tuple[Category, ...]


class ClassAxis(NamedTuple):
    """Where a tensor of weights has its classes.

    Along `axis` lie `groups` like parts, such as anchors. In each, `before` rows of no class come
    first, then `each` rows for every class, then `after` rows of no class, such as the background.
    """

    axis: int = 0
    groups: int = 1
    before: int = 0
    each: int = 1
    after: int = 0


@dataclass(frozen=True)
class Objects:
    """The labelled objects of one image, a row each."""

    boxes: NDArray[np.floating]  # [N, 4]: x1, y1, x2, y2 in pixels
    labels: NDArray[np.integer]
    crowd: NDArray[np.bool_]
    difficult: NDArray[np.bool_]
    areas: NDArray[np.floating]  # as labelled; decides small, medium or large in evaluation
    weights: NDArray[np.floating]  # under 1 for the objects of blended images
    segments: tuple[Segment, ...] | None = None

    @classmethod
    def of(cls, boxes: Any = (), labels: Any = (), **columns: Any) -> Objects:
        """Ordinary objects from boxes and labels; `columns` replace the other defaults."""
        corners = np.asarray(boxes, np.float64).reshape(-1, 4)
        defaults: dict[str, Any] = {
            "crowd": np.zeros(len(corners), bool),
            "difficult": np.zeros(len(corners), bool),
            "areas": np.prod(corners[:, 2:] - corners[:, :2], axis=1),
            "weights": np.ones(len(corners), np.float32),
        }
        return cls(corners, np.asarray(labels, np.int64), **defaults | columns)

    def __len__(self) -> int:
        return len(self.boxes)

    def select(self, keep: NDArray[Any]) -> Objects:
        """The rows that a mask or an array of indices picks."""
        rows = np.arange(len(self))[keep]
        return Objects(
            self.boxes[rows],
            self.labels[rows],
            self.crowd[rows],
            self.difficult[rows],
            self.areas[rows],
            self.weights[rows],
            None if self.segments is None else tuple(self.segments[row] for row in rows),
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


@dataclass(frozen=True)
class Detections:
    """What a detector found in one image, in the pixels of the original."""

    image_id: int
    boxes: NDArray[np.floating]  # [N, 4]: x1, y1, x2, y2
    scores: NDArray[np.floating]
    labels: NDArray[np.integer]
    masks: tuple[Rle, ...] | None = None

    def __len__(self) -> int:
        return len(self.boxes)

    def select(self, keep: NDArray[Any]) -> Detections:
        """The rows that a mask or an array of indices picks."""
        rows = np.arange(len(self))[keep]
        masks = None if self.masks is None else tuple(self.masks[row] for row in rows)
        return Detections(
            self.image_id, self.boxes[rows], self.scores[rows], self.labels[rows], masks
        )

    def above(self, threshold: float) -> Detections:
        return self.select(self.scores >= threshold)
