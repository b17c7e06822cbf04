"""Contrastive denoising (Zhang et al., 2023): extra queries made from noisy ground truth.

A group holds two copies of each object. The positive copy has little noise, and its target is the
object. The negative copy has more noise, and its target is the background.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import paddle
from numpy.typing import NDArray
from paddle import Tensor

from ppdet_lite.modeling.boxes import cxcywh_to_xyxy, xyxy_to_cxcywh
from ppdet_lite.modeling.queries import DecoderOutputs, DenoisingOutputs, GroundTruth, Matches
from ppdet_lite.modeling.tensors import batch_gather, upload
from ppdet_lite.modeling.transformers.attention import attention_bias

_MAX_OBJECTS = 300  # of one image. Attention takes memory as the square of their number


class NoisyQueries(NamedTuple):
    """D = groups * 2 * N queries per image, or half as many without negative copies."""

    labels: Tensor  # [B, D]
    boxes: Tensor  # [B, D, 4]
    valid: Tensor  # [B, D, 1]: 0 for a copy of padding
    bias: Tensor  # [D + Q, D + Q]: for self-attention among these and the Q other queries
    groups: float  # positive copies for each object of the batch
    matches: Matches  # of one layer

    def with_outputs(self, outputs: DecoderOutputs) -> DenoisingOutputs:
        matches = (np.repeat(side, outputs.boxes.shape[0], axis=0) for side in self.matches)
        return DenoisingOutputs(outputs, Matches(*matches), self.groups)


@dataclass(frozen=True)
class Denoising:
    """Makes as many groups as fit into `copies` positive queries per image, and at least one.

    If an image has over 300 objects, that group is `copies` objects of each image, drawn at random.
    """

    num_classes: int
    copies: int
    label_noise: float
    box_noise: float
    is_contrastive: bool = True  # or a group has no negative copies

    def __call__(self, gt: GroundTruth, other_queries: int) -> NoisyQueries:
        # A batch without objects still gets a group, so that all ranks use the same parameters.
        chosen = _choose_objects(gt, self.copies)
        size, total = chosen.shape[1], sum(gt.counts)
        is_crowded = size < gt.labels.shape[1]
        groups = max(self.copies // size, 1) if total else 1
        kinds = 2 if self.is_contrastive else 1
        source = np.tile(chosen, kinds * groups)
        is_negative = np.arange(source.shape[1]) // size % kinds == 1
        is_valid = source < np.array(gt.counts)[:, None]
        images, positives = np.nonzero(is_valid & ~is_negative)
        query_index = images * source.shape[1] + positives
        gt_index = images * gt.labels.shape[1] + source[images, positives]
        new_labels, shifts, valid, group, *rows = upload(
            self._draw_labels(is_valid.shape),
            self._draw_shifts(is_valid.shape, is_negative),
            is_valid[..., None].astype(np.float32),
            np.repeat(np.arange(groups + 1), [kinds * size] * groups + [other_queries]),
            *([chosen] if is_crowded else []),
        )
        labels, boxes = gt.labels, gt.boxes
        if is_crowded:
            labels = batch_gather(labels.unsqueeze(2), *rows).squeeze(2)
            boxes = batch_gather(boxes, *rows)
        # A group leaks the labels, so only its own queries see it. All see the other queries.
        is_visible = (group == group.unsqueeze(1)) | (group == groups)
        return NoisyQueries(
            paddle.where(new_labels < 0, labels.tile([1, kinds * groups]), new_labels),
            _shift_edges(boxes.tile([1, kinds * groups, 1]), shifts),
            valid,
            attention_bias(is_visible),
            len(positives) / total if total else 1,
            Matches(query_index[None], gt_index[None]),
        )

    def _draw_labels(self, shape: tuple[int, ...]) -> NDArray[np.int64]:
        """A random label for some of the copies, and -1 for those that keep their own."""
        is_replaced = np.random.random(shape) < self.label_noise / 2
        labels = np.random.randint(self.num_classes, size=shape, dtype=np.int64)
        return np.where(is_replaced, labels, -1)

    def _draw_shifts(
        self, shape: tuple[int, ...], is_negative: NDArray[np.bool_]
    ) -> NDArray[np.float32]:
        """For each edge, 0 to 0.5 of the box's size, or for a negative copy 0.5 to 1."""
        magnitudes = np.random.random((*shape, 4)) + is_negative[:, None]
        shifts = magnitudes * np.random.choice([-0.5, 0.5], magnitudes.shape) * self.box_noise
        return shifts.astype(np.float32)


def _choose_objects(gt: GroundTruth, copies: int) -> NDArray[np.int64]:
    """[B, size]: indices into each image's padded objects."""
    most = gt.labels.shape[1]
    size = most if most <= _MAX_OBJECTS else min(most, copies)
    rows = [np.random.permutation(n)[:size] if n > size else np.arange(size) for n in gt.counts]
    return np.array(rows, np.int64)


def _shift_edges(boxes: Tensor, fractions: Tensor) -> Tensor:
    shifts = fractions * boxes[:, :, 2:].tile([1, 1, 2])
    return xyxy_to_cxcywh((cxcywh_to_xyxy(boxes) + shifts).clip(0, 1)).clip(0, 1)
