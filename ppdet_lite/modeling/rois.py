"""Regions of interest (RoIs): their batch layout, box deltas and RoIAlign."""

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
from ppdet_lite.modeling.boxes import hw_to_xyxy
from ppdet_lite.modeling.layers.precision import full_precision

_Weight = Annotated[float, Between(1e-6)]
DeltaWeights = tuple[_Weight, _Weight, _Weight, _Weight]
"""The factors of the regression targets for x, y, width and height."""

_MAX_LOG_SCALE = math.log(1000 / 16)
_MIN_SIDE = 1e-6
_FINEST_LEVEL = 2  # the pyramid's P2


class RoIs(NamedTuple):
    """A batch's boxes, concatenated over its images, in the pixels of `Images.image`."""

    boxes: Tensor  # [R, 4]
    counts: Tensor  # [B] int32: the number of RoIs in each image


def repeat_for_rois(per_image: Tensor, rois: RoIs) -> Tensor:
    """[R, ...]: for each RoI, its image's row of `per_image`."""
    rows = paddle.arange(paddle.shape(rois.boxes)[0], dtype="int32").unsqueeze(1)
    ends = paddle.cumsum(rois.counts).astype("int32")
    return paddle.gather(per_image, (rows >= ends).astype("int64").sum(axis=1))


def clip_to_sizes(boxes: Tensor, sizes: Tensor) -> Tensor:
    """Clip boxes [..., 4] to images whose heights and widths are `sizes` [..., 2]."""
    return paddle.minimum(boxes, hw_to_xyxy(sizes)).clip(min=0.0)


def _center_and_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    top_left, bottom_right = paddle.split(boxes, 2, axis=-1)
    size = bottom_right - top_left
    return top_left + 0.5 * size, size


def get_deltas(boxes: Tensor, targets: Tensor, weights: Sequence[float]) -> Tensor:
    """The regression targets from `boxes` to `targets`: relative shifts and log scales."""
    center, size = _center_and_size(boxes)
    target_center, target_size = _center_and_size(targets)
    size, target_size = size.clip(min=_MIN_SIDE), target_size.clip(min=_MIN_SIDE)
    deltas = paddle.concat(
        [(target_center - center) / size, paddle.log(target_size / size)], axis=-1
    )
    return deltas * paddle.to_tensor(list(weights), "float32")


def apply_deltas(boxes: Tensor, deltas: Tensor, weights: Sequence[float]) -> Tensor:
    """The inverse of `get_deltas`, with broadcasting."""
    center, size = _center_and_size(boxes)
    shift, log_scale = paddle.split(deltas / paddle.to_tensor(list(weights), "float32"), 2, axis=-1)
    center = shift * size + center
    half = 0.5 * paddle.exp(log_scale.clip(max=_MAX_LOG_SCALE)) * size
    return paddle.concat([center - half, center + half], axis=-1)


def decode_boxes(rois: RoIs, deltas: Tensor, weights: Sequence[float], im_shape: Tensor) -> Tensor:
    """Apply `deltas` [R, n, 4] to the RoIs, and clip the boxes to their images."""
    boxes = apply_deltas(rois.boxes.unsqueeze(1), deltas, weights)
    return clip_to_sizes(boxes, repeat_for_rois(im_shape, rois).unsqueeze(1))


@dataclass(frozen=True)
class RoIAlign:
    """Pools each RoI to a fixed square, from the pyramid level that suits its size."""

    resolution: Count = 14
    spatial_scale: float | Sequence[float] = ()  # of each level; `for_levels` sets it
    sampling_ratio: Annotated[int, Between(-1)] = 0  # points per bin side; 0 or -1 is adaptive
    canconical_level: int = 4  # PaddleDetection's spelling
    canonical_size: Count = 224
    start_level: NonNegativeInt = 0
    end_level: NonNegativeInt = 3
    aligned: bool = False

    def for_levels(self, levels: Sequence[Any]) -> RoIAlign:
        """A copy configured for feature maps with these `ShapeSpec`s."""
        if len(levels) > 1 and not self.start_level <= self.end_level < len(levels):
            raise ConfigError(
                f"roi_extractor reads levels {self.start_level} to {self.end_level}, but there "
                f"are only levels 0 to {len(levels) - 1}. Change its start_level or end_level.",
                key="roi_extractor",
            )
        scaled = replace(self, spatial_scale=[1 / level.stride for level in levels])
        return scaled if len(levels) > 1 else replace(scaled, start_level=0, end_level=0)

    def __call__(self, features: list[Tensor], rois: RoIs) -> Tensor:
        """[R, channels, resolution, resolution]."""
        if self.start_level == self.end_level:
            return self._pool(features, self.start_level, rois)
        boxes, original_order, counts = paddle_api.distribute_fpn_proposals(
            rois.boxes,
            rois.counts,
            self.start_level + _FINEST_LEVEL,
            self.end_level + _FINEST_LEVEL,
            self.canconical_level,
            self.canonical_size,
        )
        parts = [
            self._pool(features, self.start_level + index, RoIs(boxes[index], counts[index]))
            for index in range(len(boxes))
        ]
        return paddle.gather(paddle.concat(parts), original_order.reshape([-1]))

    def _pool(self, features: list[Tensor], level: int, rois: RoIs) -> Tensor:
        scales: Any = self.spatial_scale
        with full_precision():
            return roi_align(
                features[level].astype("float32"),
                rois.boxes,
                rois.counts,
                self.resolution,
                scales[level],
                self.sampling_ratio,
                self.aligned,
            )
