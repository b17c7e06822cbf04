"""Weighted sums of points read from a feature map: the core of deformable attention.

`values` is [B, H, W, heads, C], `points` [B, Q, heads, P, 2] holds x and y as shares of the map,
and `weights` is [B, Q, heads, P]. The result is [B, Q, heads, C].
"""

from typing import Any

import paddle
import paddle.nn.functional as F
from paddle import Tensor
from paddle.autograd import PyLayer

from ppdet_lite.modeling.ops import native


def sum_of_samples(values: Tensor, points: Tensor, weights: Tensor) -> Tensor:
    """Each point is interpolated from four cells. Outside the map, all is 0."""
    if native.accepts(values, points, weights) and _kernel_applies(values, points, weights):
        return native.apply(_SumOfSamples, values, points, weights)
    heads, channels = values.shape[3:]
    planes = values.transpose([0, 3, 4, 1, 2]).flatten(0, 1)
    grid = (points * 2 - 1).transpose([0, 2, 1, 3, 4]).flatten(0, 1)
    if paddle.in_dynamic_mode():  # at NaN, which a diverging run reaches, grid_sample crashes
        grid = paddle.where(grid.abs() < 3, grid, paddle.full_like(grid, 3))
    samples = F.grid_sample(planes, grid, align_corners=False)
    sums = (samples * weights.transpose([0, 2, 1, 3]).flatten(0, 1).unsqueeze(1)).sum(3)
    return sums.reshape([-1, heads, channels, sums.shape[2]]).transpose([0, 3, 1, 2])


def sum_of_cells(values: Tensor, points: Tensor, weights: Tensor) -> Tensor:
    """Each point reads one cell, which needs no `grid_sample` where the model is deployed."""
    _, height, width, heads, channels = values.shape
    x, y = paddle.unbind(points.detach(), axis=4)
    ones = paddle.ones_like(x[:, :1, :, :1], dtype="int64")
    image, head = ones.cumsum(0) - 1, ones.cumsum(2) - 1
    cells = ((image * height + _cell(y, height)) * width + _cell(x, width)) * heads + head
    samples = paddle.gather(values.flatten(0, 3), cells.flatten())
    samples = samples.reshape([-1, *cells.shape[1:], channels])
    return paddle.matmul(weights.unsqueeze(3), samples).squeeze(3)


def _cell(shares: Tensor, side: int) -> Tensor:
    """The limits are applied to integers, so that even a NaN stays within the map."""
    zeros = paddle.zeros_like(shares, dtype="int64")
    cells = (shares * (zeros + side).astype("float32") + 0.5).astype("int64")
    return paddle.minimum(paddle.maximum(cells, zeros), zeros + (side - 1))


def _kernel_applies(values: Tensor, points: Tensor, weights: Tensor) -> bool:
    batch, _, _, heads, _ = values.shape
    return (
        points.shape == [*weights.shape, 2]
        and weights.ndim == 4
        and weights.shape[::2] == [batch, heads]
    )


class _SumOfSamples(PyLayer):
    @staticmethod
    def forward(ctx: Any, values: Tensor, points: Tensor, weights: Tensor) -> Tensor:
        batch, queries, heads, count = weights.shape
        y = native.empty([batch, queries, heads, values.shape[4]])
        ctx.sizes = (*values.shape, queries, count)
        native.call("samples_forward", values, points, weights, y, *ctx.sizes)
        ctx.save_for_backward(values, points, weights)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        inputs = ctx.saved_tensor()
        results = tuple(map(native.gradient_for, inputs))
        native.call("samples_backward", *inputs, *gradients, *results, *ctx.sizes)
        return results
