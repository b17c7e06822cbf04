"""The losses of the DETR family, in which each object is answered by one query."""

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
from ppdet_lite.modeling.boxes import edges_of, generalized_iou, iou
from ppdet_lite.modeling.losses.classification import focal_loss, varifocal_loss
from ppdet_lite.modeling.queries import Answers, Decoded, Matches, Objects, corners

_Term = Literal["class", "bbox", "giou", "no_object"]
_COEFFICIENTS: Mapping[_Term, float] = {"class": 1.0, "bbox": 5.0, "giou": 2.0, "no_object": 0.1}


class _Pairs(NamedTuple):
    """Matches on the device. Where there are none, one that does not count stands in.

    So every parameter gets a gradient on every rank.
    """

    queries: Tensor  # counting through [L, B, Q]
    boxes: Tensor
    labels: Tensor
    weight: float

    @classmethod
    def of(cls, answers: Answers, objects: Objects, matches: Matches) -> _Pairs:
        layers, images, queries, _ = answers.boxes.shape
        starts = np.arange(layers)[:, None] * (images * queries)
        both = np.stack([matches.queries + starts, matches.objects]).reshape(2, -1)
        slots, rows = paddle.to_tensor(both if both.size else [[0], [0]], "int64").unbind()
        boxes = paddle.gather(objects.boxes.flatten(0, 1), rows)
        labels = paddle.gather(objects.labels.flatten(), rows)
        return cls(slots, boxes, labels, weight=float(both.size > 0))

    def select(self, scores: Tensor) -> Tensor:
        """Each pair's entry of `scores` [L, B, Q, classes]."""
        return paddle.gather(scores.flatten(), self.queries * scores.shape[3] + self.labels)


@register
class DETRLoss:
    """Class, L1 and GIoU terms for the last layer; `_aux` sums those of the layers before.

    Classes use a softmax with "no object", or with `use_focal_loss` a sigmoid each, which
    `use_vfl` teaches the box's IoU.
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
        self, decoded: Decoded, objects: Objects, mean_over_ranks: Callable[[Tensor], Tensor]
    ) -> Losses:
        count = mean_over_ranks(paddle.full([], sum(objects.counts), "float32")).clip(1)
        answers = decoded.answers if self.aux_loss else decoded.answers.layers(slice(-1, None))
        terms = self._last_and_earlier(answers, objects, self.matcher(answers, objects), count)
        if decoded.denoised is not None:
            answers, matches, groups = decoded.denoised
            restored = self._last_and_earlier(answers, objects, matches, count * groups)
            terms |= {f"{name}_dn": term for name, term in restored.items()}
        return Losses(terms)

    def _last_and_earlier(
        self, answers: Answers, objects: Objects, matches: Matches, count: Tensor
    ) -> dict[str, Tensor]:
        parts = {"": slice(-1, None)}
        if self.aux_loss and answers.boxes.shape[0] > 1:
            parts["_aux"] = slice(-1)
        terms: dict[str, Tensor] = {}
        for suffix, layers in parts.items():
            some = answers.layers(layers)
            pairs = _Pairs.of(some, objects, matches.layers(layers))
            terms |= {name + suffix: term for name, term in self._terms(some, pairs, count).items()}
        return terms

    def _terms(self, answers: Answers, pairs: _Pairs, count: Tensor) -> dict[str, Tensor]:
        boxes = paddle.gather(answers.boxes.flatten(0, 2), pairs.queries)
        given, wanted = edges_of(corners(boxes)), edges_of(corners(pairs.boxes))
        if self.use_focal_loss:
            quality = iou(given, wanted).detach()
            of_classes = self._sigmoid_loss(answers.logits, pairs, quality) / count
        else:
            of_classes = self._softmax_loss(answers.logits, pairs)
        share = pairs.weight / count
        return {
            "loss_class": of_classes,
            "loss_bbox": (boxes - pairs.boxes).abs().sum() * share * self.coefficients["bbox"],
            "loss_giou": (1 - generalized_iou(given, wanted)).sum()
            * (share * self.coefficients["giou"]),
        }

    def _sigmoid_loss(self, logits: Tensor, pairs: _Pairs, quality: Tensor) -> Tensor:
        scores = F.sigmoid(logits)
        picked, positive = pairs.select(scores), paddle.full_like(quality, pairs.weight)
        if self.use_vfl:
            total = varifocal_loss(scores, picked, quality, positive)
        else:
            total = focal_loss(scores, picked, positive, positive, alpha=0.25)
        return total * self.coefficients["class"]

    def _softmax_loss(self, logits: Tensor, pairs: _Pairs) -> Tensor:
        """The sum over layers of a weighted mean, in which unmatched queries weigh `no_object`."""
        surprise = -F.log_softmax(logits)
        as_nothing = surprise[..., -1].flatten()
        matched = pairs.queries.shape[0] * pairs.weight
        of_objects = pairs.select(surprise).sum() * pairs.weight
        of_rest = as_nothing.sum() - paddle.gather(as_nothing, pairs.queries).sum() * pairs.weight
        one, other = self.coefficients["class"], self.coefficients["no_object"]
        weight = one * matched + other * (as_nothing.shape[0] - matched)
        return (of_objects * one + of_rest * other) * (logits.shape[0] / (weight or 1))


@register
class DINOLoss(DETRLoss):
    """The name that RT-DETR's configs use. Denoising queries add terms that end in `_dn`."""
