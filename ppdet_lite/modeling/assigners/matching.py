"""Top-k assignment: each object selects anchor points, and each of those takes one object.

Every shape follows from `Targets.counts`, so nothing here synchronises with the device. A batch
has G objects and at most P positive anchor points. Unused rows are padding and have no weight.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import paddle
from paddle import Tensor

from ppdet_lite.batches import Targets
from ppdet_lite.modeling.assigners.parts import OBJECTS_AT_ONCE, in_parts
from ppdet_lite.modeling.boxes import Edges, contains, iou, split_edges
from ppdet_lite.modeling.grid import Grid
from ppdet_lite.modeling.tensors import arange


class DenseOutputs(Protocol):
    """The part of a head's outputs that an assigner reads."""

    @property
    def scores(self) -> Tensor:
        """[B, classes, M]: probabilities."""

    @property
    def grid(self) -> Grid: ...

    def boxes(self) -> Tensor:
        """[B, M, 4]."""

    def boxes_at(self, points: Tensor) -> Tensor:
        """[P, 4], for flat indices into [B, M]."""


class Assignment(NamedTuple):
    """The positive anchor points of a batch. All others are background."""

    points: Tensor  # [P] int64: flat indices into [B, M]
    gt_index: Tensor  # [P] int64: the matched ground truth, as flat indices into [B, N]
    boxes: Tensor  # [P, 4]
    labels: Tensor  # [P] int64
    quality: Tensor  # [P]: the target score; 0 for padding
    valid: Tensor  # [P] float32: 1, or 0 for padding


class Assigner(Protocol):
    def __call__(self, outputs: DenseOutputs, targets: Targets) -> Assignment: ...


class FlatGroundTruth(NamedTuple):
    """A batch's objects without their padding. A batch with none has one row of padding."""

    gt_index: Tensor  # [G]: flat indices into [B, N]
    image: Tensor  # [G]
    edges: Edges  # four of [G, 1]


Selector = Callable[[FlatGroundTruth], tuple[Tensor, Tensor]]
"""Gives each object's candidate points [G, K], as indices within its image, and which to keep."""

Preference = Callable[[Tensor, Edges, Tensor], Tensor]
"""Given P points, and the edges and IoUs of their images' objects, a score [P, N] for each pair.
A point that several objects selected takes the object with the highest."""


def _highest_iou(points: Tensor, edges: Edges, ious: Tensor) -> Tensor:
    return ious


