"""What a prediction returns."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.outputs import OutputError, is_same_file
from ppdet_lite.structures import Category, Classes, Detections
from ppdet_lite.tasks.detections import decode_mask
from ppdet_lite.tasks.drawing import draw, write_image


@dataclass(frozen=True)
class Result:
    """The detections in one image. A row of `boxes`, `scores` and `labels` is one of them."""

    unclipped: Detections  # as the model gave them, which is what is scored
    classes: Classes
    source: Path | None  # None for an image that was given as pixels
    image: NDArray[np.uint8] = field(repr=False)  # [H, W, 3], RGB
    threshold: float | None = None  # the one that `above` applied

    def __len__(self) -> int:
        return len(self.unclipped)

    @cached_property
    def detections(self) -> Detections:
        """With the boxes clipped to the image."""
        height, width = self.image.shape[:2]
        boxes = self.unclipped.boxes
        limits = np.array([width, height] * 2, boxes.dtype)
        return replace(self.unclipped, boxes=boxes.clip(0, limits))

    @property
    def boxes(self) -> NDArray[np.floating]:
        """[N, 4]: x1, y1, x2, y2 in the image's pixels, and inside it."""
        return self.detections.boxes

    @property
    def scores(self) -> NDArray[np.floating]:
        return self.detections.scores

    @property
    def labels(self) -> NDArray[np.integer]:
        """Positions among the model's classes."""
        return self.detections.labels

    @property
    def masks(self) -> NDArray[np.bool_] | None:
        """[N, H, W], from a model that predicts masks. They are decoded at each reading."""
        if self.detections.masks is None:
            return None
        masks = [decode_mask(mask) for mask in self.detections.masks]
        return np.array(masks, bool).reshape(len(masks), *self.image.shape[:2])

    @property
    def names(self) -> list[str]:
        """The class name of each detection."""
        classes = self._known_classes()
        return [classes[label].name for label in self.detections.labels]

    def above(self, threshold: float) -> Result:
        """Only the detections that score `threshold` or more."""
        return replace(self, unclipped=self.unclipped.above(threshold), threshold=threshold)

    def draw(self, threshold: float | None = None) -> NDArray[np.uint8]:
        """The image, as RGB, with the detections that score `threshold` or more.

        By default that is all of them once a threshold has been applied, and 0.5 before.
        """
        if threshold is None:
            threshold = 0.5 if self.threshold is None else self.threshold
        return draw(self.image, self.detections.above(threshold), self.classes)

    def save(self, path: str | Path, threshold: float | None = None) -> None:
        """Write what `draw` gives. It replaces any file at `path` but the image itself."""
        if self.source is not None and is_same_file(Path(path), self.source):
            raise OutputError(f"The picture would replace its image, {path}. Choose another path.")
        write_image(path, self.draw(threshold))

    def to_numpy(self) -> NDArray[np.float32]:
        """[N, 6]: x1, y1, x2, y2, score and label."""
        return np.column_stack([self.boxes, self.scores, self.labels]).astype(np.float32)

    def to_coco(self, *, clip: bool = True) -> list[dict[str, Any]]:
        """COCO result records, with `file_name` and `segmentation` where there are such.

        Without `clip` the boxes are the model's own, as in `bbox.json`.
        """
        found, classes = self.detections if clip else self.unclipped, self._known_classes()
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
