"""RT-DETR's neck: attention within the coarsest level, then convolutions between levels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

import paddle
from paddle import Tensor, nn

from ppdet_lite.config import (
    Between,
    Blueprint,
    Count,
    NonNegative,
    NonNegativeInt,
    component,
    register,
)
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.detector import ShapeSpec, from_input_shape
from ppdet_lite.modeling.layers.conv_norm import ConvNorm, RepVggBlock, conv_block
from ppdet_lite.modeling.layers.pyramid import aggregate_paths
from ppdet_lite.modeling.tensors import device_cache
from ppdet_lite.modeling.transformers.layers import (
    Stack,
    as_tokens,
    frequencies,
    row_column_indices,
)


class CSPRepBlock(nn.Layer):
    """The sum of two branches of `inner` channels, of which one passes through RepVGG blocks."""

    def __init__(
        self, inputs: int, inner: int, outputs: int, blocks: int, act: ops.Activation
    ) -> None:
        super().__init__()
        self.conv1, self.conv2 = conv_block(inputs, inner), conv_block(inputs, inner)
        self.bottlenecks = nn.Sequential(*(RepVggBlock(inner, inner, act) for _ in range(blocks)))
        self.conv3 = nn.Identity() if inner == outputs else conv_block(inner, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv3(self.bottlenecks(self.conv1(x)) + self.conv2(x))


@register
class HybridEncoder(nn.Layer):
    """`legacy_grid` uses PaddleDetection's position embedding, which is right only for squares."""

    __shared__: tuple[str, ...] = ("depth_mult", "act", "legacy_grid")
    __inject__ = ("encoder_layer",)
    from_config = from_input_shape(channels="in_channels", strides="feat_strides")

    def __init__(
        self,
        in_channels: Sequence[Count] = (512, 1024, 2048),
        feat_strides: Sequence[Count] = (8, 16, 32),
        hidden_dim: Count = 256,
        use_encoder_idx: Sequence[NonNegativeInt] = (2,),
        num_encoder_layers: NonNegativeInt = 1,
        encoder_layer: Blueprint[nn.Layer] = component("TransformerLayer"),
        pe_temperature: Annotated[float, Between(1)] = 10000,
        expansion: NonNegative = 1.0,
        depth_mult: NonNegative = 1.0,
        act: ops.Activation = "silu",
        legacy_grid: bool = True,
    ) -> None:
        super().__init__()
        if any(index >= len(in_channels) for index in use_encoder_idx):
            raise ConfigError(
                f"use_encoder_idx counts from 0, and the backbone gives {len(in_channels)} levels. "
                "Change it, or the backbone's return_idx.",
                key="use_encoder_idx",
            )
        self.hidden_dim = width = hidden_dim
        self.use_encoder_idx = list(use_encoder_idx)
        self.pe_temperature, self.legacy_grid = pe_temperature, legacy_grid
        self.out_shape = [ShapeSpec(width, stride) for stride in feat_strides]
        self.input_proj = nn.LayerList([ConvNorm(n, width, names=("0", "1")) for n in in_channels])
        self.encoder = nn.LayerList(
            Stack(encoder_layer(hidden_dim=width) for _ in range(num_encoder_layers))
            for _ in use_encoder_idx
        )
        fusion = (expansion, round(3 * depth_mult), act)
        steps = range(len(in_channels) - 1)
        self.lateral_convs = nn.LayerList([self._new_lateral() for _ in steps])
        self.fpn_blocks = nn.LayerList([self._new_fusion(*fusion) for _ in steps])
        self.downsample_convs = nn.LayerList([self._new_downsample() for _ in steps])
        self.pan_blocks = nn.LayerList([self._new_fusion(*fusion) for _ in steps])

    def _new_lateral(self) -> nn.Layer:
        return conv_block(self.hidden_dim, self.hidden_dim)

    def _new_downsample(self) -> nn.Layer:
        return conv_block(self.hidden_dim, self.hidden_dim, 3, 2)

    def _new_fusion(self, expansion: float, blocks: int, act: ops.Activation) -> nn.Layer:
        """The block that merges two concatenated levels."""
        width = self.hidden_dim
        return CSPRepBlock(2 * width, max(int(width * expansion), 1), width, blocks, act)

    def forward(self, stages: list[Tensor]) -> list[Tensor]:
        levels = [project(stages[n]) for n, project in enumerate(self.input_proj)]
        for n, encoder in enumerate(self.encoder):
            level = levels[self.use_encoder_idx[n]]
            height, width = level.shape[2], level.shape[3]
            position = position_embedding(
                height, width, self.hidden_dim, self.pe_temperature, self.legacy_grid
            )
            tokens = encoder(as_tokens(level), position).transpose([0, 2, 1])
            levels[self.use_encoder_idx[n]] = tokens.reshape([0, 0, height, width])
        return aggregate_paths(
            levels, self.lateral_convs, self.fpn_blocks, self.downsample_convs, self.pan_blocks
        )


@device_cache(maxsize=32)
def position_embedding(
    height: int, width: int, channels: int, temperature: float, legacy_grid: bool
) -> Tensor:
    """[H * W, C]: the sines and the cosines of the row, then those of the column."""
    rows, columns = row_column_indices(height, width)
    y, x = rows - 1, columns - 1
    if legacy_grid:
        last_row, index = rows[:, -1:], y * columns[:, :, -1:] + x
        y = ((index + 0.5) / last_row).floor()
        x = index - y * last_row
    omega = frequencies(channels // 4, temperature)
    y, x = y.reshape([-1, 1]) * omega, x.reshape([-1, 1]) * omega
    return paddle.concat([y.sin(), y.cos(), x.sin(), x.cos()], axis=1)
