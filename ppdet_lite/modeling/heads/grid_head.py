"""The base class and helpers of the anchor-free heads of PicoDet and PP-YOLOE."""

from __future__ import annotations

from collections.abc import Sequence, Sized
from typing import NamedTuple

import paddle
from paddle import Tensor, nn

from ppdet_lite.batches import Batch, Candidates, Images
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.assigners.matching import Assigner, Assignment
from ppdet_lite.modeling.boxes import to_original_pixels
from ppdet_lite.modeling.grid import GridOutputs, gather_scores
from ppdet_lite.modeling.nms import MultiClassNMS


class Positives(NamedTuple):
    """The predictions at the positive anchor points. Distances are in strides."""

    scores: Tensor  # [P], for the assigned class
    distance_logits: Tensor  # [P, 4, bins]
    boxes: Tensor  # [P, 4]
    distances: Tensor  # [P, 4]
    target_distances: Tensor  # [P, 4], not clipped to the range of the bins


def gather_positives(outputs: GridOutputs, assignment: Assignment) -> Positives:
    centers, signed_strides = outputs.grid.at(assignment.points)
    distance_logits = outputs.distance_logits_at(assignment.points)
    distances = outputs.distances(distance_logits)
    return Positives(
        gather_scores(outputs.scores, assignment.points, assignment.labels),
        distance_logits,
        centers + distances * signed_strides,
        distances,
        (assignment.boxes - centers) / signed_strides,
    )


def loss_normalizer(assignment: Assignment, batch: Batch) -> Tensor:
    return batch.mean_over_ranks(assignment.quality.sum()).clip(min=1.0)


def join_levels(maps: Sequence[Tensor]) -> Tensor:
    """Concatenate each level's [B, C, H, W] into float32 [B, C, M]."""
    return paddle.concat([level.flatten(2) for level in maps], axis=2).astype("float32")


def join_distance_logits(maps: Sequence[Tensor], bins: int) -> Tensor:
    """Concatenate each level's [B, 4 * bins, H, W] into float32 [B, M, 4, bins]."""
    return join_levels(maps).transpose([0, 2, 1]).reshape([0, 0, 4, bins])


def check_level_count(strides: Sized, levels: Sequence[int], key: str) -> None:
    if len(strides) != len(levels):
        raise ConfigError(
            f"the neck gives {len(levels)} levels, so '{key}' needs as many.", key=key
        )


class GridHead(nn.Layer):
    """A head that returns `GridOutputs`, and switches assigner at `static_assigner_epoch`."""

    def __init__(
        self,
        num_classes: int,
        static_assigner: Assigner,
        assigner: Assigner,
        static_assigner_epoch: int,
        nms: MultiClassNMS,
    ) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.static_assigner = static_assigner
        self.assigner = assigner
        self.static_assigner_epoch = static_assigner_epoch
        self.nms = nms

    def uses_static_assigner(self, batch: Batch) -> bool:
        return batch.epoch < self.static_assigner_epoch

    def assign(self, outputs: GridOutputs, batch: Batch) -> Assignment:
        assigner = self.static_assigner if self.uses_static_assigner(batch) else self.assigner
        return assigner(outputs, batch.targets)

    def candidates(self, outputs: GridOutputs, images: Images) -> Candidates:
        return Candidates(to_original_pixels(outputs.boxes(), images.scale_factor), outputs.scores)
