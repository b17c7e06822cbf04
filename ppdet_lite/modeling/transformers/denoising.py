"""Contrastive denoising (Zhang et al., 2023): extra queries made from noisy ground truth.

A group holds two copies of each object. The positive copy has little noise, and its target is the
object. The negative copy has more noise, and its target is the background.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import paddle
from paddle import Tensor

from ppdet_lite.modeling.boxes import cxcywh_to_xyxy, xyxy_to_cxcywh
from ppdet_lite.modeling.queries import DecoderOutputs, DenoisingOutputs, GroundTruth, Matches
from ppdet_lite.modeling.transformers.layers import MASKED_BIAS


class NoisyQueries(NamedTuple):
    """D = groups * 2 * N queries per image."""

    labels: Tensor  # [B, D]
    boxes: Tensor  # [B, D, 4]
    valid: Tensor  # [B, D]: 0 for a copy of padding
    groups: int
    matches: Matches  # of one layer

    def attention_bias(self, other_queries: int) -> Tensor:
        """Hide each group from all other queries, as it leaks the labels. Groups come first."""
        copies = self.labels.shape[1]
        group = np.pad(np.arange(copies) // (copies // self.groups) + 1, (0, other_queries))
        masked = (group > 0) & (group != group[:, None])
        return paddle.to_tensor(masked * np.float32(MASKED_BIAS))

    def with_outputs(self, outputs: DecoderOutputs) -> DenoisingOutputs:
        matches = (np.repeat(side, outputs.boxes.shape[0], axis=0) for side in self.matches)
        return DenoisingOutputs(outputs, Matches(*matches), self.groups)


@dataclass(frozen=True)
class Denoising:
    """Makes as many groups as fit into `copies` positive queries per image, and at least one."""

    num_classes: int
    copies: int
    label_noise: float
    box_noise: float

    def __call__(self, gt: GroundTruth) -> NoisyQueries:
        # A batch without objects still gets a group, so that all ranks use the same parameters.
        max_objects = gt.labels.shape[1]
        groups = max(self.copies // max_objects, 1) if any(gt.counts) else 1
        source = np.tile(np.arange(max_objects), 2 * groups)
        is_negative = np.arange(len(source)) // max_objects % 2 == 1
        valid = gt.is_valid()[:, source]
        images, positives = np.nonzero(valid & ~is_negative)
        query_index = images * len(source) + positives
        gt_index = images * max_objects + source[positives]
        return NoisyQueries(
            self._add_label_noise(gt.labels.tile([1, 2 * groups])),
            self._add_box_noise(gt.boxes.tile([1, 2 * groups, 1]), is_negative),
            paddle.to_tensor(valid.astype(np.float32)),
            groups,
            Matches(query_index[None], gt_index[None]),
        )

    def _add_label_noise(self, labels: Tensor) -> Tensor:
        is_replaced = np.random.random(labels.shape) < self.label_noise / 2
        random_labels = np.random.randint(self.num_classes, size=labels.shape, dtype=np.int64)
        return paddle.where(paddle.to_tensor(is_replaced), paddle.to_tensor(random_labels), labels)

    def _add_box_noise(self, boxes: Tensor, is_negative: np.ndarray) -> Tensor:
        """Shift each edge by 0 to 0.5 of the box's size, or for a negative by 0.5 to 1."""
        magnitudes = np.random.random(boxes.shape) + is_negative[:, None]
        fractions = magnitudes * np.random.choice([-0.5, 0.5], boxes.shape) * self.box_noise
        shifts = paddle.to_tensor(fractions.astype(np.float32)) * boxes[:, :, 2:].tile([1, 1, 2])
        return xyxy_to_cxcywh((cxcywh_to_xyxy(boxes) + shifts).clip(0, 1)).clip(0, 1)
