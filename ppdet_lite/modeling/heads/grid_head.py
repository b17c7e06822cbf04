"""The base class and helpers of the anchor-free heads."""

from __future__ import annotations

from collections.abc import Sequence, Sized
from typing import NamedTuple

import paddle.nn.functional as F
from paddle import Tensor, nn

from ppdet_lite.batches import Batch, Candidates, Images
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.assigners.matching import Assigner, Assignment, DenseOutputs
from ppdet_lite.modeling.boxes import split_edges, to_original_pixels
from ppdet_lite.modeling.grid import GridOutputs, gather_scores
from ppdet_lite.modeling.layers.init import predictor
from ppdet_lite.modeling.losses.class_weights import weigh_positives, weigh_scores
from ppdet_lite.modeling.losses.ignored import ignored_classes, unassigned
from ppdet_lite.modeling.nms import MultiClassNMS
from ppdet_lite.modeling.tensors import arange


class GatedStem(nn.Layer):
    """A channel gate that starts at 0.5, then `conv`. Several stems share the channel `means`."""

    def __init__(self, channels: int, conv: nn.Layer) -> None:
        super().__init__()
        self.fc = predictor(channels, channels, 1, std=0.001)
        self.conv = conv

    def forward(self, x: Tensor, means: Tensor) -> Tensor:
        return self.conv(ops.gate(x, F.sigmoid(self.fc(means))))


class Positives(NamedTuple):
    """The predictions at the positive anchor points. Distances are in strides."""

    scores: Tensor  # [P], for the assigned class
    distance_logits: Tensor  # [P, 4, bins]
    boxes: Tensor  # [P, 4]
    distances: Tensor  # [P, 4]
    target_distances: Tensor  # [P, 4], not clipped to the range of the bins


def check_level_count(strides: Sized, levels: Sequence[int], key: str) -> None:
    if len(strides) != len(levels):
        raise ConfigError(
            f"the neck gives {len(levels)} levels, so '{key}' needs as many.", key=key
        )


class GridHead(nn.Layer):
    """Predicts at each anchor point, and switches assigner at `static_assigner_epoch`."""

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

    def assign(self, outputs: DenseOutputs, batch: Batch) -> Assignment:
        assigner = self.static_assigner if self.uses_static_assigner(batch) else self.assigner
        return assigner(outputs, batch.targets)

    def positives(self, outputs: GridOutputs, assignment: Assignment) -> Positives:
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

    def scores_to_learn(
        self, outputs: DenseOutputs, assignment: Assignment, positive: Tensor, batch: Batch
    ) -> Tensor:
        """The scores, weighted by class, and 0 where ignored: a focal loss has no gradient at 0."""
        if batch.targets.ignored is None:
            return outputs.scores
        images, _, size = outputs.scores.shape
        points = outputs.grid.centers.clip(min=0.5)  # no region holds one on the image's very edge
        is_ignored = ignored_classes(batch.targets.ignored, split_edges(points))
        is_ignored *= unassigned([images, size, 1], assignment.points, positive)
        scores = weigh_scores(outputs.scores, arange(self.num_classes).unsqueeze(1), batch)
        return scores * (1 - is_ignored).transpose([0, 2, 1])

    def loss_normalizer(self, assignment: Assignment, batch: Batch) -> Tensor:
        weights = weigh_positives(assignment.quality, assignment.labels, batch)
        return batch.mean_over_ranks(weights.sum()).clip(min=1.0)

    def candidates(self, outputs: DenseOutputs, images: Images) -> Candidates:
        return Candidates(to_original_pixels(outputs.boxes(), images.scale_factor), outputs.scores)
