"""Detectors that propose regions and then look at each."""

from __future__ import annotations

from typing import Any

import paddle
from paddle import Tensor, nn

from ppdet_lite.batches import Batch, Images, Losses, Predictions
from ppdet_lite.config import Blueprint, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.boxes import to_original_pixels
from ppdet_lite.modeling.detector import Detector, ExportTraits
from ppdet_lite.modeling.heads.bbox import Opinions, RCNNBox
from ppdet_lite.modeling.heads.mask import MaskHead, MaskPostProcess
from ppdet_lite.modeling.heads.rpn import RPNHead
from ppdet_lite.modeling.layers import full_precision
from ppdet_lite.modeling.post_process import BBoxPostProcess
from ppdet_lite.modeling.regions import Regions, clip_to_sizes, for_each_region
from ppdet_lite.structures import MASKS
from ppdet_lite.tasks import InstanceSegmentation, Task


class _RCNN(Detector):
    """The three architectures differ only in the heads that their configs name."""

    __inject__ = (
        "backbone",
        "rpn_head",
        "bbox_head",
        "bbox_post_process",
        "neck",
        "mask_head",
        "mask_post_process",
    )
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
        self._refuse_parts_that_disagree()

    def _refuse_parts_that_disagree(self) -> None:
        weights = list(self.bbox_head.delta_weights)
        decode = self.bbox_post_process.decode
        if not isinstance(decode, RCNNBox) or list(decode.prior_box_var) != weights:
            raise ConfigError(
                "boxes must be decoded as the head learns them. Set BBoxPostProcess.decode to "
                f"{{name: RCNNBox, prior_box_var: {weights}}}.",
                key="bbox_post_process",
            )
        shares = self.mask_head is not None and self.mask_head.share_bbox_feat
        if shares and not getattr(self.bbox_head, "with_pool", False):
            raise ConfigError(
                "only a Res5Head has features that masks can share. Set MaskHead.share_bbox_feat "
                "to false.",
                key="mask_head",
            )

    def loss(self, batch: Batch) -> Losses:
        features = self._features(batch.images.image)
        levels = self.rpn_head(features)
        with full_precision():
            terms = self.rpn_head.loss(levels, batch.targets)
        with full_precision(), paddle.no_grad():
            proposals = self.rpn_head.train_proposal(levels, batch.images.im_shape)
        lesson = self.bbox_head.loss(features, proposals, batch)
        terms |= lesson.terms
        if self.mask_head is not None:
            terms |= self.mask_head.loss(features, lesson, batch.targets)
        return Losses(terms)

    def predict(self, images: Images) -> Predictions:
        features = self._features(images.image)
        levels = self.rpn_head(features)
        with full_precision():
            proposals = self.rpn_head.test_proposal(levels, images.im_shape)
        opinions = self.bbox_head(features, proposals, images.im_shape)
        with full_precision():
            found = self._suppressed(opinions, images.im_shape)
            sizes = paddle.floor(images.im_shape / images.scale_factor + 0.5)
            rows = _in_original_pixels(found, images.scale_factor, sizes)
        if self.mask_head is None:
            return Predictions(rows, found.counts)
        regions = Regions(found.rows[:, 2:], found.counts)
        labels = found.rows[:, 0].astype("int64")
        masks = self.mask_head(features, regions, labels, self.bbox_head.head)
        with full_precision():
            pasted = self.mask_post_process(masks, rows[:, 2:], sizes)
        return Predictions(rows, found.counts, {MASKS: pasted})

    def _features(self, image: Tensor) -> list[Tensor]:
        features = self.backbone(image)
        return features if self.neck is None else self.neck(features)

    def _suppressed(self, opinions: Opinions, im_shape: Tensor) -> Predictions:
        """The last image gets a further, empty box: not every operator can do without rows."""
        boxes = self.bbox_post_process.decode(opinions, im_shape)
        if boxes.shape[1] != self.num_classes:
            boxes = paddle.tile(boxes, [1, self.num_classes, 1])
        found = self.bbox_post_process.nms.suppress(
            boxes, opinions.scores[:, :-1], opinions.regions.counts
        )
        position = paddle.cumsum(paddle.ones_like(found.counts))
        counts = found.counts + (position == position.max()).astype("int32")
        return Predictions(paddle.concat([found.rows, paddle.zeros([1, 6])]), counts)


def _in_original_pixels(found: Predictions, scale_factor: Tensor, sizes: Tensor) -> Tensor:
    """The rows of `found`. A box that is left without area is no detection."""
    labels, scores, boxes = paddle.split(found.rows, [1, 1, 4], axis=1)
    regions = Regions(boxes, found.counts)
    boxes = to_original_pixels(boxes.unsqueeze(1), for_each_region(scale_factor, regions))
    boxes = clip_to_sizes(boxes.squeeze(1), for_each_region(sizes, regions))
    has_area = (boxes[:, 2:] - boxes[:, :2]).min(axis=1, keepdim=True) > 0
    labels = paddle.where(has_area, labels, paddle.full_like(labels, -1))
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
