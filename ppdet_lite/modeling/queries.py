"""The values passed between the parts of a DETR. Boxes are cx, cy, w, h, normalised to [0, 1]."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import paddle
from numpy.typing import NDArray
from paddle import Tensor


class GroundTruth(NamedTuple):
    """A batch's boxes and labels, padded with zeros to N >= 1 objects per image."""

    boxes: Tensor  # [B, N, 4]
    labels: Tensor  # [B, N]
    counts: tuple[int, ...]

    def is_valid(self) -> NDArray[np.bool_]:
        """[B, N], on the host: false for padding."""
        return np.arange(self.labels.shape[1]) < np.array(self.counts)[:, None]


class DecoderOutputs(NamedTuple):
    """The outputs of Q queries after each of L decoder layers. The last is the prediction."""

    boxes: Tensor  # [L, B, Q, 4] float32
    logits: Tensor  # [L, B, Q, classes] float32; a softmax has one more, for "no object"

    def layers(self, chosen: slice) -> DecoderOutputs:
        return DecoderOutputs(self.boxes[chosen], self.logits[chosen])


class Matches(NamedTuple):
    """M pairs of a query and a ground-truth object for each of L layers, on the host."""

    queries: NDArray[np.int64]  # [L, M]: flat indices into [B, Q]
    gt_index: NDArray[np.int64]  # [L, M]: flat indices into [B, N]

    def layers(self, chosen: slice) -> Matches:
        return Matches(self.queries[chosen], self.gt_index[chosen])


class DenoisingOutputs(NamedTuple):
    """The outputs of the denoising queries: `groups` noisy copies of the ground truth."""

    outputs: DecoderOutputs
    matches: Matches
    groups: int


class TransformerOutputs(NamedTuple):
    main: DecoderOutputs
    denoising: DenoisingOutputs | None = None
    gt: GroundTruth | None = None  # in training, the encoded targets that the loss uses


def top_k(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The `count` highest of `scores` [B, n] and their indices, or all if there are fewer."""
    return paddle.topk(scores, _at_most(count, scores), axis=1)


@paddle.jit.not_to_static
def _at_most(count: int, scores: Tensor) -> int:
    return min(count, scores.shape[1]) if scores.shape[1] > 0 else count


def batch_gather(rows: Tensor, indices: Tensor) -> Tensor:
    """`rows` [B, n, C] at `indices` [B, k]. `take_along_axis` is far slower on a CPU."""
    images = paddle.cumsum(paddle.ones_like(indices[:, :1]), axis=0) - 1
    indices = indices + images * rows.shape[1]
    gathered = paddle.gather(rows.flatten(0, 1), indices.flatten())
    return gathered.reshape([-1, indices.shape[1], rows.shape[2]])
