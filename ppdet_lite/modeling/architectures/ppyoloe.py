"""PP-YOLOE (Xu et al., 2022): plain, with an auxiliary head, and with keypoints."""

from __future__ import annotations

import paddle
from paddle import nn

from ppdet_lite.batches import Batch, Images, Losses, Predictions
from ppdet_lite.columns import KEYPOINTS
from ppdet_lite.config import Blueprint, Epochs, component, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.architectures.one_stage import YOLOv3
from ppdet_lite.modeling.detector import Outputs
from ppdet_lite.modeling.heads.keypoints import KeypointHead
from ppdet_lite.modeling.heads.ppyoloe import SimpleConvHead
from ppdet_lite.modeling.layers.precision import full_precision
from ppdet_lite.tasks import PoseEstimation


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
    """PP-YOLOE with an auxiliary neck and head that are used only in training.

    From `detach_epoch` on, their gradients do not reach the rest of the model.
    """

    __inject__ = ("backbone", "neck", "yolo_head", "aux_head")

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
            or aux_head.reg_max + 1 != self.yolo_head.bins
        ):
            raise ConfigError(
                f"the neck's levels are {widths} channels wide. They must be equally wide, and the "
                "auxiliary head needs twice that as 'feat_in', and the main head's 'fpn_strides' "
                "and 'reg_max'.",
                key="aux_head",
            )

    def compute_loss(self, outputs: Outputs, batch: Batch) -> Losses:
        stages, levels, main = outputs
        if batch.epoch >= self.detach_epoch:
            stages, levels = [x.detach() for x in stages], [x.detach() for x in levels]
        pairs = zip(levels, self.aux_neck(stages), strict=True)
        auxiliary = self.aux_head([paddle.concat(pair, axis=1) for pair in pairs], main)
        with full_precision():
            return self.yolo_head.loss(main, batch, auxiliary)


@register
class PPYOLOEPose(PPYOLOE):
    """The anchor points that learn an object's box also learn its keypoints."""

    __inject__ = (*PPYOLOE.__inject__, "keypoint_head")

    def __init__(
        self,
        backbone: nn.Layer = component("CSPResNet"),
        neck: Blueprint[nn.Layer] = component("CustomCSPPAN"),
        yolo_head: Blueprint[nn.Layer] = component("PPYOLOEHead"),
        keypoint_head: Blueprint[KeypointHead] = component("KeypointHead"),
    ) -> None:
        super().__init__(backbone, neck, yolo_head)
        self.keypoint_head = keypoint_head(input_shape=self.neck.out_shape)
        self.task = PoseEstimation(self.keypoint_head.skeleton)

    def compute_loss(self, outputs: Outputs, batch: Batch) -> Losses:
        offsets = self.keypoint_head(outputs.neck)
        with full_precision():
            assignment = self.yolo_head.assign(outputs.head, batch)
            boxes = self.yolo_head.loss(outputs.head, batch, assignment=assignment)
            points = self.keypoint_head.loss(offsets, outputs.head.grid, assignment, batch)
        return Losses(boxes.terms | points.terms, {**boxes.weights, **points.weights})

    def predict(self, images: Images) -> Predictions:
        outputs = self._run(images.image)
        offsets = self.keypoint_head(outputs.neck)
        with full_precision():
            found, indices = self.nms.with_indices(self._decode(outputs.head, images))
            points = self.keypoint_head.keypoints(offsets, outputs.head.grid, indices, images)
        return Predictions(found.rows, found.counts, {KEYPOINTS: points})
