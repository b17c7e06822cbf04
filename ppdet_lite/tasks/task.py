"""Object detection, the task that the others extend."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.config.settings import EvalSettings
from ppdet_lite.datasets.layouts.layout import IMAGE_FORMATS
from ppdet_lite.errors import DataError, UserError
from ppdet_lite.metrics import COCOMetric, Metric, Scores, VOCMetric
from ppdet_lite.metrics.analysis import Analysis, BoxAnalysis
from ppdet_lite.metrics.records import BOXES_FILE, Record, coco_records
from ppdet_lite.metrics.scores import LabelledImages
from ppdet_lite.structures import Classes, ColumnTypes, Detections
from ppdet_lite.tasks.drawing import draw

IdWriter = Callable[[int], int | str]


class Task:
    """All that the engine, the export and the runtime know of what a model predicts.

    This class is detection by boxes. A subclass names further `columns` and overrides what
    differs. Register it, so that an export can name it. A task has no state, and needs no Paddle.
    """

    columns: ClassVar[ColumnTypes] = {}
    """Read from the labels into `Targets.extra`, and predicted in `Predictions.extra`."""
    best_metric: ClassVar[str] = "bbox_ap"
    """The default of the config's `best_metric`."""
    coco_metric: ClassVar[type[COCOMetric]] = COCOMetric
    has_boxes: ClassVar[bool] = True
    """False if the model describes whole images, and predicts one tensor."""
    default_threshold: ClassVar[float] = 0.5

    def require_labels(self, dataset: LabelledImages) -> None:
        """Refuse a data set that is for another kind of model."""
        if getattr(dataset, "format", None) in IMAGE_FORMATS:
            raise DataError(f"{dataset.source} is read without boxes, which a detector needs.")

    def require_boxes(self, feature: str) -> None:
        if not self.has_boxes:
            raise UserError(f"{feature} is for detectors, and this model classifies whole images.")

    def decode(
        self,
        outputs: Sequence[NDArray[Any]],
        image_ids: Sequence[int],
        original_sizes: NDArray[Any],
    ) -> list[Detections]:
        """A live or exported model's outputs as each image's detections, best score first.

        `outputs` are the rows and the counts of `Predictions`, and then the `columns` in order.
        """
        table, counts, *extra = outputs
        if counts.any():
            self._check_shapes(outputs, len(image_ids))
        else:  # with no detection, Paddle's operators give placeholders of other shapes
            table = np.empty((0, 6), np.float32)
        sizes, found = np.rint(original_sizes).astype(int).tolist(), []
        for image_id, (height, width), count, end in zip(
            image_ids, sizes, counts, np.cumsum(counts), strict=True
        ):
            rows = np.arange(end - count, end)
            rows = rows[table[rows, 0] >= 0]
            rows = rows[np.argsort(-table[rows, 1], kind="stable")]
            boxes, scores, labels = table[rows, 2:], table[rows, 1], table[rows, 0].astype(np.int64)
            columns = {
                name: column.from_detections(output, rows, boxes, (height, width))
                for (name, column), output in zip(self.columns.items(), extra, strict=False)
            }
            found.append(Detections(int(image_id), boxes, scores, labels, columns))
        return found

    def for_comparison(self) -> Task:
        """The task that decodes both sides in the check of an export."""
        return self

    def for_scoring(
        self, dataset: LabelledImages, detections: Sequence[Detections]
    ) -> tuple[LabelledImages, Sequence[Detections]]:
        """The images and the detections to score and save, from those that the model ran on."""
        return dataset, detections

    def metrics(self, settings: EvalSettings) -> list[Metric]:
        """What scores the detections. The config's `metric` chooses how boxes are scored."""
        if settings.metric == "VOC":
            return [VOCMetric(settings.map_type, settings.overlap_thresh)]
        return [self.coco_metric(settings.max_dets)] if settings.metric == "COCO" else []

    def analysis(
        self,
        settings: EvalSettings,
        dataset: LabelledImages,
        detections: Sequence[Detections],
        scores: Scores,
    ) -> Analysis:
        """The warnings, the suggested threshold and the report. `scores` are the first metric's."""
        return BoxAnalysis(settings, self.coco_metric, dataset, detections, scores)

    def record_keys(self) -> Mapping[str, Sequence[str]]:
        """The name of each result file, and which of `bbox` and the columns its records hold."""
        return {BOXES_FILE: ["bbox", *self.columns]}

    def records(
        self, found: Detections, classes: Classes, stated_id: IdWriter = int, **more: Any
    ) -> dict[str, list[Record]]:
        """One image's COCO result records, by file. Each record also gets the fields `more`.

        `stated_id` maps an image id to the one in the label file, which may be text.
        """
        image_id = stated_id(int(found.image_id))
        return {
            name: coco_records(found, classes, keys, image_id, **more)
            for name, keys in self.record_keys().items()
        }

    def draw(
        self, image: NDArray[np.uint8], found: Detections, classes: Classes
    ) -> NDArray[np.uint8]:
        """A copy of an RGB image with all these detections drawn on it."""
        return draw(image, found, classes)

    def areas(self, found: Detections) -> NDArray[Any]:
        """For merging tiles. As in PaddleDetection, 1 is added to each side."""
        sides = found.boxes[:, 2:] - found.boxes[:, :2]
        return np.where((sides < 0).any(axis=1), 0, (sides + 1).prod(axis=1))

    def overlap(self, some: Detections, others: Detections) -> NDArray[Any]:
        """[some, others]: the part of their `areas` that each pair shares."""
        width, height = (
            np.minimum(some.boxes[:, None, axis + 2], others.boxes[:, axis + 2])
            - np.maximum(some.boxes[:, None, axis], others.boxes[:, axis])
            for axis in (0, 1)
        )
        return (width + 1) * (height + 1) * ((width >= 0) & (height >= 0))

    def _check_shapes(self, outputs: Sequence[NDArray[Any]], images: int) -> None:
        total = int(outputs[1].sum())
        expected = {"rows": (total, 6), "counts": (images,)}
        for name, output in zip([*expected, *self.columns], outputs, strict=False):
            if output.shape != (shape := expected.get(name, (total, *output.shape[1:]))):
                raise UserError(
                    f"The model gives '{name}' the shape {list(output.shape)}, but {total} "
                    f"detections in {images} image(s) need {list(shape)}. Correct its Predictions."
                )
