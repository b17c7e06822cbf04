"""Make up for the images in which a class is not labelled.

A class that half of a batch labels gives half the gradient that full labels would, so the layers
that all classes share neglect it, and its boxes stay loose. Its losses are therefore divided by the
share of the batch that labels it.
"""

from __future__ import annotations

import paddle
from paddle import Tensor

from ppdet_lite.batches import Batch, Ignored, Images
from ppdet_lite.modeling.boxes import area, split_edges
from ppdet_lite.modeling.priors import image_extent

_MIN_SHARE = 0.25  # so that a few objects cannot take over a step


def weigh_positives(values: Tensor, labels: Tensor, batch: Batch) -> Tensor:
    """The positives' weights or losses, each times the weight of its class in `labels`."""
    if batch.targets.ignored is None:
        return values
    return values * _class_weights(labels, batch.targets.ignored, batch.images)


def weigh_scores(scores: Tensor, labels: Tensor, batch: Batch) -> Tensor:
    """The same `scores`, with their gradient times the weights of `labels`, which broadcast."""
    if batch.targets.ignored is None:
        return scores
    return scores.detach() + weigh_positives(scores - scores.detach(), labels, batch)


def _class_weights(labels: Tensor, ignored: Ignored, images: Images) -> Tensor:
    """The share is one of area, since each tile of a mosaic labels its own classes."""
    boxes = (ignored.boxes / image_extent(*images.image.shape[2:])).clip(0, 1)
    classes = ignored.classes - ignored.classes.min(axis=2, keepdim=True)  # crowds have them all
    unlabelled = (area(split_edges(boxes)).unsqueeze(2) * classes).sum(axis=1).clip(max=1.0)
    shares = (1 - unlabelled.mean(axis=0)).clip(min=_MIN_SHARE)
    return 1 / paddle.gather_nd(shares, labels.unsqueeze(-1))
