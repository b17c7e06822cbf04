"""Run a top-down pose model on the boxes of a detector, or on those of the labels."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from ppdet_lite.columns import KEYPOINTS
from ppdet_lite.datasets.findings import some_of
from ppdet_lite.datasets.object_crops import ObjectCrops
from ppdet_lite.errors import UserError
from ppdet_lite.runtime.predictor import Predictor
from ppdet_lite.structures import Classes, Detections, Objects, Sample
from ppdet_lite.tasks import Result, TopDownPoseEstimation
from ppdet_lite.tasks.pose import placed_in

_MIN_BATCH = 8  # crops are small


class BehindDetector(Predictor):
    """The detector's boxes and scores, each with the keypoints that `pose` finds in it."""

    def __init__(self, detector: Predictor, pose: Predictor) -> None:
        if not isinstance(pose.task, TopDownPoseEstimation):
            raise UserError("--detector is for top-down pose models, such as TinyPose. Remove it.")
        if isinstance(detector.task, TopDownPoseEstimation):
            raise UserError("--detector names a top-down pose model. Name one that finds boxes.")
        classes, self._labels = _shared_classes(detector.classes, pose.classes)
        super().__init__(**{one.name: getattr(detector, one.name) for one in fields(detector)})
        self.classes, self.task, self._pose = classes, pose.task, pose

    def _result(self, item: Any, found: Detections) -> Result:
        boxes = replace(found, labels=self._labels[found.labels], extra={})
        result = super()._result(item, boxes.select(boxes.labels >= 0))
        rows = [result.detections.select(np.array([row])) for row in range(len(result))]
        whole = Sample(found.image_id, item.full.path, image=result.image)
        samples = [replace(whole, objects=Objects.of(one.boxes, one.labels)) for one in rows]
        pairs = zip(rows, _detect_crops(self._pose, samples), strict=True)
        points = [placed_in(*pair).extra[KEYPOINTS].values[0] for pair in pairs]
        column = self.task.columns[KEYPOINTS].of(points)
        return replace(result, unclipped=replace(result.unclipped, extra={KEYPOINTS: column}))


def needs_boxes(predictor: Predictor) -> bool:
    """Whether it is a top-down model without a detector."""
    is_top_down = isinstance(predictor.task, TopDownPoseEstimation)
    return is_top_down and not isinstance(predictor, BehindDetector)


def detect_in_labelled_boxes(pose: Predictor, crops: ObjectCrops) -> Iterator[Detections]:
    """What the engine's evaluation finds in these crops, for any kind of model."""
    if pose.slicing:
        raise UserError("--slice_infer has no effect on labelled boxes. Add --detector.")
    return _detect_crops(replace(pose, pipeline=pose.pipeline.for_images(crops)), crops)


def _detect_crops(pose: Predictor, crops: Sequence[Sample] | ObjectCrops) -> Iterator[Detections]:
    samples = iter(crops)
    while batch := list(itertools.islice(samples, max(pose.batch_size, _MIN_BATCH))):
        yield from pose.detect(pose.pipeline(batch))


def _shared_classes(detected: Classes, posed: Classes) -> tuple[Classes, Any]:
    """The result's classes, and the label among them of each of the detector's, or -1."""
    names = [name.casefold() for _, name in detected]
    if [name for _, name in posed] == ["0"] and "person" in names:  # weights without names
        posed = (detected[names.index("person")],)
    positions = {name.casefold(): label for label, (_, name) in enumerate(posed)}
    labels = np.array([positions.get(name, -1) for name in names])
    if len(detected) == len(posed) == 1:
        return detected if posed[0].name == "0" else posed, np.zeros(1, np.int64)
    if (labels < 0).all():
        raise UserError(
            f"The pose model is for {some_of([name for _, name in posed])}, but the detector finds "
            f"{some_of([name for _, name in detected], 10)}. Use another, or give the pose model "
            "the detector's name with -o class_names=[NAME]."
        )
    return posed, labels
