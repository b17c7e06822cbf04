"""The regions that an R-CNN looks at: their layout, their refinement and their features."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

import paddle
from paddle import Tensor
from paddle.vision.ops import roi_align

from ppdet_lite import paddle_api
from ppdet_lite.config import Between, Count, NonNegativeInt
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.layers import full_precision

_Weight = Annotated[float, Between(1e-6)]
DeltaWeights = tuple[_Weight, _Weight, _Weight, _Weight]
"""What the changes in x, y, width and height are multiplied by before a network learns them."""

_MOST_GROWTH = math.log(1000 / 16)
_LEAST_SIDE = 1e-6
_FINEST_LEVEL = 2  # the pyramid's P2


class Regions(NamedTuple):
    """A batch's boxes, image after image, in the pixels of `Images.image`."""

    boxes: Tensor  # [R, 4]
    counts: Tensor  # [B] int32: rows of each image


def for_each_region(of_images: Tensor, regions: Regions) -> Tensor:
    """[R, ...]: the row of `of_images` that belongs to each region's image."""
    rows = paddle.arange(paddle.shape(regions.boxes)[0], dtype="int32").unsqueeze(1)
    ends = paddle.cumsum(regions.counts).astype("int32")
    return paddle.gather(of_images, (rows >= ends).astype("int64").sum(axis=1))


def clip_to_sizes(boxes: Tensor, sizes: Tensor) -> Tensor:
    """Keep boxes [..., 4] inside images whose heights and widths `sizes` [..., 2] gives."""
    height, width = paddle.split(sizes, 2, axis=-1)
    limits = paddle.concat([width, height, width, height], axis=-1)
    return paddle.minimum(boxes, limits).clip(min=0.0)


def _centre_and_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    first, last = paddle.split(boxes, 2, axis=-1)
    size = last - first
    return first + 0.5 * size, size


def deltas_between(boxes: Tensor, goals: Tensor, weights: Sequence[float]) -> Tensor:
    """The shifts, as shares of each box, and the logarithms of the growths that give `goals`."""
    centre, size = _centre_and_size(boxes)
    goal_centre, goal_size = _centre_and_size(goals)
    size, goal_size = size.clip(min=_LEAST_SIDE), goal_size.clip(min=_LEAST_SIDE)
    deltas = paddle.concat([(goal_centre - centre) / size, paddle.log(goal_size / size)], axis=-1)
    return deltas * paddle.to_tensor(list(weights), "float32")


def apply_deltas(boxes: Tensor, deltas: Tensor, weights: Sequence[float]) -> Tensor:
    """The inverse of `deltas_between`, with broadcasting."""
    centre, size = _centre_and_size(boxes)
    shift, growth = paddle.split(deltas / paddle.to_tensor(list(weights), "float32"), 2, axis=-1)
    centre = shift * size + centre
    half = 0.5 * paddle.exp(growth.clip(max=_MOST_GROWTH)) * size
    return paddle.concat([centre - half, centre + half], axis=-1)


@dataclass(frozen=True)
class RoIAlign:
    """Resamples each region to a square, from the level of a pyramid that suits its size."""

    resolution: Count = 14
    spatial_scale: float | Sequence[float] = ()  # of each level; `on` sets it
    sampling_ratio: Annotated[int, Between(-1)] = 0  # points along a bin; up to 0: one a pixel
    canconical_level: int = 4  # PaddleDetection's spelling
    canonical_size: Count = 224
    start_level: NonNegativeInt = 0
    end_level: NonNegativeInt = 3
    aligned: bool = False

    def on(self, levels: Sequence[Any]) -> RoIAlign:
        """These settings for feature maps with these `ShapeSpec`s."""
        if len(levels) > 1 and not self.start_level <= self.end_level < len(levels):
            raise ConfigError(
                f"roi_extractor reads levels {self.start_level} to {self.end_level}, but there "
                f"are only levels 0 to {len(levels) - 1}. Change its start_level or end_level.",
                key="roi_extractor",
            )
        scaled = replace(self, spatial_scale=[1 / level.stride for level in levels])
        return scaled if len(levels) > 1 else replace(scaled, start_level=0, end_level=0)

    def __call__(self, features: list[Tensor], regions: Regions) -> Tensor:
        """[R, channels, resolution, resolution]."""
        if self.start_level == self.end_level:
            return self._resample(features, self.start_level, regions)
        boxes, restoring, counts = paddle_api.distribute_fpn_proposals(
            regions.boxes,
            regions.counts,
            self.start_level + _FINEST_LEVEL,
            self.end_level + _FINEST_LEVEL,
            self.canconical_level,
            self.canonical_size,
        )
        parts = [
            self._resample(features, self.start_level + index, Regions(boxes[index], counts[index]))
            for index in range(len(boxes))
        ]
        return paddle.gather(paddle.concat(parts), restoring.reshape([-1]))

    def _resample(self, features: list[Tensor], level: int, regions: Regions) -> Tensor:
        scales: Any = self.spatial_scale
        with full_precision():
            return roi_align(
                features[level].astype("float32"),
                regions.boxes,
                regions.counts,
                self.resolution,
                scales[level],
                self.sampling_ratio,
                self.aligned,
            )
