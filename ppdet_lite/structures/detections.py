"""What a model predicts for one image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.structures.columns import Columns, concat_columns
from ppdet_lite.structures.geometry import Matrix, Size


@dataclass(frozen=True)
class Detections:
    """The detections of one image, a row each, in the pixels of the original image."""

    image_id: int
    boxes: NDArray[np.floating]  # [N, 4]: x1, y1, x2, y2
    scores: NDArray[np.floating]
    labels: NDArray[np.integer]
    extra: Columns = field(default_factory=dict)

    @classmethod
    def concat(cls, parts: Sequence[Detections], size: Size) -> Detections:
        """Several sets of detections of one image of `size`."""
        return cls(
            parts[0].image_id,
            np.concatenate([part.boxes for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.labels for part in parts]),
            concat_columns(parts, size),
        )

    def __len__(self) -> int:
        return len(self.boxes)

    def select(self, keep: NDArray[Any]) -> Detections:
        """The rows that a boolean array or an array of indices picks."""
        rows = np.arange(len(self))[keep]
        extra = {name: column.select(rows) for name, column in self.extra.items()}
        return Detections(
            self.image_id, self.boxes[rows], self.scores[rows], self.labels[rows], extra
        )

    def above(self, threshold: float) -> Detections:
        return self.select(self.scores >= threshold)

    def rescaled(self, matrix: Matrix, size: Size) -> Detections:
        """The detections after a `scaling` onto an image of `size`."""
        boxes = self.boxes * np.tile(matrix.diagonal(), 2) + np.tile(matrix[:, 2], 2)
        extra = {name: column.warp(matrix, size) for name, column in self.extra.items()}
        return replace(self, boxes=boxes.astype(self.boxes.dtype), extra=extra)
