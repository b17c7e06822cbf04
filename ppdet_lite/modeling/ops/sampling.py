"""Weighted sums of points sampled from a feature map: the core of deformable attention.

`values` is [B, H, W, heads, C], `points` [B, Q, heads, P, 2] holds normalised x and y, and
`weights` is [B, Q, heads, P]. The result is [B, Q, heads, C].
"""

from typing import Any

import paddle
import paddle.nn.functional as F
from paddle import Tensor
from paddle.autograd import PyLayer

from ppdet_lite.modeling.ops import native


def sum_bilinear_samples(values: Tensor, points: Tensor, weights: Tensor) -> Tensor:
    """Bilinear sampling, with zeros outside the map."""
    if native.accepts(values, points, weights) and _kernel_applies(values, points, weights):
        return native.apply(_SumOfSamples, values, points, weights)
    heads, channels = values.shape[3:]
    planes = values.transpose([0, 3, 4, 1, 2]).flatten(0, 1)
    grid = (points * 2 - 1).transpose([0, 2, 1, 3, 4]).flatten(0, 1)
    if paddle.in_dynamic_mode():  # grid_sample crashes on the NaNs of a diverging run
        grid = paddle.where(grid.abs() < 3, grid, paddle.full_like(grid, 3))
    samples = F.grid_sample(planes, grid, align_corners=False)
    sums = (samples * weights.transpose([0, 2, 1, 3]).flatten(0, 1).unsqueeze(1)).sum(3)
    return sums.reshape([-1, heads, channels, sums.shape[2]]).transpose([0, 3, 1, 2])


def sum_nearest_samples(values: Tensor, points: Tensor, weights: Tensor) -> Tensor:
    """Nearest-pixel sampling, for deployment backends that lack `grid_sample`."""
    _, height, width, heads, channels = values.shape
    x, y = paddle.unbind(points.detach(), axis=4)
    ones = paddle.ones_like(x[:, :1, :, :1], dtype="int64")
    image, head = ones.cumsum(0) - 1, ones.cumsum(2) - 1
    row, column = _nearest_index(y, height), _nearest_index(x, width)
    indices = ((image * height + row) * width + column) * heads + head
    samples = paddle.gather(values.flatten(0, 3), indices.flatten())
    samples = samples.reshape([-1, *indices.shape[1:], channels])
    return paddle.matmul(weights.unsqueeze(3), samples).squeeze(3)


def _nearest_index(coordinates: Tensor, side: int) -> Tensor:
    """Clips after the cast to integers, so that even a NaN gives a valid index."""
    zeros = paddle.zeros_like(coordinates, dtype="int64")
    indices = (coordinates * (zeros + side).astype("float32") + 0.5).astype("int64")
    return paddle.minimum(paddle.maximum(indices, zeros), zeros + (side - 1))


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
