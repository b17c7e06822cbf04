"""Matched pairs of a query and an object, and the losses that every DETR computes from them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import paddle
from numpy.typing import NDArray
from paddle import Tensor

from ppdet_lite.batches import Ignored
from ppdet_lite.modeling.boxes import Edges, generalized_iou, iou, split_edges
from ppdet_lite.modeling.losses.ignored import ignored_classes, unassigned
from ppdet_lite.modeling.queries import DecoderOutputs, GroundTruth, Matches, corners
from ppdet_lite.modeling.tensors import upload


class Pairs(NamedTuple):
    """M matches for each of L layers, on the device.

    If there are none, a dummy pair has a `weight` of 0. That gives every parameter a gradient on
    every rank.
    """

    queries: Tensor  # [L * M]: flat indices into [L, B, Q]
    objects: Tensor  # [L * M]: flat indices into [B, N]
    boxes: Tensor  # [L * M, 4]
    labels: Tensor  # [L * M]
    counts: list[int]  # of M, for each image in turn
    weight: float
    ignored: Tensor | None  # [L, B, Q, classes]: 1 where a query without a match is not background

    def select(self, scores: Tensor) -> Tensor:
        """[L, M]: each pair's entry of `scores` [L, B, Q, classes]."""
        selected = paddle.gather(scores.flatten(), self.queries * scores.shape[3] + self.labels)
        return selected.reshape([scores.shape[0], -1])

    def rows(self, values: Tensor) -> Tensor:
        """[L * M, ...]: each pair's entry of `values` [L, B, Q, ...]."""
        return paddle.gather(values.flatten(0, 2), self.queries)

    def ious(self, boxes: Tensor) -> Tensor:
        """[L, M], without a gradient, for the predicted `boxes` [L, B, Q, 4]."""
        overlaps = iou(_edges(self.rows(boxes.detach())), _edges(self.boxes))
        return overlaps.reshape([boxes.shape[0], -1])


def _edges(boxes: Tensor) -> Edges:
    return split_edges(corners(boxes))


def count_over_ranks(count: int, mean_over_ranks: Callable[..., Tensor]) -> Tensor:
    """What a loss is divided by: the mean of the ranks' counts, and at least 1."""
    return mean_over_ranks(paddle.full([], count, "float32")).clip(1)


def named_terms(by_layer: Mapping[str, Tensor], suffix: str = "") -> dict[str, Tensor]:
    """Of each loss [L], the last layer's, and as `_aux` the sum of the others."""
    terms = {name + suffix: losses[-1] for name, losses in by_layer.items()}
    earlier = {name: losses for name, losses in by_layer.items() if losses.shape[0] > 1}
    return terms | {f"{name}_aux{suffix}": losses[:-1].sum() for name, losses in earlier.items()}


def box_losses(
    boxes: Tensor, pairs: Pairs, num_boxes: Tensor, coefficients: Mapping[Any, float]
) -> dict[str, Tensor]:
    """The L1 and GIoU losses [L] of the predicted `boxes` [L, B, Q, 4]."""
    by_layer, predicted = [boxes.shape[0], -1], pairs.rows(boxes)
    losses = {
        "bbox": (predicted - pairs.boxes).abs(),
        "giou": 1 - generalized_iou(_edges(predicted), _edges(pairs.boxes)),
    }
    sums = {key: loss.reshape(by_layer).sum(1) / num_boxes for key, loss in losses.items()}
    return {f"loss_{key}": sums[key] * (pairs.weight * coefficients[key]) for key in sums}


def upload_pairs(matched: list[tuple[DecoderOutputs, Matches]], gt: GroundTruth) -> list[Pairs]:
    """The pairs of each set of queries, in one copy to the device."""
    indices = upload(*(side for one in matched for side in _flat_indices(*one)))
    boxes, labels = gt.boxes.flatten(0, 1), gt.labels.flatten()
    sets = zip(matched, indices[::2], indices[1::2], strict=True)
    weight = float(any(gt.counts))
    return [
        Pairs(
            queries,
            objects,
            paddle.gather(boxes, objects),
            paddle.gather(labels, objects),
            _counts(outputs, matches),
            weight,
            None if gt.ignored is None else _ignored_scores(outputs, gt.ignored, queries, weight),
        )
        for (outputs, matches), queries, objects in sets
    ]


def _counts(outputs: DecoderOutputs, matches: Matches) -> list[int]:
    return np.bincount(matches.queries[0] // outputs.boxes.shape[2]).tolist() or [1]


def _ignored_scores(
    outputs: DecoderOutputs, ignored: Ignored, matched: Tensor, weight: float
) -> Tensor:
    layers, images, queries, _ = outputs.boxes.shape
    boxes = corners(outputs.boxes.detach()).transpose([1, 0, 2, 3]).flatten(1, 2)
    is_ignored = ignored_classes(ignored, split_edges(boxes)).reshape([images, layers, queries, -1])
    weights = paddle.full(matched.shape, weight, "float32")
    is_unmatched = unassigned([layers, images, queries, 1], matched, weights)
    return is_ignored.transpose([1, 0, 2, 3]) * is_unmatched


def _flat_indices(outputs: DecoderOutputs, matches: Matches) -> list[NDArray[np.int64]]:
    layers, images, queries, _ = outputs.boxes.shape
    if not matches.queries.size:
        matches = Matches(*np.zeros((2, layers, 1), np.int64))
    starts = np.arange(layers, dtype=np.int64)[:, None] * (images * queries)
    return [(matches.queries + starts).ravel(), matches.gt_index.ravel()]
