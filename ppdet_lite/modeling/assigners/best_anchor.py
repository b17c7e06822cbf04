"""YOLOv3's assignment: an object goes to the anchor nearest in shape, in the cell of its centre.

All is computed for each of A anchors and N padded objects, so no shape depends on the data.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import paddle
from paddle import Tensor

from ppdet_lite.batches import Targets
from ppdet_lite.modeling.anchor_maps import AnchorMap
from ppdet_lite.modeling.boxes import edges_of

_SMALLEST_SIDE = 1e-6


class AnchorTargets(NamedTuple):
    """What one level should predict for each object at each of its anchors."""

    cells: Tensor  # [B, A, N] int64, within the level's H * W
    weights: Tensor  # [B, A, N]: the object's, or 0 if this anchor is not its own
    boxes: Tensor  # [B, A, N, 4]: the centre's place in its cell, and log size over the anchor's
    classes: Tensor  # [B, A, N, classes], 0 or 1


class Shapes(NamedTuple):
    """A batch's objects, and how well each fits each of all the anchors."""

    targets: Targets
    centers: Tensor  # [B, N, 2]
    sizes: Tensor  # [B, N, 2]
    fits: Tensor  # [B, anchors, N]: IoU when centred on each other; 0 for padding
    is_best: Tensor  # [B, anchors, N] bool


def shapes_of(targets: Targets, anchors: Sequence[tuple[float, float]]) -> Shapes:
    x1, y1, x2, y2 = edges_of(targets.boxes)
    real = (targets.valid & (x2 > x1) & (y2 > y1) & (targets.weights > 0)).unsqueeze(1)
    sizes = paddle.stack([x2 - x1, y2 - y1], axis=2).clip(min=_SMALLEST_SIDE)
    priors = paddle.to_tensor(anchors, "float32").unsqueeze(1)
    overlap = paddle.minimum(sizes.unsqueeze(1), priors).prod(axis=3)
    union = sizes.prod(axis=2).unsqueeze(1) + priors.prod(axis=2) - overlap
    fits = overlap / union * real.astype("float32")
    is_best = fits.argmax(axis=1, keepdim=True) == paddle.arange(len(anchors)).unsqueeze(1)
    centers = paddle.stack([x1 + x2, y1 + y2], axis=2) / 2
    return Shapes(targets, centers, sizes, fits, is_best & real)


def assign_level(
    shapes: Shapes, level: AnchorMap, mask: Sequence[int], iou_thresh: float
) -> AnchorTargets:
    """`mask` numbers this level's anchors. An object also gets those that fit above `iou_thresh`.

    Of the objects that want one anchor of one cell, the last for which it is the best gets it,
    or else the first. It learns the classes of that first one and of all for which it is the best.
    """
    _, _, fields, height, width = level.logits.shape
    numbers = paddle.to_tensor(mask, "int64")
    is_best = paddle.gather(shapes.is_best.astype("float32"), numbers, axis=1)
    fits_well = (paddle.gather(shapes.fits, numbers, axis=1) > iou_thresh).astype("float32")
    wants = paddle.maximum(is_best, fits_well)

    points = shapes.centers / level.stride
    last_cell = paddle.to_tensor([width - 1, height - 1], "float32")
    corners = paddle.minimum(points.floor().clip(min=0), last_cell)
    cells = (corners[:, :, 1] * width + corners[:, :, 0]).astype("int64")

    together = (cells.unsqueeze(2) == cells.unsqueeze(1)).astype("float32")  # [B, N, N]
    is_first = wants * _none(paddle.matmul(wants, paddle.triu(together, 1)))
    is_last_best = is_best * _none(paddle.matmul(is_best, paddle.tril(together, -1)))
    owns = is_last_best + is_first * _none(paddle.matmul(is_best, together))

    labels = shapes.targets.labels.unsqueeze(2) == paddle.arange(fields - 5)
    taught = paddle.maximum(is_best, is_first).unsqueeze(3) * labels.astype("float32").unsqueeze(1)
    classes = paddle.matmul(together.unsqueeze(1), taught).clip(max=1.0)

    anchors = paddle.to_tensor(level.anchors, "float32").unsqueeze(1)
    log_sizes = paddle.log(shapes.sizes.unsqueeze(1) / anchors)
    places = (points - corners).clip(0, 1).unsqueeze(1).expand_as(log_sizes)
    return AnchorTargets(
        cells.unsqueeze(1).expand(owns.shape),
        owns * shapes.targets.weights.unsqueeze(1),
        paddle.concat([places, log_sizes], axis=3),
        classes,
    )


def _none(counts: Tensor) -> Tensor:
    return (counts == 0).astype("float32")
