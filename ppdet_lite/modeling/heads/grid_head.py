"""What the heads of PicoDet and PP-YOLOE share."""

from __future__ import annotations

from collections.abc import Sequence, Sized
from typing import NamedTuple

import paddle
from paddle import Tensor, nn

from ppdet_lite.batches import Batch, Candidates, Images
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.assigners import Assigner, Assignment
from ppdet_lite.modeling.boxes import to_original_pixels
from ppdet_lite.modeling.grid import GridOutputs
from ppdet_lite.modeling.nms import MultiClassNMS


class Positives(NamedTuple):
    """The predictions at an assignment's cells. Distances are in cells."""

    scores: Tensor  # [P], for the assigned class
    side_logits: Tensor  # [P, 4, bins]
    boxes: Tensor  # [P, 4]
    distances: Tensor  # [P, 4]
    target_distances: Tensor  # [P, 4], not limited to what the bins can express


def positives_of(outputs: GridOutputs, assignment: Assignment) -> Positives:
    centers, steps = outputs.grid.at(assignment.cells)
    side_logits = outputs.side_logits_at(assignment.cells)
    distances = outputs.distances(side_logits)
    return Positives(
        outputs.scores_at(assignment.cells, assignment.labels),
        side_logits,
        centers + distances * steps,
        distances,
        (assignment.boxes - centers) / steps,
    )


def normalizer(assignment: Assignment, batch: Batch) -> Tensor:
    return batch.mean_over_ranks(assignment.quality.sum()).clip(min=1.0)


def join_levels(maps: Sequence[Tensor]) -> Tensor:
    """[B, C, H, W] for each level becomes float32 [B, C, M]."""
    return paddle.concat([level.flatten(2) for level in maps], axis=2).astype("float32")


def join_side_logits(maps: Sequence[Tensor], bins: int) -> Tensor:
    """[B, 4 * bins, H, W] for each level becomes float32 [B, M, 4, bins]."""
    return join_levels(maps).transpose([0, 2, 1]).reshape([0, 0, 4, bins])


def require_stride_per_level(strides: Sized, levels: Sequence[int], key: str) -> None:
    if len(strides) != len(levels):
        raise ConfigError(
            f"the neck gives {len(levels)} levels, so '{key}' needs as many.", key=key
        )


class GridHead(nn.Layer):
    """A head whose `forward(features)` gives `GridOutputs`, and which changes assigner once."""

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

    def assigns_statically(self, batch: Batch) -> bool:
        return batch.epoch < self.static_assigner_epoch

    def assign(self, outputs: GridOutputs, batch: Batch) -> Assignment:
        assigner = self.static_assigner if self.assigns_statically(batch) else self.assigner
        return assigner(outputs, batch.targets)

    def candidates(self, outputs: GridOutputs, images: Images) -> Candidates:
        return Candidates(to_original_pixels(outputs.boxes(), images.scale_factor), outputs.scores)
