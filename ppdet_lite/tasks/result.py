"""What a prediction returns."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from pathlib import Path
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.columns import CORNERS, KEYPOINTS, MASKS
from ppdet_lite.files import expand_home
from ppdet_lite.metrics.records import Record
from ppdet_lite.outputs import OutputError, OutputFiles
from ppdet_lite.structures import Category, Classes, Detections
from ppdet_lite.tasks.tabulation import BOX_KEYS, Table, as_csv, as_html, as_table
from ppdet_lite.tasks.task import Task
from ppdet_lite.transforms.image_writing import write_image

_CLASSES_IN_REPR = 8


@dataclass(frozen=True, eq=False)
class Result:
    """The detections in one image. A row of `boxes`, `scores` and `labels` is one of them.

    A classifier's rows are its classes, best first, and each box is the whole image.

    >>> result = model("photo.jpg")
    >>> for one in result[result.scores > 0.8]:
    ...     print(one.names, one.boxes)
    """

    unclipped: Detections  # as the model gave them, which is what is scored
    classes: Classes
    source: Path | None  # None for an image that was given as pixels
    image: NDArray[np.uint8] = field(repr=False)  # [H, W, 3], RGB
    task: Task = field(default_factory=Task, repr=False)
    threshold: float | None = None  # the one that `above` applied
    frame: int | None = None  # its number from 0, if `source` is a video
    time: float | None = None  # in seconds since the video's first frame

    def __len__(self) -> int:
        return len(self.unclipped)

    def __getitem__(self, rows: SupportsIndex | slice | Sequence[int] | NDArray[Any]) -> Result:
        """The detections that a number, a slice, a boolean mask or a list of numbers picks.

        >>> best, confident = result[0], result[result.scores > 0.8]
        >>> cones = result[[name == "cone" for name in result.names]]
        """
        chosen = np.atleast_1d(np.arange(len(self))[rows])
        if chosen.ndim > 1:
            raise IndexError(
                "A Result takes a number, a slice, or one value for each detection. For one "
                "class, write result[[name == NAME for name in result.names]]."
            )
        return replace(self, unclipped=self.unclipped.select(chosen))

    def __iter__(self) -> Iterator[Result]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        return f"<Result {self._summary()}>"

    def _repr_html_(self) -> str:
        return as_html(self._summary(), self.draw(), self._table())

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
        """From 0 to 1. A model gives the best first."""
        return self.detections.scores

    @property
    def labels(self) -> NDArray[np.integer]:
        """Positions among the model's classes."""
        return self.detections.labels

    @property
    def extra(self) -> dict[str, NDArray[Any]]:
        """The task's columns by name, a row for each detection. Decoded at each reading."""
        height, width = self.image.shape[:2]
        return {name: one.to_numpy((height, width)) for name, one in self.unclipped.extra.items()}

    @property
    def masks(self) -> NDArray[np.bool_] | None:
        """[N, H, W], from a model that predicts masks."""
        return self.extra.get(MASKS)

    @property
    def corners(self) -> NDArray[np.floating] | None:
        """[N, 4, 2], from a model of rotated boxes: x and y, clockwise. They are not clipped."""
        return self.extra.get(CORNERS)

    @property
    def keypoints(self) -> NDArray[np.floating] | None:
        """[N, K, 3]: x, y and a score, from a pose model. `task.skeleton.names` names them."""
        return self.extra.get(KEYPOINTS)

    @property
    def names(self) -> list[str]:
        """The class name of each detection."""
        classes = self._known_classes()
        return [classes[label].name for label in self.detections.labels]

    def above(self, threshold: float) -> Result:
        """Only the detections that score `threshold` or more.

        >>> len(result.above(0.8))
        """
        return replace(self, unclipped=self.unclipped.above(threshold), threshold=threshold)

    def crops(self) -> list[NDArray[np.uint8]]:
        """A copy of each box's RGB pixels. Corners are rounded, and a crop is never empty.

        >>> Image.fromarray(result.crops()[0]).save("best.jpg")
        """
        corners = np.rint(np.nan_to_num(self.boxes)).astype(int)
        starts = np.minimum(corners[:, :2], np.subtract(self.image.shape[1::-1], 1))
        boxes = np.hstack([starts, np.maximum(corners[:, 2:], starts + 1)])
        return [self.image[y1:y2, x1:x2].copy() for x1, y1, x2, y2 in boxes]

    def draw(self, threshold: float | None = None) -> NDArray[np.uint8]:
        """The image, as RGB, with the detections that score `threshold` or more.

        By default that is all of them once a threshold has been applied, and 0.5 before.

        >>> Image.fromarray(result.draw()).show()
        """
        if threshold is None:
            threshold = self.task.default_threshold if self.threshold is None else self.threshold
        return self.task.draw(self.image, self.detections.above(threshold), self.classes)

    def save(self, path: str | Path, threshold: float | None = None) -> None:
        """Write what `draw` gives. It replaces any file at `path` but the image itself.

        >>> result.save("boxes.jpg")
        """
        write_image(self._output_path(path, "picture"), self.draw(threshold))

    def to_numpy(self) -> NDArray[np.float32]:
        """[N, 6]: x1, y1, x2, y2, score and label.

        >>> np.save("rows.npy", result.to_numpy())
        """
        return np.column_stack([self.boxes, self.scores, self.labels]).astype(np.float32)

    def to_dicts(self) -> list[dict[str, Any]]:
        """For each detection: name, label, score, x1, y1, x2, y2, and any source, frame or column.

        >>> pandas.DataFrame(result.to_dicts())
        """
        table = self._table()
        return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]

    def to_csv(self, path: str | Path | None = None) -> str:
        """`to_dicts` as CSV text, which is also written to `path` if that is given.

        Text that a spreadsheet would take for a formula gets an apostrophe in front.

        >>> result.to_csv("boxes.csv")
        """
        text = as_csv(self._table())
        if path is not None:
            file = self._output_path(path, "table")
            OutputFiles("path").write_unindexed(file, text.encode(errors="backslashreplace"))
        return text

    def to_coco(self, *, clip: bool = True) -> list[dict[str, Any]]:
        """COCO result records, with the columns, such as `segmentation`, and any `file_name`.

        Without `clip` the boxes are the model's own, as in `bbox.json`.

        >>> json.dumps(result.to_coco())
        """
        files = self.records(clip=clip).values()
        return [reduce(operator.or_, parts) for parts in zip(*files, strict=True)]

    def to_supervision(self) -> Any:
        """As `supervision.Detections`. Its `data` has the names and the other columns.

        >>> supervision.BoxAnnotator().annotate(frame, result.to_supervision())
        """
        import supervision

        columns = self.extra
        if CORNERS in columns:
            columns["xyxyxyxy"] = columns.pop(CORNERS)
        return supervision.Detections(
            xyxy=self.boxes.copy(),
            confidence=self.scores.copy(),
            class_id=self.labels.copy(),
            mask=columns.pop(MASKS, None),
            tracker_id=columns.pop("track_id", None),
            data={**columns, "class_name": np.array(self.names, str)},
        )

    def records(self, *, clip: bool = True, file_name: str = "") -> dict[str, list[Record]]:
        """`to_coco`, divided among the task's result files. `file_name` replaces the source's.

        >>> result.records()["bbox.json"]
        """
        named: dict[str, Any] = {"file_name": file_name or self.source.name} if self.source else {}
        found = self.detections if clip else self.unclipped
        return self.task.records(found, self._known_classes(), **named)

    def _table(self) -> Table:
        origin = {"source": self.source and str(self.source), "frame": self.frame}
        table = as_table(self.detections, self.names, origin)
        return {key: table[key] for key in table if self.task.has_boxes or key not in BOX_KEYS}

    def _summary(self) -> str:
        """Such as "photo.jpg, 640x480: 3 cone, 1 car"."""
        counts = [f"{count} {name}" for name, count in Counter(self.names).most_common()]
        found = ", ".join(counts[:_CLASSES_IN_REPR]) + ", ..." * (len(counts) > _CLASSES_IN_REPR)
        if len(self) and not self.task.has_boxes:
            found = f"{self.names[0]} {self.scores[0]:.2f}"
        height, width = self.image.shape[:2]
        file = f"{self.source.name}, " if self.source else ""
        frame = "" if self.frame is None else f"frame {self.frame}, "
        return f"{file}{frame}{width}x{height}: {found or 'no objects'}"

    def _output_path(self, path: str | Path, output: str) -> Path:
        path = expand_home(path)
        with suppress(OSError):
            if self.source is not None and self.source.samefile(path):
                raise OutputError(
                    f"The {output} would replace its image, {path}. Choose another path."
                )
        return path

    def _known_classes(self) -> Classes:
        """Numbers stand in for the classes of weights that came without names."""
        unnamed = range(len(self.classes), self.detections.labels.max(initial=-1) + 1)
        return (*self.classes, *(Category(label, str(label)) for label in unnamed))
