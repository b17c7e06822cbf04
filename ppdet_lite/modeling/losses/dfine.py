"""D-FINE's loss (Peng et al., 2025), with DEIM's class loss as an option (Huang et al., 2025)."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Literal

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor

from ppdet_lite.batches import Losses
from ppdet_lite.config import NonNegative, component, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.assigners.hungarian import HungarianMatcher
from ppdet_lite.modeling.losses.classification import cross_entropy_with_logits
from ppdet_lite.modeling.losses.ignored import unassigned
from ppdet_lite.modeling.losses.pairs import (
    Pairs,
    box_losses,
    count_over_ranks,
    named_terms,
    upload_pairs,
)
from ppdet_lite.modeling.losses.regression import DistributionFocalLoss
from ppdet_lite.modeling.queries import (
    DecoderOutputs,
    GroundTruth,
    Matches,
    TransformerOutputs,
    corners,
)

_Term = Literal["class", "bbox", "giou", "fgl", "ddf"]
_COEFFICIENTS: Mapping[_Term, float] = {"class": 1, "bbox": 5, "giou": 2, "fgl": 0.15, "ddf": 1.5}
_VARIFOCAL_ALPHA, _VARIFOCAL_GAMMA, _MAL_GAMMA = 0.75, 2.0, 1.5
_TEMPERATURE = 5.0
_sum_over_edges = DistributionFocalLoss(loss_weight=4)


@register
class DFINELoss:
    """Each layer learns classes from its own matches, and boxes from those of all layers.

    `fgl` is the cross entropy of the edges' distributions. `ddf` distils the last layer's
    distributions into the earlier layers. The class loss is the varifocal one, or with `use_mal`
    the matchability-aware one, which also learns much from matches with a low IoU.
    """

    __inject__ = ("matcher",)
    use_focal_loss = True

    def __init__(
        self,
        matcher: HungarianMatcher = component("HungarianMatcher"),
        loss_coeff: Mapping[_Term, NonNegative] | None = None,
        use_mal: bool = False,
    ) -> None:
        self.matcher, self.use_mal = matcher, use_mal
        self.coefficients = {**_COEFFICIENTS, **(loss_coeff or {})}

    def __call__(
        self, outputs: TransformerOutputs, gt: GroundTruth, mean_over_ranks: Callable[..., Tensor]
    ) -> Losses:
        main, denoising, bins = outputs.main, outputs.denoising, outputs.bins
        if bins is None:
            raise ConfigError("DFINELoss needs a DFINETransformer. Set 'DINOHead.loss: DINOLoss'.")
        matches = self.matcher(main, gt)
        union = _union(matches)
        matched = [(main, matches), (main, union)]
        if denoising:
            matched.append((denoising.outputs, denoising.matches))
        own, shared, *noisy = upload_pairs(matched, gt)
        positives = union.queries.shape[1]
        num_boxes = count_over_ranks(sum(gt.counts), mean_over_ranks)
        num_shared = count_over_ranks(positives, mean_over_ranks)
        roots = math.sqrt(positives), math.sqrt(math.prod(main.boxes.shape[1:3]) - positives)
        matched_weight = roots[0] / sum(roots)
        terms = named_terms({"loss_class": self._class_loss(main, own) / num_boxes})
        terms |= self._box_terms(main, shared, num_shared, bins, matched_weight, "")
        if denoising:
            copies, [pairs] = num_boxes * denoising.groups, noisy
            class_loss = self._class_loss(denoising.outputs, pairs) / copies
            terms |= named_terms({"loss_class": class_loss}, "_dn")
            terms |= self._box_terms(denoising.outputs, pairs, copies, bins, matched_weight, "_dn")
        return Losses(terms)

    def _class_loss(self, outputs: DecoderOutputs, pairs: Pairs) -> Tensor:
        """[L]. Unlike in RT-DETR's varifocal loss, the background's weights get no gradient."""
        logits, ious = outputs.logits, pairs.ious(outputs.boxes)
        scores = F.sigmoid(logits.detach())
        foreground: Tensor | int
        if self.use_mal:
            targets, foreground, background = ious**_MAL_GAMMA, 1, scores**_MAL_GAMMA
        else:
            targets, foreground = ious, ious
            background = scores**_VARIFOCAL_GAMMA * _VARIFOCAL_ALPHA
        if pairs.ignored is not None:
            background = background * (1 - pairs.ignored)
        as_background = cross_entropy_with_logits(logits, paddle.zeros_like(logits)) * background
        as_objects = cross_entropy_with_logits(pairs.select(logits), targets) * foreground
        correction = (as_objects - pairs.select(as_background)).sum(1) * pairs.weight
        return (as_background.flatten(1).sum(1) + correction) * self.coefficients["class"]

    def _box_terms(
        self,
        outputs: DecoderOutputs,
        pairs: Pairs,
        num_boxes: Tensor,
        bins: Tensor,
        matched_weight: float,
        suffix: str,
    ) -> dict[str, Tensor]:
        """Every layer has the same `pairs`. `matched_weight` is theirs in the distillation loss."""
        assert outputs.edge_logits is not None
        layers, count = outputs.edge_logits.shape[0], pairs.boxes.shape[0] // len(outputs.boxes)
        # The first layers' flat indices also fit the fewer layers that have distributions.
        refined = pairs._replace(queries=pairs.queries[: layers * count])
        ious = pairs.ious(outputs.boxes)[-layers:] * pairs.weight
        plain = paddle.gather(outputs.boxes[-layers - 1].flatten(0, 1), pairs.queries[:count])
        targets = _bin_positions(plain.detach(), pairs.boxes[:count], bins).tile([layers, 1])
        entropies = _sum_over_edges(refined.rows(outputs.edge_logits), targets)
        by_layer = box_losses(outputs.boxes, pairs, num_boxes, self.coefficients)
        fgl = (entropies.reshape(ious.shape) * ious).sum(1) / num_boxes
        terms = named_terms(by_layer | {"loss_fgl": fgl * self.coefficients["fgl"]}, suffix)
        if layers > 1:
            ddf = _distillation(
                outputs, pairs.queries[:count], pairs.weight, ious[:-1], matched_weight
            )
            terms[f"loss_ddf{suffix}"] = ddf * self.coefficients["ddf"]
        return terms


def _union(matches: Matches) -> Matches:
    """For every layer, each query that some layer matched, with its most frequent object."""
    pairs, counts = np.unique(np.stack(matches).reshape(2, -1), axis=1, return_counts=True)
    pairs = pairs[:, np.argsort(-counts, kind="stable")]
    _, first = np.unique(pairs[0], return_index=True)
    return Matches(*np.repeat(pairs[:, None, first], len(matches.queries), axis=1))


def _bin_positions(boxes: Tensor, targets: Tensor, bins: Tensor) -> Tensor:
    """[M, 4]: the offsets that take the boxes' edges to the targets', as fractional bin indices."""
    before, after = paddle.split(corners(targets) - corners(boxes), 2, axis=1)
    offsets = paddle.concat([-before, after], axis=1) / boxes[:, 2:].tile([1, 2])
    return ((offsets.unsqueeze(2) - bins[:-1]) / (bins[1:] - bins[:-1])).clip(0, 1).sum(2)


def _distillation(
    outputs: DecoderOutputs, matched: Tensor, weight: float, ious: Tensor, matched_weight: float
) -> Tensor:
    """The KL divergence from the last layer, summed over the others.

    It is weighted by the IoU for the `matched` queries, and by the last score for the rest.
    """
    assert outputs.edge_logits is not None
    log_probabilities = F.log_softmax(outputs.edge_logits.flatten(1, 2) / _TEMPERATURE)
    students, teacher = log_probabilities[:-1], log_probabilities[-1].detach()
    divergences = ((teacher - students) * teacher.exp()).sum([2, 3]) * (_TEMPERATURE**2 / 4)
    scores = F.sigmoid(outputs.logits[-1].detach().max(axis=2)).flatten()
    is_free = unassigned(scores.shape, matched, paddle.full(matched.shape, weight, "float32"))
    of_matched = (paddle.gather(divergences.T, matched) * ious.T).sum() / len(matched)
    of_free = (divergences * (scores * is_free)).sum() / is_free.sum().clip(1)
    return of_matched * matched_weight + of_free * (1 - matched_weight)
