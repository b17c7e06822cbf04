"""Merging the levels of a feature pyramid, and spatial pyramid pooling."""

from __future__ import annotations

from collections.abc import Sequence

import paddle
from paddle import Tensor, nn

from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops


def join_upsampled(coarse: Tensor, fine: Tensor) -> Tensor:
    """Upsample `coarse` by 2, and concatenate it with `fine` along the channels."""
    check_even_size(fine)
    return paddle.concat([ops.upsample_2x(coarse), fine], axis=1)


def aggregate_paths(
    features: Sequence[Tensor],
    laterals: nn.LayerList | None,
    top_down: nn.LayerList,
    downsamples: nn.LayerList,
    bottom_up: nn.LayerList,
) -> list[Tensor]:
    """A PAN (Liu et al., 2018), as in YOLOX. Inputs and outputs are ordered from fine to coarse.

    A lateral convolution replaces a level on both paths. Each list is in the order of its path.
    """
    levels = list(features)
    for n, merge in enumerate(top_down):
        if laterals is not None:
            levels[-n - 1] = laterals[n](levels[-n - 1])
        levels[-n - 2] = merge(join_upsampled(levels[-n - 1], levels[-n - 2]))
    for n, merge in enumerate(bottom_up):
        levels[n + 1] = merge(paddle.concat([downsamples[n](levels[n]), levels[n + 1]], axis=1))
    return levels


def aggregate_paths_coarse_first(
    features: Sequence[Tensor],
    routes: nn.LayerList,
    top_down: nn.LayerList,
    downsamples: nn.LayerList,
    bottom_up: nn.LayerList,
) -> list[Tensor]:
    """A PAN as in PP-YOLO. The outputs and the layers are ordered from coarse to fine.

    The coarsest input has a `top_down` block too, and a route leads only to the next finer level.
    """
    levels = [top_down[0](features[-1])]
    for n, route in enumerate(routes):
        levels.append(top_down[n + 1](join_upsampled(route(levels[n]), features[-n - 2])))
    for n in range(len(bottom_up) - 1, -1, -1):
        levels[n] = bottom_up[n](paddle.concat([downsamples[n](levels[n + 1]), levels[n]], axis=1))
    return levels


@paddle.jit.not_to_static
def check_even_size(feature: Tensor) -> None:
    if any(side > 0 and side % 2 for side in feature.shape[2:]):
        raise ConfigError(
            "This model needs images whose height and width are multiples of 32. Change "
            "'eval_size' or the reader's 'target_size', or add 'PadBatch: {pad_to_stride: 32}'."
        )


class PyramidPooling(nn.Layer):
    """SPP with windows of 5, 9 and 13, computed as three successive windows of 5.

    `conv` takes four times the channels. Weights files call it `name`.
    """

    def __init__(self, conv: nn.Layer, name: str = "conv") -> None:
        super().__init__()
        self.conv_name = name
        self.add_sublayer(name, conv)

    def forward(self, x: Tensor) -> Tensor:
        pooled = [x]
        for _ in range(3):
            pooled.append(ops.max_pool(pooled[-1], 5, 1))
        return getattr(self, self.conv_name)(paddle.concat(pooled, axis=1))
