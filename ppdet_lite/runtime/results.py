"""What a prediction returns."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.runtime.drawing import draw, write_image
from ppdet_lite.structures import Category, Classes, Detections


@dataclass(frozen=True)
class Result:
    """The detections in one image. `detections` holds `boxes`, `scores` and `labels` as NumPy."""

    detections: Detections
    classes: Classes
    source: Path | None  # None for an image that was given as pixels
    image: NDArray[np.uint8] = field(repr=False)  # [H, W, 3], RGB

    def __len__(self) -> int:
        return len(self.detections)

    @property
    def names(self) -> list[str]:
        """The class name of each detection."""
        classes = self._known_classes()
        return [classes[label].name for label in self.detections.labels]

    def above(self, threshold: float) -> Result:
        """Only the detections that score `threshold` or more."""
        return replace(self, detections=self.detections.above(threshold))

    def draw(self, threshold: float = 0.5) -> NDArray[np.uint8]:
        """The image, as RGB, with the detections that score `threshold` or more."""
        return draw(self.image, self.detections.above(threshold), self.classes)

    def save(self, path: str | Path, threshold: float = 0.5) -> None:
        """Write what `draw` gives."""
        write_image(path, self.draw(threshold))

    def to_coco(self) -> list[dict[str, Any]]:
        """COCO result records, with `file_name` and `segmentation` where there are such."""
        found, classes = self.detections, self._known_classes()
        boxes = found.boxes.astype(np.float64)
        boxes[:, 2:] -= boxes[:, :2]
        named = {} if self.source is None else {"file_name": self.source.name}
        records: list[dict[str, Any]] = [
            {"image_id": found.image_id, "category_id": classes[label].id}
            | named
            | {"bbox": box, "score": score}
            for label, box, score in zip(
                found.labels, boxes.tolist(), found.scores.tolist(), strict=True
            )
        ]
        for record, mask in zip(records, found.masks or (), strict=False):
            record["segmentation"] = mask
        return records

    def _known_classes(self) -> Classes:
        """Numbers stand in for the classes of weights that came without names."""
        unnamed = range(len(self.classes), self.detections.labels.max(initial=-1) + 1)
        return (*self.classes, *(Category(label, str(label)) for label in unnamed))
