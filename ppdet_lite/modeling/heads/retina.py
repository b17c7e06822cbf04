"""The head of RetinaNet (Lin et al., 2017), with its loss."""

from __future__ import annotations

from collections.abc import Sequence

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn

from ppdet_lite.batches import Batch, Candidates, Images, Losses
from ppdet_lite.config import Count, Fraction, component, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.anchors import AnchorGenerator, AnchorOutputs, join_anchors
from ppdet_lite.modeling.assigners.max_iou import MaxIoUAssigner
from ppdet_lite.modeling.assigners.sampling import gather_rows
from ppdet_lite.modeling.boxes import split_edges, to_original_pixels
from ppdet_lite.modeling.deltas import DeltaWeights, apply_deltas, get_deltas
from ppdet_lite.modeling.detector import ShapeSpec, from_input_shape
from ppdet_lite.modeling.heads.towers import FCOSFeat
from ppdet_lite.modeling.layers.init import per_class, predictor, prior_bias
from ppdet_lite.modeling.layers.precision import full_precision
from ppdet_lite.modeling.losses.class_weights import weigh_positives, weigh_scores
from ppdet_lite.modeling.losses.classification import FocalLoss
from ppdet_lite.modeling.losses.ignored import ignored_classes
from ppdet_lite.modeling.losses.regression import SmoothL1Loss
from ppdet_lite.modeling.nms import MultiClassNMS
from ppdet_lite.modeling.tensors import arange, topk


@register
class RetinaFeat(FCOSFeat):
    """FCOS's towers, under the name that RetinaNet's configs use."""


@register
class RetinaHead(nn.Layer):
    """Only each level's `nms_pre` best anchors go to NMS. `weights` scale the box deltas."""

    __shared__ = ("num_classes",)
    __inject__ = (
        *("conv_feat", "anchor_generator", "bbox_assigner"),
        *("loss_class", "loss_bbox", "nms"),
    )
    from_config = from_input_shape(shapes="levels")

    def __init__(
        self,
        levels: Sequence[ShapeSpec],
        num_classes: Count = 80,
        conv_feat: FCOSFeat = component("RetinaFeat"),
        anchor_generator: AnchorGenerator = component("RetinaAnchorGenerator"),
        bbox_assigner: MaxIoUAssigner = component("MaxIoUAssigner"),
        loss_class: FocalLoss = component("FocalLoss"),
        loss_bbox: SmoothL1Loss = component("SmoothL1Loss"),
        nms: MultiClassNMS = component("MultiClassNMS"),
        prior_prob: Fraction = 0.01,
        nms_pre: Count | None = 1000,
        weights: DeltaWeights = (1, 1, 1, 1),
    ) -> None:
        super().__init__()
        conv_feat.check_neck([level.channels for level in levels], "conv_feat")
        anchor_generator.check_strides([level.stride for level in levels])
        if not (isinstance(loss_class, FocalLoss) and isinstance(loss_bbox, SmoothL1Loss)):
            raise ConfigError("loss_class must be FocalLoss, and loss_bbox SmoothL1Loss.")
        self.num_classes, self.conv_feat = num_classes, conv_feat
        self.anchor_generator, self.assigner = anchor_generator, bbox_assigner
        self.class_loss, self.box_loss, self.delta_weights = loss_class, loss_bbox, weights
        self.nms, self.nms_pre = nms, nms_pre
        width, shapes = conv_feat.feat_out, anchor_generator.per_point
        classifier = predictor(width, shapes * num_classes, 3, bias=prior_bias(prior_prob))
        self.retina_cls = per_class(classifier, groups=shapes)
        self.retina_reg = predictor(width, shapes * 4, 3)

    def forward(self, features: Sequence[Tensor]) -> list[AnchorOutputs]:
        """One entry for each level."""
        return [self._run_level(index, features[index]) for index in range(len(features))]

    def _run_level(self, index: int, feature: Tensor) -> AnchorOutputs:
        for_classes, for_boxes = self.conv_feat(feature)
        logits, deltas = self.retina_cls(for_classes), self.retina_reg(for_boxes)
        with full_precision():
            logits, deltas = join_anchors([logits], self.num_classes), join_anchors([deltas], 4)
            return AnchorOutputs(logits, deltas, self.anchor_generator(index, feature))

    def candidates(self, levels: Sequence[AnchorOutputs], images: Images) -> Candidates:
        logits, deltas, anchors = _joined([self._best_anchors(level) for level in levels])
        boxes = apply_deltas(anchors, deltas, self.delta_weights)
        scores = F.sigmoid(logits).transpose([0, 2, 1])
        return Candidates(to_original_pixels(boxes, images.scale_factor), scores)

    @paddle.jit.not_to_static
    def _best_anchors(self, level: AnchorOutputs) -> AnchorOutputs:
        """Each image has its own, so the anchors become [B, K, 4]."""
        if self.nms_pre is None:
            return level
        if paddle.in_dynamic_mode():
            size = level.logits.shape[1]
            count = min(size, self.nms_pre)
        else:
            size = paddle.shape(level.logits)[1].astype("int64")
            count = paddle.minimum(size, paddle.full_like(size, self.nms_pre)).reshape([1])
        _, best = topk(level.logits.max(axis=2), count)
        rows = best + (paddle.arange(paddle.shape(best)[0]).astype("int64") * size).unsqueeze(1)
        anchors = paddle.gather_nd(level.anchors, best.unsqueeze(2))
        return AnchorOutputs(
            gather_rows(level.logits, rows), gather_rows(level.deltas, rows), anchors
        )

    def loss(self, levels: Sequence[AnchorOutputs], batch: Batch) -> Losses:
        (logits, deltas, anchors), targets = _joined(levels), batch.targets
        samples = self.assigner(anchors, targets)
        positive, labels = samples.positive.astype("float32"), samples.gather_gt(targets.labels)
        is_learnt = samples.valid.astype("float32").unsqueeze(2)
        if targets.ignored is not None:
            is_ignored = ignored_classes(targets.ignored, split_edges(anchors))
            is_learnt = is_learnt * (1 - is_ignored * (1 - positive).unsqueeze(2))
        scores = F.sigmoid(logits) * is_learnt  # a focal loss has no gradient at 0
        scores = weigh_scores(scores, arange(self.num_classes), batch)
        of_label = samples.indices * self.num_classes + labels
        assigned = paddle.gather(scores.flatten(), of_label.flatten())
        target_deltas = get_deltas(anchors, samples.gather_gt(targets.boxes), self.delta_weights)
        weights = weigh_positives(positive, labels, batch)
        sums = {
            "loss_cls": self.class_loss(scores, assigned, positive.flatten()),
            "loss_reg": (self.box_loss(deltas, target_deltas).sum(axis=2) * weights).sum(),
        }
        count = weights.sum().clip(min=1.0)
        return Losses({name: total / count for name, total in sums.items()})


def _joined(levels: Sequence[AnchorOutputs]) -> list[Tensor]:
    return [paddle.concat([level[field] for level in levels], axis=-2) for field in range(3)]
