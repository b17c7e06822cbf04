"""The losses of the DETR family, in which each object is matched to one query."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor

from ppdet_lite.batches import Losses
from ppdet_lite.config import NonNegative, component, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.assigners.hungarian import HungarianMatcher
from ppdet_lite.modeling.boxes import cxcywh_to_xyxy, generalized_iou, iou, split_edges
from ppdet_lite.modeling.losses.classification import focal_loss, varifocal_loss
from ppdet_lite.modeling.queries import DecoderOutputs, GroundTruth, Matches, TransformerOutputs

_Term = Literal["class", "bbox", "giou", "no_object"]
_COEFFICIENTS: Mapping[_Term, float] = {"class": 1.0, "bbox": 5.0, "giou": 2.0, "no_object": 0.1}


class _Pairs(NamedTuple):
    """Matches on the device. If there are none, a dummy pair has a `weight` of 0.

    That gives every parameter a gradient on every rank.
    """

    queries: Tensor  # flat indices into [L, B, Q]
    boxes: Tensor
    labels: Tensor
    weight: float

    @classmethod
    def from_matches(cls, outputs: DecoderOutputs, gt: GroundTruth, matches: Matches) -> _Pairs:
        layers, images, queries, _ = outputs.boxes.shape
        starts = np.arange(layers)[:, None] * (images * queries)
        pairs = np.stack([matches.queries + starts, matches.gt_index]).reshape(2, -1)
        query, gt_index = paddle.to_tensor(pairs if pairs.size else [[0], [0]], "int64").unbind()
        boxes = paddle.gather(gt.boxes.flatten(0, 1), gt_index)
        labels = paddle.gather(gt.labels.flatten(), gt_index)
        return cls(query, boxes, labels, weight=float(pairs.size > 0))

    def select(self, scores: Tensor) -> Tensor:
        """Each pair's entry of `scores` [L, B, Q, classes]."""
        return paddle.gather(scores.flatten(), self.queries * scores.shape[3] + self.labels)


@register
class DETRLoss:
    """Class, L1 and GIoU losses of the last layer. The `_aux` terms sum the earlier layers'.

    Classification uses a softmax with a "no object" class, or with `use_focal_loss` one sigmoid
    per class. With `use_vfl`, the sigmoid's target is the predicted box's IoU.
    """

    __shared__ = ("use_focal_loss",)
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
        self.coefficients = {**_COEFFICIENTS, **(loss_coeff or {})}
        self.aux_loss, self.use_focal_loss, self.use_vfl = aux_loss, use_focal_loss, use_vfl

    def __call__(
        self, outputs: TransformerOutputs, gt: GroundTruth, mean_over_ranks: Callable[..., Tensor]
    ) -> Losses:
        num_boxes = mean_over_ranks(paddle.full([], sum(gt.counts), "float32")).clip(1)
        main = outputs.main if self.aux_loss else outputs.main.layers(slice(-1, None))
        terms = self._main_and_aux_terms(main, gt, self.matcher(main, gt), num_boxes)
        if outputs.denoising is not None:
            denoising, matches, groups = outputs.denoising
            denoising_terms = self._main_and_aux_terms(denoising, gt, matches, num_boxes * groups)
            terms |= {f"{name}_dn": term for name, term in denoising_terms.items()}
        return Losses(terms)

    def _main_and_aux_terms(
        self, outputs: DecoderOutputs, gt: GroundTruth, matches: Matches, num_boxes: Tensor
    ) -> dict[str, Tensor]:
        parts = {"": slice(-1, None)}
        if self.aux_loss and outputs.boxes.shape[0] > 1:
            parts["_aux"] = slice(-1)
        terms: dict[str, Tensor] = {}
        for suffix, layers in parts.items():
            selected = outputs.layers(layers)
            pairs = _Pairs.from_matches(selected, gt, matches.layers(layers))
            for name, term in self._terms(selected, pairs, num_boxes).items():
                terms[name + suffix] = term
        return terms

    def _terms(
        self, outputs: DecoderOutputs, pairs: _Pairs, num_boxes: Tensor
    ) -> dict[str, Tensor]:
        boxes = paddle.gather(outputs.boxes.flatten(0, 2), pairs.queries)
        predicted = split_edges(cxcywh_to_xyxy(boxes))
        target = split_edges(cxcywh_to_xyxy(pairs.boxes))
        if self.use_focal_loss:
            quality = iou(predicted, target).detach()
            class_loss = self._sigmoid_loss(outputs.logits, pairs, quality) / num_boxes
        else:
            class_loss = self._softmax_loss(outputs.logits, pairs)
        scale = pairs.weight / num_boxes
        return {
            "loss_class": class_loss,
            "loss_bbox": (boxes - pairs.boxes).abs().sum() * scale * self.coefficients["bbox"],
            "loss_giou": (1 - generalized_iou(predicted, target)).sum()
            * (scale * self.coefficients["giou"]),
        }

    def _sigmoid_loss(self, logits: Tensor, pairs: _Pairs, quality: Tensor) -> Tensor:
        scores = F.sigmoid(logits)
        assigned, positive = pairs.select(scores), paddle.full_like(quality, pairs.weight)
        if self.use_vfl:
            total = varifocal_loss(scores, assigned, quality, positive)
        else:
            total = focal_loss(scores, assigned, positive, positive, alpha=0.25)
        return total * self.coefficients["class"]

    def _softmax_loss(self, logits: Tensor, pairs: _Pairs) -> Tensor:
        """Weighted cross entropy, summed over layers. Unmatched queries weigh `no_object`."""
        neg_log_probs = -F.log_softmax(logits)
        no_object = neg_log_probs[..., -1].flatten()
        matched = pairs.queries.shape[0] * pairs.weight
        matched_loss = pairs.select(neg_log_probs).sum() * pairs.weight
        matched_as_no_object = paddle.gather(no_object, pairs.queries).sum() * pairs.weight
        unmatched_loss = no_object.sum() - matched_as_no_object
        class_weight, no_object_weight = self.coefficients["class"], self.coefficients["no_object"]
        weight = class_weight * matched + no_object_weight * (no_object.shape[0] - matched)
        total = matched_loss * class_weight + unmatched_loss * no_object_weight
        return total * (logits.shape[0] / (weight or 1))


@register
class DINOLoss(DETRLoss):
    """The name that RT-DETR's configs use. Denoising queries add terms that end in `_dn`."""
