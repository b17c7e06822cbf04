"""The feature pyramid network (Lin et al., 2017)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn
from paddle.nn.initializer import XavierUniform

from ppdet_lite.config import Count, NonNegative, NonNegativeInt, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.detector import ShapeSpec
from ppdet_lite.modeling.layers.conv_norm import NormType, normalized_conv

_LAST_STAGE = 5


def _upsample_like(coarse: Tensor, fine: Tensor) -> Tensor:
    """Upsample `coarse` by 2, without the last row or column if `fine` has an odd size."""
    if paddle.in_dynamic_mode() and fine.shape[2:] == [2 * side for side in coarse.shape[2:]]:
        return ops.upsample_2x(coarse)
    return F.interpolate(coarse, size=paddle.shape(fine)[2:], mode="nearest")


@register
class FPN(nn.Layer):
    """A top-down pathway with lateral connections. It adds `extra_stage` coarser levels.

    They are subsampled or, with `has_extra_convs`, convolved from the coarsest output. With
    `use_c5` the convolutions start from the coarsest input.
    """

    def __init__(
        self,
        in_channels: Sequence[Count],
        out_channel: Count,
        spatial_scales: Sequence[float] = (1 / 4, 1 / 8, 1 / 16, 1 / 32),
        extra_stage: NonNegativeInt = 1,
        norm_type: NormType | None = None,
        norm_decay: NonNegative = 0.0,
        freeze_norm: bool = False,
        has_extra_convs: bool = False,
        use_c5: bool = True,
        relu_before_extra_convs: bool = True,
    ) -> None:
        super().__init__()
        if extra_stage > 1 and not has_extra_convs:
            raise ConfigError("more than one needs 'has_extra_convs: true'.", key="extra_stage")

        def conv(channels: int, kernel: int, stride: int = 1) -> nn.Layer:
            init = XavierUniform(fan_out=channels if kernel == 1 else out_channel * kernel**2)
            shape = channels, out_channel, kernel
            if norm_type is None:
                return ops.Conv2D(*shape, stride, kernel // 2, weight_attr=init)
            return normalized_conv(
                *shape, norm_type, init, stride=stride, decay=norm_decay, frozen=freeze_norm
            )

        self.subsamples = extra_stage > 0 and not has_extra_convs
        self.use_c5, self.relu_before_extra_convs = use_c5, relu_before_extra_convs
        self.lateral_convs, self.output_convs = [], []
        for stage, channels in enumerate(in_channels, start=_LAST_STAGE + 1 - len(in_channels)):
            name = f"fpn_inner_res{stage}_sum" + ("" if stage == _LAST_STAGE else "_lateral")
            self.lateral_convs.append(self.add_sublayer(name, conv(channels, 1)))
            output_conv = conv(out_channel, 3)
            self.output_convs.append(self.add_sublayer(f"fpn_res{stage}_sum", output_conv))
        self.extra_convs = []
        for extra in range(extra_stage if has_extra_convs else 0):
            extra_conv = conv(in_channels[-1] if use_c5 and not extra else out_channel, 3, 2)
            self.extra_convs.append(self.add_sublayer(f"fpn_{_LAST_STAGE + 1 + extra}", extra_conv))
        strides = [round(1 / scale) for scale in spatial_scales]
        strides += [strides[-1] * 2 ** (extra + 1) for extra in range(extra_stage)]
        self.out_shape = [ShapeSpec(out_channel, stride) for stride in strides]

    @classmethod
    def from_config(cls, _: Mapping[str, Any], input_shape: Sequence[Any]) -> dict[str, Any]:
        return {
            "in_channels": [level.channels for level in input_shape],
            "spatial_scales": [1 / level.stride for level in input_shape],
        }

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        merged = self.lateral_convs[-1](features[-1])
        levels = [self.output_convs[-1](merged)]
        for index in reversed(range(len(features) - 1)):
            lateral = self.lateral_convs[index](features[index])
            merged = lateral + _upsample_like(merged, lateral)
            levels = [self.output_convs[index](merged), *levels]
        x = features[-1] if self.use_c5 else levels[-1]
        for extra_conv in self.extra_convs:
            levels = [*levels, extra_conv(x)]
            x = F.relu(levels[-1]) if self.relu_before_extra_convs else levels[-1]
        if self.subsamples:
            levels = [*levels, F.max_pool2d(levels[-1], 1, 2, 0)]
        return levels
