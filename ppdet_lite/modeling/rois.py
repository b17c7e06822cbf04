"""Regions of interest (RoIs): their batch layout, and RoIAlign."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

import paddle
from paddle import Tensor
from paddle.vision.ops import roi_align

from ppdet_lite import paddle_api
from ppdet_lite.config import Between, Count, NonNegativeInt
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.boxes import area, hw_to_xyxy, split_edges
from ppdet_lite.modeling.deltas import apply_deltas
from ppdet_lite.modeling.layers.precision import full_precision, to_float32
from ppdet_lite.modeling.tensors import constant, topk

_EMPTY_SIDE = 0.01  # pixels; in float32, RoIAlign could round a shorter side to 0
_ONE_PIXEL = (0, 0, 1, 1)  # pooled in place of an empty box, which gives NaN on a CPU
_FINEST_LEVEL = 2  # the pyramid's P2
_MAX_POOLED_VALUES = 2**31 - 1  # the GPU's kernels count them in int32


class RoIs(NamedTuple):
    """A batch's boxes, concatenated over its images, in the pixels of `Images.image`."""

    boxes: Tensor  # [R, 4]
    counts: Tensor  # [B] int32: the number of RoIs in each image


class RoIsByLevel(NamedTuple):
    """Some of a batch's padded boxes, sorted by pyramid level and then by image."""

    rows: Tensor  # [R]: indices into the padded boxes, flattened over the images
    boxes: Tensor  # [R, 4]
    counts: Tensor  # [levels, B] int32
    totals: list[int]  # the number of RoIs at each level


def has_area(boxes: Tensor) -> Tensor:
    """[..., 1]: false for an empty box, such as padding, and for one with a NaN."""
    x1, y1, x2, y2 = paddle.split(boxes, 4, axis=-1)
    return (x2 - x1 > _EMPTY_SIDE) & (y2 - y1 > _EMPTY_SIDE)


def replace_empty(boxes: Tensor, replacement: Sequence[float]) -> Tensor:
    is_kept = paddle.concat([has_area(boxes)] * 4, axis=-1)
    return paddle.where(is_kept, boxes, paddle.zeros_like(boxes) + constant(replacement))


def repeat_for_rois(per_image: Tensor, rois: RoIs) -> Tensor:
    """[R, ...]: for each RoI, its image's row of `per_image`."""
    rows = paddle.arange(paddle.shape(rois.boxes)[0], dtype="int32").unsqueeze(1)
    ends = paddle.cumsum(rois.counts).astype("int32")
    return paddle.gather(per_image, (rows >= ends).astype("int64").sum(axis=1))


def clip_to_sizes(boxes: Tensor, sizes: Tensor) -> Tensor:
    """Clip boxes [..., 4] to images whose heights and widths are `sizes` [..., 2]."""
    return paddle.minimum(boxes, hw_to_xyxy(sizes)).clip(min=0.0)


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
        with full_precision():
            boxes = replace_empty(rois.boxes, _ONE_PIXEL)
            if self.start_level == self.end_level:
                return self._pool_level(features, self.start_level, boxes, rois.counts)
            by_level, original_order, counts = paddle_api.distribute_fpn_proposals(
                boxes,
                rois.counts,
                self.start_level + _FINEST_LEVEL,
                self.end_level + _FINEST_LEVEL,
                self.canconical_level,
                self.canonical_size,
            )
            parts = [
                self._pool_level(features, self.start_level + index, by_level[index], counts[index])
                for index in range(len(by_level))
            ]
            return paddle.gather(paddle.concat(parts), original_order.reshape([-1]))

    def distribute(self, boxes: Tensor) -> RoIsByLevel:
        """Drop the empty ones of `boxes` [B, M, 4], and sort the rest for `pool`.

        This is for training, and reads from the device once. If all boxes are empty, one is kept,
        so that the head runs and each of its parameters gets a gradient.
        """
        batch_size, level_count = boxes.shape[0], self.end_level - self.start_level + 1
        with full_precision():
            boxes = boxes.reshape([-1, 4])
            positions = paddle.arange(boxes.shape[0], dtype="float32")
            is_kept = has_area(boxes).flatten()
            is_kept |= (positions == 0) & ~is_kept.any()
            boxes = replace_empty(boxes, _ONE_PIXEL)
            levels = self._levels(boxes)
            levels = paddle.where(is_kept, levels, paddle.full_like(levels, level_count))
            is_at_level = levels == paddle.arange(level_count, dtype="float32").unsqueeze(1)
            counts = is_at_level.reshape([level_count, batch_size, -1]).sum(axis=2).astype("int32")
            totals = counts.numpy().sum(axis=1).tolist()
            _, rows = topk(levels * boxes.shape[0] + positions, sum(totals), largest=False)
            return RoIsByLevel(rows, paddle.gather(boxes, rows), counts, totals)

    def pool(self, features: list[Tensor], rois: RoIsByLevel) -> Tensor:
        """[R, channels, resolution, resolution], in the order of `rois`."""
        parts, start = [], 0
        with full_precision():
            for index, total in enumerate(rois.totals):
                if total:
                    level, boxes = self.start_level + index, rois.boxes[start : start + total]
                    parts.append(self._pool_level(features, level, boxes, rois.counts[index]))
                start += total
            return paddle.concat(parts) if len(parts) > 1 else parts[0]

    def _levels(self, boxes: Tensor) -> Tensor:
        """Each box's level, counted from `start_level` (Lin et al., 2017, equation 1)."""
        octaves = paddle.log2(area(split_edges(boxes)).sqrt() / self.canonical_size + 1e-6)
        levels = octaves.floor() + (self.canconical_level - _FINEST_LEVEL - self.start_level)
        return levels.clip(0, self.end_level - self.start_level)

    def _pool_level(
        self, features: list[Tensor], level: int, boxes: Tensor, counts: Tensor
    ) -> Tensor:
        self._check_count(boxes.shape[0], features[level].shape[1])
        scales: Any = self.spatial_scale
        return roi_align(
            to_float32(features[level]),
            boxes,
            counts,
            self.resolution,
            scales[level],
            self.sampling_ratio,
            self.aligned,
        )

    @paddle.jit.not_to_static
    def _check_count(self, count: int, channels: int) -> None:
        limit = _MAX_POOLED_VALUES // (channels * self.resolution**2)
        if paddle.in_dynamic_mode() and count > limit:
            raise ConfigError(
                f"This batch has {count:,} RoIs, and RoIAlign can pool at most {limit:,} of their "
                "size at once. Lower the reader's batch_size."
            )
