"""Contrastive denoising (Zhang et al., 2023): extra queries, made by spoiling the labels.

A group holds two copies of each object. The decoder should restore the first, which is near the
object, and reject the second, which is farther off.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import paddle
from paddle import Tensor

from ppdet_lite.modeling.queries import (
    Answers,
    Denoised,
    Matches,
    Objects,
    centre_and_size,
    corners,
)
from ppdet_lite.modeling.transformers.layers import HIDDEN


class NoisyQueries(NamedTuple):
    """D = groups * 2 * N queries an image."""

    labels: Tensor  # [B, D]
    boxes: Tensor  # [B, D, 4]
    real: Tensor  # [B, D]: 0 for a copy of padding
    groups: int
    matches: Matches  # of one layer

    def attention_bias(self, other_queries: int) -> Tensor:
        """Copies give the labels away, so only their own group sees them. They come first."""
        copies = self.labels.shape[1]
        group = np.pad(np.arange(copies) // (copies // self.groups) + 1, (0, other_queries))
        hidden = (group > 0) & (group != group[:, None])
        return paddle.to_tensor(hidden * np.float32(HIDDEN))

    def answered(self, answers: Answers) -> Denoised:
        matches = (np.repeat(side, answers.boxes.shape[0], axis=0) for side in self.matches)
        return Denoised(answers, Matches(*matches), self.groups)


@dataclass(frozen=True)
class Denoising:
    """Makes as many groups as give the fullest image `copies` near copies, and at least one."""

    num_classes: int
    copies: int
    label_noise: float
    box_noise: float

    def __call__(self, objects: Objects) -> NoisyQueries:
        # A batch without objects still gets a group, so that all ranks use the same parameters.
        width = objects.labels.shape[1]
        groups = max(self.copies // width, 1) if any(objects.counts) else 1
        source = np.tile(np.arange(width), 2 * groups)
        is_far = np.arange(len(source)) // width % 2 == 1
        real = objects.is_real()[:, source]
        images, near = np.nonzero(real & ~is_far)
        return NoisyQueries(
            self._relabelled(objects.labels.tile([1, 2 * groups])),
            self._moved(objects.boxes.tile([1, 2 * groups, 1]), is_far),
            paddle.to_tensor(real.astype(np.float32)),
            groups,
            Matches((images * len(source) + near)[None], (images * width + source[near])[None]),
        )

    def _relabelled(self, labels: Tensor) -> Tensor:
        changes = np.random.random(labels.shape) < self.label_noise / 2
        others = np.random.randint(self.num_classes, size=labels.shape, dtype=np.int64)
        return paddle.where(paddle.to_tensor(changes), paddle.to_tensor(others), labels)

    def _moved(self, boxes: Tensor, is_far: np.ndarray) -> Tensor:
        """Each edge moves by up to half the box's size, or for a far copy by a half to a whole."""
        halves = np.random.random(boxes.shape) + is_far[:, None]
        shares = halves * np.random.choice([-0.5, 0.5], boxes.shape) * self.box_noise
        moves = paddle.to_tensor(shares.astype(np.float32)) * boxes[:, :, 2:].tile([1, 1, 2])
        return centre_and_size((corners(boxes) + moves).clip(0, 1)).clip(0, 1)
