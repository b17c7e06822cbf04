"""The losses of the DETR family, in which each object is matched to one query."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal

import paddle
import paddle.nn.functional as F
from paddle import Tensor

from ppdet_lite.batches import Losses
from ppdet_lite.config import NonNegative, component, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.assigners.hungarian import HungarianMatcher
from ppdet_lite.modeling.losses.classification import focal_loss, varifocal_loss
from ppdet_lite.modeling.losses.ignored import softmax_discount
from ppdet_lite.modeling.losses.pairs import (
    Pairs,
    box_losses,
    count_over_ranks,
    named_terms,
    upload_pairs,
)
from ppdet_lite.modeling.queries import DecoderOutputs, GroundTruth, TransformerOutputs

_Term = Literal["class", "bbox", "giou", "no_object"]
_COEFFICIENTS: Mapping[_Term, float] = {"class": 1.0, "bbox": 5.0, "giou": 2.0, "no_object": 0.1}


@register
class DETRLoss:
    """Class, L1 and GIoU losses of the last layer. The `_aux` terms sum the earlier layers'.

    Classification uses a softmax with a "no object" class, or with `use_focal_loss` one sigmoid
    per class. With `use_vfl`, the sigmoid's target is the predicted box's IoU.
    """

    __shared__: tuple[str, ...] = ("use_focal_loss",)
    __inject__ = ("matcher",)

    def __init__(
        self,
        matcher: HungarianMatcher = component("HungarianMatcher"),
        loss_coeff: Mapping[_Term, NonNegative] | None = None,
        aux_loss: bool = True,
        use_focal_loss: bool = False,
        use_vfl: bool = False,
    ) -> None:
        if use_vfl and not use_focal_loss:
            raise ConfigError("use_vfl needs 'use_focal_loss: true' at the top.", key="use_vfl")
        self.matcher = matcher
        self.coefficients: dict[Any, float] = {**_COEFFICIENTS, **(loss_coeff or {})}
        self.aux_loss, self.use_focal_loss, self.use_vfl = aux_loss, use_focal_loss, use_vfl

    def __call__(
        self, outputs: TransformerOutputs, gt: GroundTruth, mean_over_ranks: Callable[..., Tensor]
    ) -> Losses:
        num_boxes = count_over_ranks(sum(gt.counts), mean_over_ranks)
        main = outputs.main if self.aux_loss else outputs.main.last_layer()
        matched = [(main, self.matcher(main, gt))]
        if denoising := outputs.denoising:
            matched.append((denoising.outputs, denoising.matches))
        pairs = upload_pairs(matched, gt)
        terms = named_terms(self._losses_by_layer(main, pairs[0], gt, num_boxes))
        if denoising:
            copies = num_boxes * denoising.groups
            by_layer = self._losses_by_layer(denoising.outputs, pairs[1], gt, copies)
            first = 0 if self.aux_loss else -1
            terms |= named_terms({name: loss[first:] for name, loss in by_layer.items()}, "_dn")
        return Losses(terms)

    def _losses_by_layer(
        self, outputs: DecoderOutputs, pairs: Pairs, gt: GroundTruth, num_boxes: Tensor
    ) -> dict[str, Tensor]:
        """Each loss as a vector [L]."""
        ious = pairs.ious(outputs.boxes) if self.use_vfl else None
        return self._class_and_box_losses(outputs, pairs, ious, num_boxes)

    def _class_and_box_losses(
        self, outputs: DecoderOutputs, pairs: Pairs, ious: Tensor | None, num_boxes: Tensor
    ) -> dict[str, Tensor]:
        if self.use_focal_loss:
            quality = ious if self.use_vfl else None
            class_loss = self._sigmoid_loss(outputs.logits, pairs, quality) / num_boxes
        else:
            class_loss = self._softmax_loss(outputs.logits, pairs)
        of_boxes = box_losses(outputs.boxes, pairs, num_boxes, self.coefficients)
        return {"loss_class": class_loss, **of_boxes}

    def _sigmoid_loss(self, logits: Tensor, pairs: Pairs, quality: Tensor | None) -> Tensor:
        """The varifocal loss, or without a `quality` the focal loss."""
        scores = F.sigmoid(logits)
        if pairs.ignored is not None:
            scores = scores * (1 - pairs.ignored)
        assigned, scores = pairs.select(scores), scores.flatten(1)
        positive = paddle.full_like(assigned, pairs.weight)
        if quality is None:
            losses = focal_loss(scores, assigned, positive, positive, alpha=0.25, axis=1)
        else:
            losses = varifocal_loss(scores, assigned, quality, positive, axis=1)
        return losses * self.coefficients["class"]

    def _softmax_loss(self, logits: Tensor, pairs: Pairs) -> Tensor:
        """Weighted cross entropy. Unmatched queries weigh `no_object`."""
        neg_log_probs = -F.log_softmax(logits)
        no_object = neg_log_probs[..., -1].flatten(1)
        if pairs.ignored is not None:
            no_object = no_object - softmax_discount(logits, pairs.ignored).flatten(1)
        as_objects = pairs.select(neg_log_probs)
        as_no_object = paddle.gather(no_object.flatten(), pairs.queries).reshape(as_objects.shape)
        matched_loss = as_objects.sum(1) * pairs.weight
        unmatched_loss = no_object.sum(1) - as_no_object.sum(1) * pairs.weight
        matched = as_objects.shape[1] * pairs.weight
        class_weight, no_object_weight = self.coefficients["class"], self.coefficients["no_object"]
        weight = class_weight * matched + no_object_weight * (no_object.shape[1] - matched)
        return (matched_loss * class_weight + unmatched_loss * no_object_weight) / (weight or 1)


@register
class DINOLoss(DETRLoss):
    """The name that RT-DETR's configs use. Denoising queries add terms that end in `_dn`."""
