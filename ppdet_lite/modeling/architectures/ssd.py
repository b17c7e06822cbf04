"""SSD, whose head reads the backbone's feature maps with no neck between them."""

from __future__ import annotations

from contextlib import nullcontext

from paddle import Tensor, nn

from ppdet_lite import paddle_api
from ppdet_lite.batches import Batch
from ppdet_lite.config import Blueprint, component, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.architectures.one_stage import OneStageDetector
from ppdet_lite.modeling.detector import ExportTraits, Outputs
from ppdet_lite.modeling.heads.ssd import SSDBox
from ppdet_lite.modeling.losses.ssd import SSDLoss
from ppdet_lite.modeling.nms import BBoxPostProcess
from ppdet_lite.modeling.ops.native import without_kernels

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
        loss, decode = getattr(self.ssd_head, "criterion", None), post_process.decode
        if isinstance(loss, SSDLoss) and list(loss.prior_box_var) != list(decode.prior_box_var):
            raise ConfigError("give SSDBox and SSDLoss the same prior_box_var.", key="post_process")
        layers = dict(backbone.named_sublayers())
        for name in _R34_STRIDED if r34_backbone else ():
            if not isinstance(layers.get(name), nn.Conv2D) or "res4.res4a.branch2c" in layers:
                raise ConfigError("the backbone must be a ResNet-34.", key="r34_backbone")
            paddle_api.set_stride(layers[name], 1)

    def compute_outputs(self, batch: Batch) -> Outputs:
        """On two images with a 1x1 last map, use Paddle's operators to match PaddleDetection.

        A batch norm over two values amplifies the rounding of all earlier layers, until it moves
        the gradient by a tenth. The CPU kernels are no less exact, but they round differently. So
        the whole network must do without them, not only that norm.
        """
        image, stride = batch.images.image, self.backbone.out_shape[-1].stride
        has_two_values = image.shape[0] == 2 and max(image.shape[2:]) <= (stride or 0)
        with without_kernels() if has_two_values else nullcontext():
            return self._run(image)

    def _run(self, image: Tensor) -> Outputs:
        stages = self.backbone(image)
        return Outputs(stages, stages, self.ssd_head(stages, image))
