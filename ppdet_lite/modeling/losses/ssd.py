"""The MultiBox loss of SSD."""

from __future__ import annotations

from dataclasses import dataclass

import paddle
import paddle.nn.functional as F
from paddle import Tensor

from ppdet_lite.batches import Batch, Losses
from ppdet_lite.config import Fraction, NonNegative, Positive, register
from ppdet_lite.modeling.anchors import AnchorOutputs
from ppdet_lite.modeling.assigners.max_iou import match_priors
from ppdet_lite.modeling.boxes import split_edges
from ppdet_lite.modeling.deltas import get_deltas
from ppdet_lite.modeling.losses.class_weights import weigh_positives
from ppdet_lite.modeling.losses.ignored import ignored_classes, softmax_discount
from ppdet_lite.modeling.losses.regression import SmoothL1Loss
from ppdet_lite.modeling.priors import image_extent
from ppdet_lite.modeling.tensors import arange, topk

Variances = tuple[Positive, Positive, Positive, Positive]
"""The divisors of the regression targets for x, y, width and height."""

_EMPTY_IMAGE_NEGATIVES = 0.01  # of the priors


@register
@dataclass(frozen=True)
class SSDLoss:
    """Uses hard negative mining, with `neg_pos_ratio` background priors for each positive."""

    overlap_threshold: Fraction = 0.5
    neg_pos_ratio: NonNegative = 3.0
    loc_loss_weight: NonNegative = 1.0
    conf_loss_weight: NonNegative = 1.0
    prior_box_var: Variances = (0.1, 0.1, 0.2, 0.2)

    def __call__(self, outputs: AnchorOutputs, batch: Batch) -> Losses:
        logits, deltas, priors = outputs
        extent = image_extent(*batch.images.image.shape[2:])
        targets = batch.targets._replace(boxes=batch.targets.boxes / extent)
        samples = match_priors(priors, targets, self.overlap_threshold)
        positive, labels = samples.positive.astype("float32"), samples.gather_gt(targets.labels)
        positive_weights = weigh_positives(positive, labels, batch)
        labels = paddle.where(
            samples.positive, labels, paddle.full_like(labels, logits.shape[2] - 1)
        )
        entropy = F.cross_entropy(logits, labels, reduction="none").reshape(positive.shape)
        background = entropy
        if targets.ignored is not None:
            is_ignored = ignored_classes(targets.ignored, split_edges(priors * extent))
            background = entropy - softmax_discount(logits, is_ignored)
        background_loss = self._hard_negatives(background * (1 - positive), positive_weights)
        class_loss = (entropy * positive_weights).sum() + background_loss
        weights = [1 / variance for variance in self.prior_box_var]
        errors = SmoothL1Loss()(
            deltas, get_deltas(priors, samples.gather_gt(targets.boxes), weights)
        )
        count = positive_weights.sum().clip(min=1.0)
        terms = {"loss_cls": class_loss, "loss_bbox": (errors.sum(axis=2) * positive_weights).sum()}
        factors = {"loss_cls": self.conf_loss_weight, "loss_bbox": self.loc_loss_weight}
        return Losses({name: term / count for name, term in terms.items()}, factors)

    def _hard_negatives(self, losses: Tensor, positive: Tensor) -> Tensor:
        size = positive.shape[1]
        counts = positive.sum(axis=1, keepdim=True) * self.neg_pos_ratio
        counts += (counts == 0).astype("float32") * (size * _EMPTY_IMAGE_NEGATIVES)
        ranked, _ = topk(losses, size)
        return (ranked * (arange(size, "float32") < counts).astype("float32")).sum()
