"""The path aggregation network of PP-YOLOE."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

import paddle
from paddle import Tensor, nn

from ppdet_lite.config import Count, Fraction, NonNegative, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.backbones.csp_resnet import rep_block, scale_size
from ppdet_lite.modeling.detector import ShapeSpec, from_input_shape
from ppdet_lite.modeling.grid import height_and_width
from ppdet_lite.modeling.layers.conv_norm import ConvNorm
from ppdet_lite.modeling.layers.drop_block import DropBlock
from ppdet_lite.modeling.layers.pyramid import PyramidPooling, aggregate_paths_coarse_first
from ppdet_lite.modeling.necks.hybrid_encoder import position_embedding
from ppdet_lite.modeling.ops.layer_norm import LayerNorm
from ppdet_lite.modeling.transformers.layers import (
    FeedForwardActivation,
    Stack,
    TransformerLayer,
    as_tokens,
)

_TEMPERATURE = 10000
_ENCODER_KEYS = (
    *("num_layers", "nhead", "dim_feedforward", "activation", "normalize_before"),
    *("dropout", "attn_dropout", "act_dropout"),
)


class _CSPStage(nn.Layer):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        depth: int,
        act: ops.Activation,
        *,
        pooling: bool,
        use_alpha: bool,
    ) -> None:
        super().__init__()
        half = out_channels // 2
        self.conv1 = ConvNorm(in_channels, half, act=act)
        self.conv2 = ConvNorm(in_channels, half, act=act)
        self.convs = nn.Sequential()
        for number in range(depth):
            self.convs.add_sublayer(str(number), rep_block(half, act, use_alpha, residual=False))
            if pooling and number == (depth - 1) // 2:
                self.convs.add_sublayer("spp", PyramidPooling(ConvNorm(4 * half, half, act=act)))
        self.conv3 = ConvNorm(2 * half, out_channels, act=act)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv3(paddle.concat([self.conv1(x), self.convs(self.conv2(x))], axis=1))


@register
class CustomCSPPAN(nn.Layer):
    """Its inputs are ordered from fine to coarse, and its outputs from coarse to fine.

    With `use_trans`, the coarsest input first passes through a transformer's encoder. The keys
    after it describe that encoder.
    """

    __shared__ = ("width_mult", "depth_mult")
    from_config = from_input_shape(channels="in_channels")

    def __init__(
        self,
        in_channels: Sequence[Count] = (256, 512, 1024),
        out_channels: Sequence[Count] = (1024, 512, 256),
        act: ops.Activation = "leaky",
        stage_num: Count = 1,
        block_num: Count = 3,
        spp: bool = False,
        width_mult: NonNegative = 1.0,
        depth_mult: NonNegative = 1.0,
        use_alpha: bool = False,
        drop_block: bool = False,
        block_size: Count = 3,
        keep_prob: Fraction = 0.9,
        use_trans: bool = False,
        num_layers: Count = 4,
        nhead: Count = 4,
        dim_feedforward: Count = 2048,
        dropout: Fraction = 0.1,
        activation: FeedForwardActivation = "gelu",
        attn_dropout: Fraction | None = None,
        act_dropout: Fraction | None = None,
        normalize_before: bool = False,
    ) -> None:
        super().__init__()
        self.encoder = None
        if use_trans:
            layer = partial(TransformerLayer, in_channels[-1], nhead, dim_feedforward, dropout)
            settings = activation, attn_dropout, act_dropout, normalize_before
            norm = LayerNorm(in_channels[-1]) if normalize_before else None
            self.encoder = Stack((layer(*settings) for _ in range(num_layers)), norm)
        if len(out_channels) != len(in_channels):
            raise ConfigError(
                f"the backbone gives {len(in_channels)} levels, so 'out_channels' needs as many.",
                key="out_channels",
            )
        widths = [scale_size(width, width_mult) for width in out_channels]
        depth = scale_size(block_num, depth_mult)

        def stages(in_width: int, width: int, pooling: bool = False) -> nn.Layer:
            stage = partial(_CSPStage, depth=depth, act=act, pooling=pooling, use_alpha=use_alpha)
            in_widths = [in_width] + [width] * (stage_num - 1)
            drop = [DropBlock(block_size, keep_prob)] if drop_block else []
            return nn.Sequential(*[stage(channels, width) for channels in in_widths], *drop)

        coarsest, *finer = reversed(in_channels)
        self.fpn_stages = nn.LayerList([stages(coarsest, widths[0], spp)])
        for lateral, (coarser_width, width) in zip(finer, pairwise(widths), strict=True):
            self.fpn_stages.append(stages(coarser_width // 2 + lateral, width))
        self.fpn_routes = nn.LayerList(ConvNorm(w, w // 2, act=act) for w in widths[:-1])
        self.pan_stages = nn.LayerList(stages(w + next_w, w) for w, next_w in pairwise(widths))
        self.pan_routes = nn.LayerList(ConvNorm(w, w, 3, 2, act=act) for w in widths[1:])
        self.out_shape = [ShapeSpec(width) for width in widths]

    def _ignored_keys(self) -> Iterator[tuple[str, str]]:
        for key in _ENCODER_KEYS if self.encoder is None else ():
            yield key, "only the encoder of 'use_trans' reads it"

    def _encode(self, x: Tensor) -> Tensor:
        if self.encoder is None:
            return x
        height, width = height_and_width(x)
        position = position_embedding(height, width, x.shape[1], _TEMPERATURE, True)
        tokens = self.encoder(as_tokens(x), position)
        return tokens.transpose([0, 2, 1]).reshape([-1, x.shape[1], height, width])

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        features = [*features[:-1], self._encode(features[-1])]
        return aggregate_paths_coarse_first(
            features, self.fpn_routes, self.fpn_stages, self.pan_routes, self.pan_stages
        )
