"""The YOLO architectures."""

from __future__ import annotations

import paddle
from paddle import nn

from ppdet_lite.batches import Batch, Losses
from ppdet_lite.config import Blueprint, Epochs, component, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.architectures.one_stage import OneStageDetector, PostProcess
from ppdet_lite.modeling.detector import ExportTraits
from ppdet_lite.modeling.heads.simple_conv import SimpleConvHead
from ppdet_lite.modeling.heads.yolov3 import YOLOBox, YOLOv3Head
from ppdet_lite.modeling.layers import full_precision


@register
class YOLOv3(OneStageDetector):
    """Most of PaddleDetection's PP-YOLOE configs name this too, with a null `post_process`."""

    __inject__: tuple[str, ...] = ("backbone", "neck", "yolo_head", "post_process")
    head_name = "yolo_head"
    scratch_learning_rate = 1e-3

    def __init__(
        self,
        backbone: nn.Layer = component("DarkNet"),
        neck: Blueprint[nn.Layer] = component("YOLOv3FPN"),
        yolo_head: Blueprint[nn.Layer] = component("YOLOv3Head"),
        post_process: PostProcess | None = component("BBoxPostProcess"),
    ) -> None:
        super().__init__(backbone, neck, yolo_head, post_process)
        if isinstance(self.yolo_head, YOLOv3Head):
            if not (post_process and post_process.nms and isinstance(post_process.decode, YOLOBox)):
                raise ConfigError(
                    "YOLOv3Head needs a BBoxPostProcess with 'decode: YOLOBox' and an 'nms'.",
                    key="post_process",
                )
            post_process.decode.require_strides(self.yolo_head.strides)
        if post_process is None:
            self.export_traits = ExportTraits("YOLO", inputs=("image", "scale_factor"))
        else:
            self.export_traits = ExportTraits("YOLO")


@register
class PPYOLOE(YOLOv3):
    __inject__: tuple[str, ...] = ("backbone", "neck", "yolo_head")

    def __init__(
        self,
        backbone: nn.Layer = component("CSPResNet"),
        neck: Blueprint[nn.Layer] = component("CustomCSPPAN"),
        yolo_head: Blueprint[nn.Layer] = component("PPYOLOEHead"),
        post_process: None = None,
    ) -> None:
        super().__init__(backbone, neck, yolo_head, post_process)


@register
class PPYOLOEWithAuxHead(PPYOLOE):
    """Trains beside a second neck and a stronger head, which prediction does not use.

    From `detach_epoch` on, their gradients no longer reach the rest of the model.
    """

    __inject__ = ("backbone", "neck", "yolo_head", "aux_head")
    scratch_learning_rate = 2e-4

    def __init__(
        self,
        backbone: nn.Layer = component("CSPResNet"),
        neck: Blueprint[nn.Layer] = component("CustomCSPPAN"),
        yolo_head: Blueprint[nn.Layer] = component("PPYOLOEHead"),
        aux_head: SimpleConvHead = component("SimpleConvHead"),
        post_process: None = None,
        detach_epoch: Epochs = 5,
    ) -> None:
        super().__init__(backbone, neck, yolo_head, post_process)
        self.detach_epoch = detach_epoch
        self.aux_neck = neck(input_shape=backbone.out_shape)
        self.aux_neck.set_state_dict(self.neck.state_dict())
        self.aux_head = aux_head
        widths = [level.channels for level in self.neck.out_shape]
        if (
            any(2 * width != aux_head.feat_in for width in widths)
            or len(aux_head.scales) < len(widths)
            or aux_head.reg_max != self.yolo_head.reg_max
        ):
            raise ConfigError(
                f"the neck's levels are {widths} channels wide. They must be equally wide, and the "
                "auxiliary head needs twice that as 'feat_in', and the main head's 'fpn_strides' "
                "and 'reg_max'.",
                key="aux_head",
            )

    def loss(self, batch: Batch) -> Losses:
        stages = self.backbone(batch.images.image)
        levels = self.neck(stages)
        outputs = self.yolo_head(levels)
        if batch.epoch >= self.detach_epoch:
            stages, levels = [x.detach() for x in stages], [x.detach() for x in levels]
        pairs = zip(levels, self.aux_neck(stages), strict=True)
        auxiliary = self.aux_head([paddle.concat(pair, axis=1) for pair in pairs], outputs)
        with full_precision():
            return self.yolo_head.loss(outputs, batch, auxiliary)
