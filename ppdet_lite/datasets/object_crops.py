"""A data set with one sample for each object, as top-down pose models take them."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ppdet_lite.columns import KEYPOINTS, Keypoints
from ppdet_lite.columns.skeleton import COCO_SKELETON
from ppdet_lite.datasets.dataset import Dataset
from ppdet_lite.datasets.skeletons import skeleton_of
from ppdet_lite.errors import DataError
from ppdet_lite.structures import Classes, ColumnTypes, Sample
from ppdet_lite.transforms.label_sizes import label_size


class ObjectCrops(Dataset):
    """Each object of `whole` that has a labelled keypoint. A sample's id is its index."""

    def __init__(self, whole: Dataset, *, for_training: bool = False) -> None:
        self.whole, self._for_training = whole, for_training
        self.source, self.missing, self.repeat = whole.source, whole.missing, whole.repeat
        found = []
        for image in range(len(whole)):
            objects = self._image(image).objects
            if isinstance(column := objects.extra.get(KEYPOINTS), Keypoints):
                rows = np.flatnonzero(column.is_labelled.any(axis=1) & ~objects.crowd)
                found += [(image, row) for row in rows]
        if not found:
            raise DataError(
                f"This model finds the keypoints of labelled boxes, but no object in {self.source} "
                "has any. Use labels that have keypoints."
            )
        self._places = np.array(found)

    @classmethod
    def for_evaluation(cls, whole: Dataset) -> ObjectCrops:
        """The labels' own skeleton serves to tell which objects have keypoints."""
        column = Keypoints.for_skeleton(skeleton_of(whole) or COCO_SKELETON, one_per_sample=True)
        return cls(whole.with_columns({KEYPOINTS: column}))

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> Sample:
        """The box ends at the centre of its last pixel, as in PaddleDetection."""
        image, row = self._places[index].tolist()
        sample = self._image(image)
        one, last = sample.objects.select(np.array([row])), np.subtract(label_size(sample), 1)[::-1]
        low = one.boxes[:, :2].clip(0, last)
        high = np.minimum(low + one.boxes[:, 2:] - one.boxes[:, :2] - 1, last)
        objects = replace(one, boxes=np.hstack([low, np.maximum(high, low + 1)]), ignored=None)
        return replace(sample, image_id=range(len(self))[index], objects=objects)

    def whole_image(self, index: int) -> Sample:
        return self._image(int(self._places[index, 0]))

    @property
    def classes(self) -> Classes:
        return self.whole.classes

    def with_classes(self, classes: Classes) -> ObjectCrops:
        return self._of(self.whole.with_classes(classes))

    def with_columns(self, columns: ColumnTypes) -> ObjectCrops:
        return self._of(self.whole.with_columns(columns))

    def missing_images(self) -> tuple[Sequence[Path], int]:
        return self.whole.missing_images()

    def _of(self, whole: Dataset) -> ObjectCrops:
        other = copy.copy(self)
        other.whole = whole
        return other

    def _image(self, index: int) -> Sample:
        return self.whole.training_sample(index) if self._for_training else self.whole[index]
