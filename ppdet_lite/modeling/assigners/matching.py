"""What the grid assigners share: each object claims a few cells, and disputes are settled.

Every shape follows from `Targets.counts`, so nothing here waits for the device. There are G real
objects in the batch and room for P positive cells; spare rows are marked and carry no weight.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

import paddle
from paddle import Tensor

from ppdet_lite.batches import Targets
from ppdet_lite.modeling.boxes import Edges, edges_of, iou
from ppdet_lite.modeling.grid import GridOutputs


class Assignment(NamedTuple):
    """The positive cells of a batch. All other cells are background."""

    cells: Tensor  # [P] int64, counting on through the batch
    boxes: Tensor  # [P, 4]
    labels: Tensor  # [P] int64
    quality: Tensor  # [P]: the score to learn; 0 in spare rows
    used: Tensor  # [P] float32: 1, or 0 in spare rows


class Assigner(Protocol):
    def __call__(self, outputs: GridOutputs, targets: Targets) -> Assignment: ...


class Objects(NamedTuple):
    """A batch's objects without their padding; a single spare row if it has none."""

    position: Tensor  # [G], in the flattened targets
    image: Tensor  # [G]
    edges: Edges  # four of [G, 1]
    real: Tensor  # [G, 1] bool


class Matches(NamedTuple):
    cells: Tensor  # [P], counting on through the batch
    owners: Tensor  # [P], into the flattened targets
    boxes: Tensor  # [P, 4], the owners'
    labels: Tensor  # [P]
    used: Tensor  # [P] float32

    def with_quality(self, quality: Tensor) -> Assignment:
        return Assignment(self.cells, self.boxes, self.labels, quality * self.used, self.used)


def true_positions(mask: Tensor, room: int) -> tuple[Tensor, Tensor]:
    """`nonzero` at a size known in advance: `room` positions, and which of them are in use."""
    flags = mask.astype("int64")
    slots = paddle.cumsum(flags) * flags  # every false entry lands in slot 0, which is dropped
    numbers = paddle.arange(1, mask.shape[0] + 1)
    found = paddle.scatter(paddle.zeros([room + 1], "int64"), slots, numbers)[1:]
    used = found > 0
    return found - used.astype("int64"), used


def objects_of(targets: Targets) -> Objects:
    index, real = true_positions(targets.valid.flatten(), max(sum(targets.counts), 1))
    boxes = paddle.gather(targets.boxes.flatten(0, 1), index)
    image = index // targets.valid.shape[1]
    return Objects(index, image, paddle.split(boxes, 4, axis=1), real.unsqueeze(1))


def rows_of(boxes: Tensor, images: Tensor) -> Edges:
    """For each entry of `images`, the edges of all that image's `boxes` [B, N, 4]."""
    return [paddle.gather(edge, images) for edge in edges_of(boxes)]


def settle_claims(
    targets: Targets, objects: Objects, wanted: Tensor, claimed: Tensor, cell_boxes: Tensor
) -> Matches:
    """Give every claimed cell one owner.

    `wanted` [G, K] are cells within each object's image, and `claimed` says which of them count.
    A disputed cell goes to the object that its box in `cell_boxes` ([B, M, 4], or [1, M, 4] for
    all images) overlaps most, even if that object did not claim it.
    """
    batch_size, padded = targets.valid.shape
    size = cell_boxes.shape[1]
    places = (wanted + (objects.image * size).unsqueeze(1)).flatten()
    votes = (claimed & objects.real).astype("int64")

    def total_by_cell(values: Tensor) -> Tensor:
        nothing = paddle.zeros([batch_size * size], "int64")
        return paddle.scatter(nothing, places, values.flatten(), overwrite=False)

    claims = total_by_cell(votes)
    room = sum(min(count * wanted.shape[1], size) for count in targets.counts)
    cells, used = true_positions(claims > 0, max(room, 1))
    sole_claimant = paddle.gather(total_by_cell(votes * objects.position.unsqueeze(1)), cells)

    images = cells // size
    flat_boxes = cell_boxes.flatten(0, 1)
    own_boxes = paddle.gather(flat_boxes, cells % flat_boxes.shape[0])
    overlaps = iou(rows_of(targets.boxes, images), paddle.split(own_boxes, 4, axis=1))
    closest = images * padded + overlaps.argmax(axis=1)

    owners = paddle.where(paddle.gather(claims, cells) > 1, closest, sole_claimant)
    boxes = paddle.gather(targets.boxes.flatten(0, 1), owners)
    labels = paddle.gather(targets.labels.flatten(), owners)
    return Matches(cells, owners, boxes, labels, used.astype("float32"))


def squared_distances(objects: Objects, points: Tensor) -> Tensor:
    """[G, M], from the middle of each object to each of `points` [M, 4]."""
    x1, y1, x2, y2 = objects.edges
    shape = [x1.shape[0], points.shape[0]]
    x, y, _, _ = edges_of(points)
    across, down = x.expand(shape) - (x1 + x2) * 0.5, y.expand(shape) - (y1 + y2) * 0.5
    return across * across + down * down


def edges_at(boxes: Tensor, index: Tensor) -> Edges:
    """The edges of `boxes[index]`, each in the shape of `index`."""
    picked = paddle.gather(boxes, index.flatten())
    return edges_of(picked.reshape([*index.shape, 4]))
