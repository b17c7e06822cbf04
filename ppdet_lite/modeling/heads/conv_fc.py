"""R-CNN box heads of normalised convolutions and one fully connected layer (Wu and He, 2018)."""

from __future__ import annotations

from typing import Any

import paddle.nn.functional as F
from paddle import ParamAttr, Tensor, nn
from paddle.nn.initializer import KaimingNormal, XavierUniform
from paddle.regularizer import L2Decay

from ppdet_lite.config import Count, register
from ppdet_lite.modeling.detector import ShapeSpec
from ppdet_lite.modeling.heads.bbox import TwoFCHead
from ppdet_lite.modeling.heads.cascade import StageHeads
from ppdet_lite.modeling.layers.conv_norm import NormType, normalized_conv


@register
class XConvNormHead(nn.Layer):
    """`stage_name` is a prefix of the convolutions' names in weights files."""

    __shared__ = ("norm_type", "freeze_norm")
    from_config = TwoFCHead.from_config

    def __init__(
        self,
        in_channel: Count = 256,
        num_convs: Count = 4,
        conv_dim: Count = 256,
        out_channel: Count = 1024,
        resolution: Count = 7,
        norm_type: NormType = "gn",
        freeze_norm: bool = False,
        stage_name: str = "",
    ) -> None:
        super().__init__()
        self.conv_names = [f"{stage_name}bbox_head_conv{index}" for index in range(num_convs)]
        init = KaimingNormal(fan_in=conv_dim * 3 * 3)
        for name in self.conv_names:
            conv = normalized_conv(in_channel, conv_dim, 3, norm_type, init, frozen=freeze_norm)
            self.add_sublayer(name, conv)
            in_channel = conv_dim
        self.in_features = conv_dim * resolution**2
        bias = ParamAttr(learning_rate=2.0, regularizer=L2Decay(0.0))
        self.fc6 = nn.Linear(
            self.in_features, out_channel, XavierUniform(fan_out=self.in_features), bias
        )
        self.out_shape = [ShapeSpec(out_channel)]

    def forward(self, x: Tensor) -> Tensor:
        for name in self.conv_names:
            x = F.relu(getattr(self, name)(x))
        return F.relu(self.fc6(x.reshape([-1, self.in_features])))


@register
class CascadeXConvNormHead(StageHeads):
    """Each stage's number follows `stage_name`."""

    __shared__ = XConvNormHead.__shared__
    keys_from = XConvNormHead

    def __init__(
        self, num_cascade_stage: Count = 3, stage_name: str = "stage", **inherited: Any
    ) -> None:
        names = [f"{stage_name}{stage}_" for stage in range(num_cascade_stage)]
        super().__init__(XConvNormHead(stage_name=name, **inherited) for name in names)
