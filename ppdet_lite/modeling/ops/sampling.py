"""Weighted sums of points sampled from feature maps: the core of deformable attention.

Each of `levels` is [B, H, W, heads * C]. `points` [B, Q, heads, P, 2] holds normalised x and y,
`counts[n]` of them for level n, and `weights` is [B, Q, heads, P]. The result is [B, Q, heads * C].
"""

import struct
from typing import Any

import paddle
import paddle.nn.functional as F
from paddle import Tensor
from paddle.autograd import PyLayer

from ppdet_lite.modeling.ops import native

_OUTSIDE = 3.0  # in grid_sample's coordinates, where a map spans -1 to 1


def points_in_boxes(offsets: Tensor, boxes: Tensor, scales: Tensor) -> Tensor:
    """Times `scales` [P], an offset of 1 leads from the center of its box [B, Q, 4] to the edge."""
    if native.accepts(offsets, boxes, scales) and _are_fixed_boxes(offsets, boxes, scales):
        return native.apply(_PointsInBoxes, offsets, boxes, scales)
    center, size = paddle.split(boxes.unsqueeze([2, 3]), 2, axis=4)
    return offsets * (size * (scales.unsqueeze(1) * 0.5)) + center


def sum_bilinear_samples(
    levels: list[Tensor], points: Tensor, weights: Tensor, counts: list[int]
) -> Tensor:
    """Bilinear sampling, with zeros outside the map."""
    if native.accepts(*levels, points, weights) and _shapes_match(levels, points, weights, counts):
        return native.apply(_SumOfSamples, counts, points, weights, *levels)
    heads, width = weights.shape[2], levels[0].shape[3]
    grid = (points * 2 - 1).transpose([0, 2, 3, 1, 4]).flatten(0, 1)  # [B * heads, P, Q, 2]
    if paddle.in_dynamic_mode():  # grid_sample crashes on the NaNs of a diverging run
        outside = paddle.full_like(grid, _OUTSIDE)
        grid = paddle.where(grid.abs() < outside, grid, outside)
    grids = paddle.split(grid, counts, axis=1)
    samples = [_grid_sample(level, grids[n], width // heads) for n, level in enumerate(levels)]
    weights = weights.transpose([0, 2, 3, 1]).flatten(0, 1).unsqueeze(1)
    sums = (paddle.concat(samples, axis=2) * weights).sum(2)  # [B * heads, C, Q]
    return sums.reshape([-1, width, sums.shape[2]]).transpose([0, 2, 1])


def sum_nearest_samples(
    levels: list[Tensor], points: Tensor, weights: Tensor, counts: list[int]
) -> Tensor:
    """Nearest-pixel sampling, for deployment backends that lack `grid_sample`."""
    heads = weights.shape[2]
    shape = [0, 0, 0, heads, levels[0].shape[3] // heads]
    level_points = paddle.split(points, counts, axis=3)
    level_weights = paddle.split(weights, counts, axis=3)
    sums = [
        _sum_nearest(level.reshape(shape), level_points[n], level_weights[n])
        for n, level in enumerate(levels)
    ]
    return paddle.add_n(sums).flatten(2)


def _grid_sample(level: Tensor, grid: Tensor, channels: int) -> Tensor:
    planes = level.transpose([0, 3, 1, 2]).reshape([-1, channels, 0, 0])
    return F.grid_sample(planes, grid, align_corners=False)


def _sum_nearest(values: Tensor, points: Tensor, weights: Tensor) -> Tensor:
    _, height, width, heads, channels = values.shape
    x, y = paddle.unbind(points.detach(), axis=4)
    ones = paddle.ones_like(x[:, :1, :, :1], dtype="int64")
    image, head = ones.cumsum(0) - 1, ones.cumsum(2) - 1
    row, column = _nearest_index(y, height), _nearest_index(x, width)
    # No sum is scaled: oneDNN would fuse the two steps, and lose the factor for integers.
    indices = image * (height * width * heads) + row * (width * heads) + column * heads + head
    samples = paddle.gather(values.flatten(0, 3), indices.flatten())
    samples = samples.reshape([-1, *indices.shape[1:], channels])
    return paddle.matmul(weights.unsqueeze(3), samples).squeeze(3)


def _nearest_index(coordinates: Tensor, side: int) -> Tensor:
    """Clips after the cast to integers, so that even a NaN gives a valid index."""
    zeros = paddle.zeros_like(coordinates, dtype="int64")
    indices = (coordinates * (zeros + side).astype("float32") + 0.5).astype("int64")
    return paddle.minimum(paddle.maximum(indices, zeros), zeros + (side - 1))


def _are_fixed_boxes(offsets: Tensor, boxes: Tensor, scales: Tensor) -> bool:
    return (
        boxes.stop_gradient
        and scales.stop_gradient
        and boxes.shape == [*offsets.shape[:2], 4]
        and offsets.shape[3:] == [*scales.shape, 2]
    )


def _shapes_match(levels: list[Tensor], points: Tensor, weights: Tensor, counts: list[int]) -> bool:
    width = levels[0].shape[-1]
    return (
        points.shape == [*weights.shape, 2]
        and weights.shape[3:] == [sum(counts)]
        and len(counts) == len(levels)
        and width % weights.shape[2] == 0
        and all(level.shape[::3] == [weights.shape[0], width] for level in levels)
    )


class _PointsInBoxes(PyLayer):
    @staticmethod
    def forward(ctx: Any, offsets: Tensor, boxes: Tensor, scales: Tensor) -> Tensor:
        batch, queries, heads, count, _ = offsets.shape
        points, ctx.sizes = native.empty(offsets.shape), (batch * queries, heads, count)
        native.call("place_points", offsets, boxes, scales, points, *ctx.sizes, True)
        ctx.save_for_backward(boxes, scales)
        return points

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        doffsets = native.empty(gradients[0].shape)
        native.call("place_points", *gradients, *ctx.saved_tensor(), doffsets, *ctx.sizes, False)
        return doffsets, None, None


class _SumOfSamples(PyLayer):
    @staticmethod
    def forward(
        ctx: Any, counts: list[int], points: Tensor, weights: Tensor, *levels: Tensor
    ) -> Tensor:
        (batch, queries, heads, total), width = weights.shape, levels[0].shape[3]
        shared = (heads, width // heads, queries, total)
        ctx.sizes = [
            struct.pack("9i", *level.shape[:3], *shared, sum(counts[:n]), counts[n])
            for n, level in enumerate(levels)
        ]
        y = native.empty([batch, queries, width])
        for level, sizes in zip(levels, ctx.sizes, strict=True):
            native.call("samples_forward", level, points, weights, y, sizes)
        ctx.save_for_backward(points, weights, *levels)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        points, weights, *levels = inputs = ctx.saved_tensor()
        dpoints, dweights, *dlevels = results = [native.empty(one.shape) for one in inputs]
        for level, dlevel, sizes in zip(levels, dlevels, ctx.sizes, strict=True):
            arrays = (level, points, weights, *gradients, dlevel, dpoints, dweights)
            native.call("samples_backward", *arrays, sizes)
        return native.needed_gradients(inputs, results)
