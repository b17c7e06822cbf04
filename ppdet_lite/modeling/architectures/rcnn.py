"""Two-stage detectors: Faster, Mask and Cascade R-CNN."""

from __future__ import annotations

from typing import Any

import paddle
from paddle import Tensor, nn

from ppdet_lite.batches import Batch, Images, Losses, Predictions
from ppdet_lite.columns import MASKS
from ppdet_lite.config import Blueprint, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.boxes import to_original_pixels
from ppdet_lite.modeling.detector import Detector, ExportTraits, Outputs
from ppdet_lite.modeling.heads.bbox import BoxHeadOutputs, RCNNBox
from ppdet_lite.modeling.heads.mask import MaskHead, MaskPostProcess
from ppdet_lite.modeling.heads.rpn import RPNHead
from ppdet_lite.modeling.layers.precision import full_precision
from ppdet_lite.modeling.nms import BBoxPostProcess
from ppdet_lite.modeling.rois import RoIs, clip_to_sizes, has_area, repeat_for_rois
from ppdet_lite.tasks import InstanceSegmentation, Task


class _RCNN(Detector):
    """The three architectures differ only in the heads that their configs name."""

    __inject__ = (
        "backbone", "rpn_head", "bbox_head", "bbox_post_process", "neck", "mask_head",
        "mask_post_process",
    )  # fmt: skip
    export_traits = ExportTraits("RCNN", min_subgraph_size=40)

    def __init__(
        self,
        backbone: nn.Layer,
        rpn_head: Blueprint[RPNHead],
        bbox_head: Blueprint[Any],
        bbox_post_process: BBoxPostProcess,
        neck: Blueprint[nn.Layer] | None = None,
        mask_head: Blueprint[MaskHead] | None = None,
        mask_post_process: MaskPostProcess | None = None,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.neck = None if neck is None else neck(input_shape=backbone.out_shape)
        levels = (backbone if self.neck is None else self.neck).out_shape
        self.rpn_head = rpn_head(input_shape=levels)
        self.bbox_head = bbox_head(input_shape=levels)
        channels = self.bbox_head.head.out_shape[0].channels
        self.mask_head = (
            None if mask_head is None else mask_head(input_shape=levels, shared_channels=channels)
        )
        self.bbox_post_process = bbox_post_process
        self.mask_post_process = mask_post_process or MaskPostProcess()
        self.num_classes = self.bbox_head.num_classes
        self.task = Task() if mask_head is None else InstanceSegmentation()
        self._check_components()

    def _check_components(self) -> None:
        weights = list(self.bbox_head.delta_weights)
        decode = self.bbox_post_process.decode
        if not isinstance(decode, RCNNBox) or list(decode.prior_box_var) != weights:
            raise ConfigError(
                "boxes must be decoded with the head's bbox_weight. Set BBoxPostProcess.decode to "
                f"{{name: RCNNBox, prior_box_var: {weights}}}.",
                key="bbox_post_process",
            )
        shares_features = self.mask_head is not None and self.mask_head.share_bbox_feat
        if shares_features and not getattr(self.bbox_head, "with_pool", False):
            raise ConfigError(
                "only a Res5Head has features that masks can share. Set MaskHead.share_bbox_feat "
                "to false.",
                key="mask_head",
            )

    def compute_outputs(self, batch: Batch) -> Outputs:
        return self._run(batch.images.image)

    def compute_loss(self, outputs: Outputs, batch: Batch) -> Losses:
        """The RoI heads run here, because their RoIs are sampled using the ground truth."""
        _, features, rpn_outputs = outputs
        with full_precision():
            terms = self.rpn_head.loss(rpn_outputs, batch.targets)
        with full_precision(), paddle.no_grad():
            proposals = self.rpn_head.train_proposal.padded(rpn_outputs, batch.images.im_shape)
        box_loss = self.bbox_head.loss(features, proposals, batch)
        terms |= box_loss.terms
        if self.mask_head is not None:
            terms |= self.mask_head.loss(features, box_loss, batch.targets)
        return Losses(terms)

    def predict(self, images: Images) -> Predictions:
        _, features, rpn_outputs = self._run(images.image)
        with full_precision():
            proposals = self.rpn_head.test_proposal(rpn_outputs, images.im_shape)
        outputs = self.bbox_head(features, proposals, images.im_shape)
        with full_precision():
            detections = self._decode_and_suppress(outputs, images.im_shape)
            sizes = paddle.floor(images.im_shape / images.scale_factor + 0.5)
            rows = _rescale_detections(detections, images.scale_factor, sizes)
        if self.mask_head is None:
            return Predictions(rows, detections.counts)
        rois = RoIs(detections.rows[:, 2:], detections.counts)
        labels = detections.rows[:, 0].astype("int64")
        masks = self.mask_head(features, rois, labels, self.bbox_head.head)
        with full_precision():
            masks = self.mask_post_process(masks)
        return Predictions(rows, detections.counts, {MASKS: masks})

    def _run(self, image: Tensor) -> Outputs:
        stages = self.backbone(image)
        features = stages if self.neck is None else self.neck(stages)
        return Outputs(stages, features, self.rpn_head(features))

    def _decode_and_suppress(self, outputs: BoxHeadOutputs, im_shape: Tensor) -> Predictions:
        """Appends an empty box to the last image, since some operators fail on zero rows."""
        boxes = self.bbox_post_process.decode(outputs, im_shape)
        if boxes.shape[1] != self.num_classes:
            boxes = paddle.tile(boxes, [1, self.num_classes, 1])
        scores = outputs.scores[:, :-1] * has_area(outputs.rois.boxes).astype("float32")
        detections = self.bbox_post_process.nms.suppress(boxes, scores, outputs.rois.counts)
        position = paddle.cumsum(paddle.ones_like(detections.counts))
        counts = detections.counts + (position == position.max()).astype("int32")
        return Predictions(paddle.concat([detections.rows, paddle.zeros([1, 6])]), counts)


def _rescale_detections(detections: Predictions, scale_factor: Tensor, sizes: Tensor) -> Tensor:
    """The rows of `detections` in original pixels. An empty box gets the label -1."""
    labels, scores, boxes = paddle.split(detections.rows, [1, 1, 4], axis=1)
    rois = RoIs(boxes, detections.counts)
    boxes = to_original_pixels(boxes.unsqueeze(1), repeat_for_rois(scale_factor, rois))
    boxes = clip_to_sizes(boxes.squeeze(1), repeat_for_rois(sizes, rois))
    is_real = (boxes[:, 2:] - boxes[:, :2]).min(axis=1, keepdim=True) > 0
    labels = paddle.where(is_real, labels, paddle.full_like(labels, -1))
    return paddle.concat([labels, scores, boxes], axis=1)


@register
class FasterRCNN(_RCNN):
    """Ren et al., 2015."""


@register
class MaskRCNN(_RCNN):
    """He et al., 2017."""


@register
class CascadeRCNN(_RCNN):
    """Cai and Vasconcelos, 2018."""
