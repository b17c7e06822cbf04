"""Lite-HRNet (Yu et al., 2021): branches of several resolutions, which exchange their features."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import paddle
import paddle.nn.functional as F
from numpy.typing import NDArray
from paddle import Tensor, nn
from paddle.nn.initializer import Normal

from ppdet_lite.config import Between, NonNegative, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.backbones.stages import shuffle_channels
from ppdet_lite.modeling.detector import ShapeSpec
from ppdet_lite.modeling.layers.conv_norm import ConvFactory, ConvNorm, batch_norm, fold_norm
from ppdet_lite.modeling.layers.init import predictor
from ppdet_lite.modeling.tensors import constant

_STEM_WIDTH = 32
_INITIAL_STD = 0.001
_BLOCKS = 2  # in each module


class _Architecture(NamedTuple):
    width: int  # of the finest branch. Each further one is twice as wide
    modules: tuple[int, int, int]  # in each stage
    weights_channels: bool  # in place of the 1x1 convolutions of a shuffle block


_ARCHITECTURES = {
    "lite_18": _Architecture(40, (2, 4, 2), True),
    "lite_30": _Architecture(40, (3, 8, 3), True),
    "naive": _Architecture(30, (2, 4, 2), False),
    "wider_naive": _Architecture(40, (2, 4, 2), False),
}


def _upsample(x: Tensor, octaves: int) -> Tensor:
    for _ in range(octaves):
        x = ops.upsample_2x(x)
    return x


@paddle.jit.not_to_static
def _double_bilinearly(x: Tensor) -> Tensor:
    """With aligned corners. Unlike a resize, matrix products are the same in every runtime."""
    rows, columns = (constant(_bilinear_weights(side)).astype(x.dtype) for side in x.shape[2:])
    return paddle.matmul(rows, paddle.matmul(x, columns, transpose_y=True))


def _bilinear_weights(side: int) -> NDArray[np.float64]:
    positions = np.linspace(0, side - 1, 2 * side)
    return (1 - abs(positions[:, None] - np.arange(side))).clip(min=0)


class _Projection(nn.Layer):
    """An optional depthwise convolution with a `stride`, then a pointwise one."""

    def __init__(
        self, in_channels: int, out_channels: int, stride: int | None, act: ops.Activation | None
    ) -> None:
        super().__init__()
        self.act = act
        conv = partial(ops.Conv2D, weight_attr=Normal(std=_INITIAL_STD), bias_attr=False)
        layers = [conv(in_channels, out_channels, 1), nn.BatchNorm2D(out_channels)]
        if stride:
            depthwise = conv(in_channels, in_channels, 3, stride, 1, groups=in_channels)
            layers = [depthwise, nn.BatchNorm2D(in_channels), *layers]
        for number, layer in enumerate(layers):
            self.add_sublayer(str(number), layer)

    def forward(self, x: Tensor) -> Tensor:
        layers = list(self.children())
        if len(layers) > 2:
            x = ops.norm_act(layers[0](x), layers[1], None)
        return ops.norm_act(layers[-2](x), layers[-1], self.act)

    def fuse(self) -> None:
        layers: list[Any] = list(self.children())
        for number in range(1, len(layers), 2):
            self.add_sublayer(str(number), fold_norm(layers[number - 1], layers[number]))


class _Stem(nn.Layer):
    def __init__(self, conv: ConvFactory) -> None:
        super().__init__()
        width, half = _STEM_WIDTH, _STEM_WIDTH // 2
        self.conv1 = conv(3, width, 3, 2, act="relu")
        self.branch1 = nn.Sequential(conv(half, half, 3, 2, half), conv(half, half, act="relu"))
        self.expand_conv = conv(half, width, act="relu")
        self.depthwise_conv = conv(width, width, 3, 2, width)
        self.linear_conv = conv(width, half, act="relu")

    def forward(self, image: Tensor) -> Tensor:
        first, second = self.conv1(image).split(2, axis=1)
        second = self.linear_conv(self.depthwise_conv(self.expand_conv(second)))
        return shuffle_channels(self.branch1(first), second)


class _ShuffleBlock(nn.Layer):
    def __init__(self, channels: int, conv: ConvFactory) -> None:
        super().__init__()
        half = channels // 2
        self.branch2 = nn.Sequential(
            conv(half, half, act="relu"), conv(half, half, 3, 1, half), conv(half, half, act="relu")
        )

    def forward(self, x: Tensor) -> Tensor:
        first, second = x.split(2, axis=1)
        return shuffle_channels(first, self.branch2(second))


class _ShuffleBranches(nn.LayerList):
    def forward(self, branches: Sequence[Tensor]) -> list[Tensor]:
        return [self[n](x) for n, x in enumerate(branches)]


class _SpatialWeighting(nn.Layer):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = nn.Layer(), nn.Layer()
        self.conv1.conv = predictor(channels, channels // 4, 1, std=_INITIAL_STD)
        self.conv2.conv = predictor(channels // 4, channels, 1, std=_INITIAL_STD)

    def forward(self, x: Tensor) -> Tensor:
        hidden = F.relu(self.conv1.conv(ops.channel_means(x)))
        return ops.gate(x, F.sigmoid(self.conv2.conv(hidden)))


class _CrossResolutionWeighting(nn.Layer):
    def __init__(self, widths: Sequence[int], conv: ConvFactory) -> None:
        super().__init__()
        self.widths, total = list(widths), sum(widths)
        self.conv1 = conv(total, total // 8, act="relu")
        self.conv2 = conv(total // 8, total, act="sigmoid")

    def forward(self, branches: Sequence[Tensor]) -> list[Tensor]:
        last = len(branches) - 1
        pooled = [F.avg_pool2d(branches[n], 2 ** (last - n)) for n in range(last)]
        weights = self.conv2(self.conv1(paddle.concat([*pooled, branches[last]], axis=1)))
        parts = weights.split(self.widths, axis=1)
        return [x * _upsample(parts[n], last - n) for n, x in enumerate(branches)]


class _WeightingBlock(nn.Layer):
    """A shuffle block for all branches, with conditional channel weighting."""

    def __init__(self, widths: Sequence[int], conv: ConvFactory) -> None:
        super().__init__()
        halves = [width // 2 for width in widths]
        self.cross_resolution_weighting = _CrossResolutionWeighting(halves, conv)
        self.depthwise_convs = nn.LayerList(conv(half, half, 3, 1, half) for half in halves)
        self.spatial_weighting = nn.LayerList(map(_SpatialWeighting, halves))

    def forward(self, branches: Sequence[Tensor]) -> list[Tensor]:
        halves = [x.split(2, axis=1) for x in branches]
        weighted = self.cross_resolution_weighting([pair[1] for pair in halves])
        return [
            shuffle_channels(halves[n][0], self.spatial_weighting[n](self.depthwise_convs[n](x)))
            for n, x in enumerate(weighted)
        ]


def _exchange(widths: Sequence[int], source: int, target: int) -> nn.Layer:
    """What brings one branch to the width of another, and down to its resolution."""
    if source == target:
        return nn.Identity()
    if source > target:
        return _Projection(widths[source], widths[target], None, None)
    width = widths[source]
    steps = [_Projection(width, width, 2, "relu") for _ in range(target - source - 1)]
    return nn.Sequential(*steps, _Projection(width, widths[target], 2, None))


class _Module(nn.Layer):
    """Blocks on each branch, and then each branch adds all the others."""

    def __init__(self, widths: Sequence[int], weights_channels: bool, conv: ConvFactory) -> None:
        super().__init__()
        blocks, branches = range(_BLOCKS), range(len(widths))
        self.layers: nn.Layer
        if weights_channels:
            self.layers = nn.Sequential(*(_WeightingBlock(widths, conv) for _ in blocks))
        else:
            self.layers = _ShuffleBranches(
                nn.Sequential(*(_ShuffleBlock(width, conv) for _ in blocks)) for width in widths
            )
        self.fuse_layers = nn.LayerList(
            nn.LayerList(_exchange(widths, source, target) for source in branches)
            for target in branches
        )

    def forward(self, branches: Sequence[Tensor]) -> list[Tensor]:
        """As the published weights need, the finest branch counts twice and is summed first."""
        inputs, outputs = list(self.layers(branches)), []
        for target in range(len(inputs)):
            layers = list(self.fuse_layers[target].children())
            total = 2 * layers[0](inputs[0])
            for source in range(1, len(inputs)):
                total = total + _upsample(layers[source](inputs[source]), source - target)
            if target == 0:
                inputs[0] = total
            outputs.append(ops.activate(total, "relu"))
        return outputs


def _separable_conv(in_channels: int, out_channels: int, conv: ConvFactory) -> nn.Layer:
    return nn.Sequential(
        ("depthwise_conv", conv(in_channels, in_channels, 3, 1, in_channels)),
        ("pointwise_conv", conv(in_channels, out_channels, act="relu")),
    )


@register
class LiteHRNet(nn.Layer):
    """Its four outputs have strides of 4 to 32. The image's sides must be multiples of 32.

    As in PaddleDetection, `freeze_at` detaches that one output, and `freeze_norm` leaves out the
    stem and the layers between branches.
    """

    def __init__(
        self,
        network_type: Literal["lite_18", "lite_30", "naive", "wider_naive"],
        freeze_at: Annotated[int, Between(-1, 3)] = 0,
        freeze_norm: bool = True,
        norm_decay: NonNegative = 0.0,
        return_idx: Sequence[Annotated[int, Between(0, 3)]] = (0, 1, 2, 3),
    ) -> None:
        super().__init__()
        spec = _ARCHITECTURES[network_type]
        self.freeze_at, self.return_idx = freeze_at, sorted(return_idx)
        plain = partial(ConvNorm, weight_attr=Normal(std=_INITIAL_STD), names=("conv", "norm"))
        conv = partial(plain, norm=partial(batch_norm, decay=norm_decay, frozen=freeze_norm))
        widths = [spec.width << branch for branch in range(4)]
        self.stem = _Stem(plain)
        for stage, count in enumerate(spec.modules):
            kept = [nn.Identity() for _ in range(stage + 1)]
            first = [_Projection(_STEM_WIDTH, widths[0], 1, "relu")] if stage == 0 else kept
            new = _Projection(widths[stage] if stage else _STEM_WIDTH, widths[stage + 1], 2, "relu")
            self.add_sublayer(f"transition{stage}", nn.LayerList([*first, nn.Sequential(new)]))
            own = widths[: stage + 2]
            modules = (_Module(own, spec.weights_channels, conv) for _ in range(count))
            self.add_sublayer(f"stage{stage}", nn.Sequential(*modules))
        outputs = [widths[max(branch - 1, 0)] for branch in range(4)]
        self.head_layer = nn.Layer()
        self.head_layer.projects = nn.LayerList(
            _separable_conv(widths[branch], outputs[branch], conv) for branch in (3, 2, 1, 0)
        )
        self.out_shape = [ShapeSpec(outputs[n], 4 << n) for n in self.return_idx]

    def forward(self, image: Tensor) -> list[Tensor]:
        _check_size(image)
        branches = [self.stem(image)]
        for stage in range(3):
            transition = getattr(self, f"transition{stage}")
            inputs = [transition[n](x) for n, x in enumerate([*branches, branches[-1]])]
            branches = getattr(self, f"stage{stage}")(inputs)
        outputs = [self.head_layer.projects[0](branches[3])]
        for step in range(1, 4):
            joined = branches[3 - step] + _double_bilinearly(outputs[0])
            outputs = [self.head_layer.projects[step](joined), *outputs]
        return [outputs[n].detach() if n == self.freeze_at else outputs[n] for n in self.return_idx]


@paddle.jit.not_to_static
def _check_size(image: Tensor) -> None:
    if any(side > 0 and side % 32 for side in image.shape[2:]):
        raise ConfigError(
            f"LiteHRNet needs sides that are multiples of 32, not {image.shape[2:]}. Change "
            "trainsize."
        )
