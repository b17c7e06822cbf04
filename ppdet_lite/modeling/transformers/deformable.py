"""Multi-scale deformable attention (Zhu et al., 2021; Lv et al., 2024)."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn

from ppdet_lite.modeling.layers.precision import full_precision, to_float32
from ppdet_lite.modeling.ops.sampling import (
    points_in_boxes,
    sum_bilinear_samples,
    sum_nearest_samples,
)
from ppdet_lite.modeling.transformers.layers import linear, zero_linear


class DeformableAttention(nn.Layer):
    """Each head samples `points[n]` points of level n, around the query's box.

    `discrete` samples the nearest pixel, so the offsets get no gradient. `saves_scale` puts
    `num_points_scale` into the weights file, as RT-DETR's first version does not. Without
    `projects`, no linear layer comes before or after the sampling.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        points: Sequence[int],
        *,
        discrete: bool,
        saves_scale: bool,
        projects: bool = True,
    ) -> None:
        super().__init__()
        self.heads, self.points = heads, list(points)
        self.sum_samples = sum_nearest_samples if discrete else sum_bilinear_samples
        scale = np.repeat(1 / np.array(points, np.float32), points)
        self.register_buffer("num_points_scale", paddle.to_tensor(scale), saves_scale)
        self.sampling_offsets = zero_linear(width, heads * sum(points) * 2)
        self.sampling_offsets.bias.set_value(_initial_offsets(heads, points))
        for parameter in self.sampling_offsets.parameters():
            parameter.stop_gradient = discrete
        self.attention_weights = zero_linear(width, heads * sum(points))
        self.value_proj, self.output_proj = (
            linear(width, width, xavier=True, bias=0.0) if projects else nn.Identity()
            for _ in range(2)
        )

    def forward(self, query: Tensor, boxes: Tensor, memory: list[Tensor]) -> Tensor:
        """`query` is [B, Q, C], `boxes` [B, Q, 4], and each level of `memory` [B, H, W, C]."""
        shape = [0, 0, self.heads, sum(self.points)]
        offsets = to_float32(self.sampling_offsets(query)).reshape([*shape, 2])
        scores = to_float32(self.attention_weights(query)).reshape(shape)
        levels = [to_float32(self.value_proj(level)) for level in memory]
        with full_precision():
            points = points_in_boxes(offsets, boxes, to_float32(self.num_points_scale))
            sums = self.sum_samples(levels, points, F.softmax(scores), self.points)
        return self.output_proj(sums)


def _initial_offsets(heads: int, points: Sequence[int]) -> np.ndarray:
    """Each head starts in its own direction, with points evenly spaced up to the box's edge."""
    angles = np.arange(heads) * (2 * np.pi / heads)
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    directions /= np.abs(directions).max(axis=1, keepdims=True)
    steps = np.concatenate([np.arange(1, count + 1) for count in points])
    return (directions[:, None] * steps[:, None]).astype(np.float32).ravel()
