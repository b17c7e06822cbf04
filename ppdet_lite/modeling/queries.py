"""What the parts of a DETR hand each other. Boxes are centre and size, as shares of the image."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import paddle
from numpy.typing import NDArray
from paddle import Tensor


class Objects(NamedTuple):
    """A batch's labels, padded with zeros to N >= 1 objects an image."""

    boxes: Tensor  # [B, N, 4]
    labels: Tensor  # [B, N]
    counts: tuple[int, ...]

    def is_real(self) -> NDArray[np.bool_]:
        """[B, N], on the host."""
        return np.arange(self.labels.shape[1]) < np.array(self.counts)[:, None]


class Answers(NamedTuple):
    """What each of Q queries says after each of L layers. The last layer is the prediction."""

    boxes: Tensor  # [L, B, Q, 4] float32
    logits: Tensor  # [L, B, Q, classes] float32; a softmax has one more, for "no object"

    def layers(self, chosen: slice) -> Answers:
        return Answers(self.boxes[chosen], self.logits[chosen])


class Matches(NamedTuple):
    """M pairs of a query and an object in each of L layers, on the host."""

    queries: NDArray[np.int64]  # [L, M], counting through [B, Q]
    objects: NDArray[np.int64]  # [L, M], counting through [B, N]

    def layers(self, chosen: slice) -> Matches:
        return Matches(self.queries[chosen], self.objects[chosen])


class Denoised(NamedTuple):
    """The answers of queries that began as `groups` noisy copies of the labels."""

    answers: Answers
    matches: Matches
    groups: int


class Decoded(NamedTuple):
    answers: Answers
    denoised: Denoised | None = None


def corners(boxes: Tensor) -> Tensor:
    centre, size = paddle.split(boxes, 2, axis=-1)
    return paddle.concat([centre - size * 0.5, centre + size * 0.5], axis=-1)


def centre_and_size(boxes: Tensor) -> Tensor:
    first, last = paddle.split(boxes, 2, axis=-1)
    return paddle.concat([(first + last) * 0.5, last - first], axis=-1)


def best(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The greatest `count` of `scores` [B, n] and their places, or all if there are fewer."""
    return paddle.topk(scores, _at_most(count, scores), axis=1)


@paddle.jit.not_to_static
def _at_most(count: int, scores: Tensor) -> int:
    return min(count, scores.shape[1]) if scores.shape[1] > 0 else count


def pick(rows: Tensor, places: Tensor) -> Tensor:
    """Of `rows` [B, n, C], those at `places` [B, k]. `take_along_axis` is far slower on a CPU."""
    images = paddle.cumsum(paddle.ones_like(places[:, :1]), axis=0) - 1
    places = places + images * rows.shape[1]
    picked = paddle.gather(rows.flatten(0, 1), places.flatten())
    return picked.reshape([-1, places.shape[1], rows.shape[2]])