def padded_nonzero(mask: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """`nonzero` with a fixed output size: `size` indices, and which of them are valid."""
    flags = mask.astype("int64")
    # Two equal rows, since the cumulative sum of a single one makes the host wait for a GPU.
    slots = flags.expand([2, -1]).cumsum(axis=1)[0] * flags  # false entries go to slot 0
    unused = paddle.full([size + 1], -1, "int64")
    found = paddle.scatter(unused, slots, arange(mask.shape[0]))[1:]
    indices = found.clip(min=0)
    return indices, indices == found


def group_maxima(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """For each row of `values`, the maximum of all the rows in the same one of `count` groups."""
    rows = arange(values.shape[0])
    maxima = paddle.geometric.send_u_recv(values, rows, groups, reduce_op="max", out_size=count)
    return paddle.gather(maxima, groups)


def gather_image_edges(boxes: Tensor, images: Tensor) -> Edges:
    """For each entry of `images`, the edges of all that image's `boxes` [B, N, 4]."""
    return [paddle.gather(edge, images) for edge in split_edges(boxes)]


def gather_matched(column: Tensor, assignment: Assignment) -> Tensor:
    """From a column [B, N, ...] of the targets, the row [P, ...] of each positive's object."""
    return paddle.gather(column.flatten(0, 1), assignment.gt_index)


def label_scores(scores: Tensor, targets: Targets, gt: FlatGroundTruth) -> Tensor:
    """From `scores` [B, classes, M], those [G, M] of each object's image and class."""
    labels = paddle.gather(targets.labels.flatten(), gt.gt_index)
    return paddle.gather(scores.flatten(0, 1), gt.image * scores.shape[1] + labels)


def match_candidates(
    targets: Targets,
    select: Selector,
    point_boxes: Tensor,
    prefer: Preference = _highest_iou,
    *,
    among_selectors: bool = False,
) -> Assignment:
    """Match each selected anchor point to one object. The quality is the IoU of their boxes.

    `point_boxes` are [B, M, 4], or [M, 4] for all images. A candidate of several objects takes the
    object of its image that it prefers, even one that did not select it. With `among_selectors`,
    it takes the one with the highest IoU of those that did.
    """
    batch_size, max_objects = targets.valid.shape
    size, gt_boxes = point_boxes.shape[-2], targets.boxes.flatten(0, 1)

    def select_points(gt_index: Tensor) -> Sequence[Tensor]:
        image, edges = gt_index // max_objects, paddle.gather(gt_boxes, gt_index).split(4, axis=1)
        candidates, keep = select(FlatGroundTruth(gt_index, image, edges))
        return candidates + (image * size).unsqueeze(1), keep.astype("int64")

    objects, _ = padded_nonzero(targets.valid.flatten(), max(sum(targets.counts), 1))
    candidates, selected = in_parts(select_points, OBJECTS_AT_ONCE * batch_size, objects)
    if not any(targets.counts):
        selected = paddle.zeros_like(selected)
    flat_candidates, zeros = candidates.flatten(), paddle.zeros([batch_size * size], "int64")

    def sum_by_point(values: Tensor) -> Tensor:
        return paddle.scatter(zeros, flat_candidates, values.flatten(), overwrite=False)

    def boxes_of(points: Tensor) -> Tensor:
        if point_boxes.ndim == 2:
            return paddle.gather(point_boxes, points % size)
        return paddle.gather(point_boxes.flatten(0, 1), points)

    if among_selectors:
        candidate_edges = split_edges(boxes_of(flat_candidates).reshape([*candidates.shape, 4]))
        overlaps = iou(candidate_edges, paddle.gather(gt_boxes, objects).split(4, axis=1))
        ranks = ((overlaps + 1) * selected.astype("float32")).flatten()
        has_better_match = ranks < group_maxima(ranks, flat_candidates, batch_size * size)
        selected *= 1 - has_better_match.astype("int64").reshape(selected.shape)
    match_counts = sum_by_point(selected)
    max_positives = sum(min(count * candidates.shape[1], size) for count in targets.counts)
    points, valid = padded_nonzero(match_counts > 0, max(max_positives, 1))
    gt_index, ious = in_parts(
        partial(_choose_objects, targets.boxes, prefer),
        max(OBJECTS_AT_ONCE * batch_size * size // max_objects, 1),
        points,
        points // size,
        boxes_of(points),
        paddle.gather(match_counts, points) > 1,
        paddle.gather(sum_by_point(selected * objects.unsqueeze(1)), points),
    )
    labels, valid = paddle.gather(targets.labels.flatten(), gt_index), valid.astype("float32")
    boxes = paddle.gather(gt_boxes, gt_index)
    return Assignment(points, gt_index, boxes, labels, ious * valid, valid)


def _choose_objects(
    gt_boxes: Tensor,
    prefer: Preference,
    points: Tensor,
    images: Tensor,
    boxes: Tensor,
    is_shared: Tensor,
    only_match: Tensor,
) -> Sequence[Tensor]:
    """Each anchor point's object, as a flat index into [B, N], and its IoU with that object."""
    max_objects, edges = gt_boxes.shape[1], gather_image_edges(gt_boxes, images)
    ious = iou(edges, paddle.split(boxes, 4, axis=1))
    best = prefer(points, edges, ious).argmax(axis=1).clip(min=0)  # a GPU gives -1 for NaN
    gt_index = paddle.where(is_shared, images * max_objects + best, only_match)
    return gt_index, paddle.index_sample(ious, (gt_index % max_objects).unsqueeze(1)).flatten()


def near_center(gt: Edges, centers: Tensor, signed_radii: Tensor) -> Tensor:
    """Whether the center of each box lies in the square around each of `centers` [..., 4]."""
    x1, y1, x2, y2 = gt
    return contains(split_edges(centers + signed_radii), (x1 + x2) * 0.5, (y1 + y2) * 0.5)


def squared_distances(gt: FlatGroundTruth, centers: Tensor) -> Tensor:
    """[G, M], from the center of each object to each of `centers` [M, 4]."""
    x1, y1, x2, y2 = gt.edges
    shape = [x1.shape[0], centers.shape[0]]
    x, y, _, _ = split_edges(centers)
    dx, dy = x.expand(shape) - (x1 + x2) * 0.5, y.expand(shape) - (y1 + y2) * 0.5
    return dx * dx + dy * dy
