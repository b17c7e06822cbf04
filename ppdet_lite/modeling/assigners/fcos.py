"""The assignment of FCOS (Tian et al., 2019), by an object's place and size alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import paddle
from paddle import Tensor

from ppdet_lite.batches import Targets
from ppdet_lite.config import NonNegative, register
from ppdet_lite.modeling.assigners.matching import Assignment, DenseOutputs, near_center
from ppdet_lite.modeling.assigners.parts import OBJECTS_AT_ONCE, in_parts
from ppdet_lite.modeling.boxes import area, contains, split_edges
from ppdet_lite.modeling.tensors import arange, device_cache

_NO_OBJECT = 1e30  # as an area


@register
@dataclass(frozen=True)
class FCOSAssigner:
    """A point takes the smallest object around it whose farthest side suits the point's level.

    `object_sizes_boundary` are the distances in pixels at which the levels change. With a
    `center_sampling_radius`, in strides, the point must also be that near the object's center.
    Every point has a row in the result, and a positive's quality is 1.
    """

    object_sizes_boundary: Sequence[NonNegative] = (64, 128, 256, 512)
    center_sampling_radius: NonNegative = 1.5

    @paddle.no_grad()
    def __call__(self, outputs: DenseOutputs, targets: Targets) -> Assignment:
        grid, (images, max_objects) = outputs.grid, targets.valid.shape
        size = grid.centers.shape[0]
        areas, objects = in_parts(
            partial(self._smallest_objects, targets),
            max(OBJECTS_AT_ONCE * size // max_objects, 1),
            grid.centers,
            grid.signed_strides,
            _distance_ranges(tuple(self.object_sizes_boundary), grid.level_sizes),
        )
        gt_index = (objects + arange(images) * max_objects).t().flatten()
        valid = (areas < _NO_OBJECT).astype("float32").t().flatten()
        boxes, labels = (one.flatten(0, 1).gather(gt_index) for one in targets[:2])
        return Assignment(arange(images * size), gt_index, boxes, labels, valid, valid)

    def _smallest_objects(
        self, targets: Targets, centers: Tensor, signed_strides: Tensor, ranges: Tensor
    ) -> Sequence[Tensor]:
        """[M, B]: the area and the index of each point's object in each image."""
        x1, y1, x2, y2 = edges = targets.boxes.split(4, axis=2)
        (x, y, _, _), (low, high) = split_edges(centers), ranges.unbind(axis=1)
        farthest = reduce(paddle.maximum, [x - x1, y - y1, x2 - x, y2 - y])
        fits = contains(edges, x, y) & (farthest > low) & (farthest < high)
        if self.center_sampling_radius:
            fits &= near_center(edges, centers, signed_strides * self.center_sampling_radius)
        fits = fits.astype("float32")  # never for padding, which contains no point
        areas = fits * area(edges) + (1 - fits) * _NO_OBJECT
        return areas.min(axis=1).t(), (-areas).argmax(axis=1).clip(min=0).t()


@device_cache(maxsize=32)
def _distance_ranges(boundaries: Sequence[float], level_sizes: Sequence[int]) -> Tensor:
    """[M, 2]: the limits of each point's level."""
    ranges = np.column_stack([[0, *boundaries], [*boundaries, math.inf]]).astype(np.float32)
    return paddle.to_tensor(np.repeat(ranges, level_sizes, axis=0))
