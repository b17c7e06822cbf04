"""Helpers for backbones: residual blocks, channel shuffles, and selecting the stages to return."""

from collections.abc import Iterable, Sequence

import paddle
from paddle import Tensor, nn

from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.grid import height_and_width


class Residual(nn.Sequential):
    """A sequence of layers whose input is added to their output."""

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for layer in list(self.children()):
            y = layer(y)
        return x + y


def parse_stages(key: str, value: int | Sequence[int], valid: range, hint: str = "") -> list[int]:
    """The sorted positions in `valid` of the stages that the config key `key` lists."""
    stages = {value} if isinstance(value, int) else set(value)
    if not stages or not stages <= set(valid):
        raise ConfigError(f"{key} must list stages from {valid[0]} to {valid[-1]}{hint}.", key=key)
    return sorted(map(valid.index, stages))


def run_stages(x: Tensor, stages: Iterable[nn.Layer], return_idx: Sequence[int]) -> list[Tensor]:
    outputs = []
    for stage in stages:
        x = stage(x)
        outputs.append(x)
    return [outputs[index] for index in return_idx]


def shuffle_channels(first: Tensor, second: Tensor) -> Tensor:
    """Concatenate two maps, with their channels interleaved."""
    height, width = height_and_width(first)
    pairs = paddle.concat([first.flatten(2), second.flatten(2)], axis=2)
    return pairs.reshape([-1, 2 * first.shape[1], height, width])
