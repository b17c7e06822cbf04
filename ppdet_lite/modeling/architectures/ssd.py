"""SSD, whose head reads the backbone's feature maps with no neck between them."""

from __future__ import annotations

from paddle import Tensor, nn

from ppdet_lite import paddle_api
from ppdet_lite.config import Blueprint, component, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.architectures.one_stage import OneStageDetector
from ppdet_lite.modeling.detector import ExportTraits, Outputs
from ppdet_lite.modeling.heads.ssd import SSDBox
from ppdet_lite.modeling.nms import BBoxPostProcess

_R34_STRIDED = ("res4.res4a.branch2a.conv", "res4.res4a.short.conv")


@register
class SSD(OneStageDetector):
    """`r34_backbone` keeps a ResNet-34's third stage at a stride of 8, as MLPerf's SSD does."""

    __inject__ = ("backbone", "ssd_head", "post_process")
    head_name = "ssd_head"
    scratch_learning_rate = 1e-3
    export_traits = ExportTraits("SSD", min_subgraph_size=60)

    def __init__(
        self,
        backbone: nn.Layer = component("VGG"),
        ssd_head: Blueprint[nn.Layer] = component("SSDHead"),
        post_process: BBoxPostProcess = component("BBoxPostProcess"),
        r34_backbone: bool = False,
    ) -> None:
        super().__init__(backbone, None, ssd_head, post_process)
        if not (post_process and post_process.nms and isinstance(post_process.decode, SSDBox)):
            raise ConfigError(
                "it needs a BBoxPostProcess with 'decode: SSDBox' and an 'nms'.", key="post_process"
            )
        layers = dict(backbone.named_sublayers())
        for name in _R34_STRIDED if r34_backbone else ():
            if not isinstance(layers.get(name), nn.Conv2D) or "res4.res4a.branch2c" in layers:
                raise ConfigError("the backbone must be a ResNet-34.", key="r34_backbone")
            paddle_api.set_stride(layers[name], 1)

    def _run(self, image: Tensor) -> Outputs:
        stages = self.backbone(image)
        return Outputs(stages, stages, self.ssd_head(stages, image))
