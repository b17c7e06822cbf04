"""PP-YOLOE with keypoints."""

from __future__ import annotations

from paddle import nn

from ppdet_lite.batches import Batch, Images, Losses, Predictions
from ppdet_lite.columns import KEYPOINTS
from ppdet_lite.config import Blueprint, component, register
from ppdet_lite.modeling.architectures.one_stage import PPYOLOE
from ppdet_lite.modeling.detector import Outputs
from ppdet_lite.modeling.heads.keypoints import KeypointHead
from ppdet_lite.modeling.layers.precision import full_precision
from ppdet_lite.tasks import PoseEstimation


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
