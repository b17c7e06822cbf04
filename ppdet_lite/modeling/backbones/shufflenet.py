"""ShuffleNetV2 (Ma et al., 2018), and ESNet, which the first PicoDet made of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated

import paddle
from paddle import Tensor, nn
from paddle.nn.initializer import KaimingNormal

from ppdet_lite.config import Between, Count, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.backbones.mobile_blocks import SqueezeExcite
from ppdet_lite.modeling.backbones.stages import parse_stages, run_stages, shuffle_channels
from ppdet_lite.modeling.detector import ShapeSpec
from ppdet_lite.modeling.layers.conv_norm import ConvNorm
from ppdet_lite.modeling.layers.init import make_divisible, start_depthwise_as_identity

_Factor = Annotated[float, Between(0.1)]
_STEM_WIDTH = 24
_SHUFFLENET_WIDTHS = {
    0.25: (24, 48, 96),
    0.33: (32, 64, 128),
    0.5: (48, 96, 192),
    1.0: (116, 232, 464),
    1.5: (176, 352, 704),
    2.0: (244, 488, 976),
}
_ESNET_DEPTHS = (3, 7, 3)

_conv = partial(ConvNorm, weight_attr=KaimingNormal(), names=("_conv", "_batch_norm"))


def _depthwise(channels: int, stride: int = 1, act: ops.Activation | None = None) -> nn.Layer:
    return _conv(channels, channels, 3, stride, channels, act=act)


class _Block(nn.Layer):
    """Changes half of the channels. ESNet's is `enhanced` by a ghost module and a channel gate."""

    def __init__(self, width: int, inner: int, act: ops.Activation, enhanced: bool) -> None:
        super().__init__()
        self._conv_pw = _conv(width // 2, inner // 2, act=act)
        self._conv_dw = _depthwise(inner // 2)
        self._se = SqueezeExcite(inner) if enhanced else None
        self._conv_linear = _conv(inner if enhanced else inner // 2, width // 2, act=act)

    def forward(self, x: Tensor) -> Tensor:
        kept, changed = paddle.split(x, 2, axis=1)
        pointwise = self._conv_pw(changed)
        y = self._conv_dw(pointwise)
        if self._se is not None:
            y = self._se(paddle.concat([pointwise, y], axis=1))
        return shuffle_channels(kept, self._conv_linear(y))


class _HalvingBlock(nn.Layer):
    """ESNet's is `enhanced` by a channel gate, and by two convolutions in place of the shuffle."""

    def __init__(
        self, in_channels: int, width: int, inner: int, act: ops.Activation, enhanced: bool
    ) -> None:
        super().__init__()
        self._conv_dw_1 = _depthwise(in_channels, 2)
        self._conv_linear_1 = _conv(in_channels, width // 2, act=act)
        self._conv_pw_2 = _conv(in_channels, inner // 2, act=act)
        self._conv_dw_2 = _depthwise(inner // 2, 2)
        self._se = SqueezeExcite(inner // 2) if enhanced else nn.Identity()
        self._conv_linear_2 = _conv(inner // 2, width // 2, act=act)
        self.enhanced = enhanced
        if enhanced:
            self._conv_dw_mv1 = _depthwise(width, act="hard_swish")
            self._conv_pw_mv1 = _conv(width, width, act="hard_swish")

    def forward(self, x: Tensor) -> Tensor:
        first = self._conv_linear_1(self._conv_dw_1(x))
        second = self._conv_linear_2(self._se(self._conv_dw_2(self._conv_pw_2(x))))
        if not self.enhanced:
            return shuffle_channels(first, second)
        return self._conv_pw_mv1(self._conv_dw_mv1(paddle.concat([first, second], axis=1)))


class _ShuffleBackbone(nn.Layer):
    """`inner_width` gives the width within a block, from the block's index and its own width."""

    def __init__(
        self,
        depths: Sequence[int],
        widths: Sequence[int],
        inner_width: Callable[[int, int], int],
        act: ops.Activation,
        feature_maps: int | Sequence[int],
        enhanced: bool,
    ) -> None:
        super().__init__()
        self._conv1 = _conv(3, _STEM_WIDTH, 3, 2, act=act)
        self.blocks: list[nn.Layer] = []
        shapes = [ShapeSpec(_STEM_WIDTH, 4)]
        for stage, (depth, width) in enumerate(zip(depths, widths, strict=True), start=2):
            for number in range(1, depth + 1):
                settings = width, inner_width(len(self.blocks), width), act, enhanced
                halving = partial(_HalvingBlock, shapes[-1].channels)
                block = halving(*settings) if number == 1 else _Block(*settings)
                self.blocks.append(self.add_sublayer(f"{stage}_{number}", block))
                shapes.append(ShapeSpec(width, 2 ** (stage + 1)))
        self.return_idx = parse_stages("feature_maps", feature_maps, range(2, len(shapes) + 1))
        self.out_shape = [shapes[index + 1] for index in self.return_idx]
        start_depthwise_as_identity(self)

    def forward(self, image: Tensor) -> list[Tensor]:
        return run_stages(ops.max_pool(self._conv1(image), 3, 2), self.blocks, self.return_idx)


@register
class ShuffleNetV2(_ShuffleBackbone):
    """`feature_maps` counts the blocks from 2."""

    def __init__(
        self,
        scale: _Factor = 1.0,
        act: ops.Activation = "relu",
        feature_maps: Count | Sequence[Count] = (5, 13, 17),
    ) -> None:
        if scale not in _SHUFFLENET_WIDTHS:
            raise ConfigError(f"scale must be one of {list(_SHUFFLENET_WIDTHS)}.", key="scale")
        widths = _SHUFFLENET_WIDTHS[scale]
        super().__init__((4, 8, 4), widths, lambda _, width: width, act, feature_maps, False)


@register
class ESNet(_ShuffleBackbone):
    """`feature_maps` counts the blocks from 2. `channel_ratio` narrows the inside of each."""

    def __init__(
        self,
        scale: _Factor = 1.0,
        act: ops.Activation = "hard_swish",
        feature_maps: Count | Sequence[Count] = (4, 11, 14),
        channel_ratio: Sequence[_Factor] = (1,) * 13,
    ) -> None:
        if len(channel_ratio) != (blocks := sum(_ESNET_DEPTHS)):
            raise ConfigError(f"channel_ratio needs {blocks} numbers.", key="channel_ratio")

        def inner_width(index: int, width: int) -> int:
            return make_divisible(int(width * channel_ratio[index]))

        widths = [make_divisible(width * scale, 16) for width in (128, 256, 512)]
        super().__init__(_ESNET_DEPTHS, widths, inner_width, act, feature_maps, True)
