"""The base class of distillation methods, and a default that fits any two detectors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import paddle
from paddle import Tensor, nn

from ppdet_lite.batches import Batch, Losses
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.detector import Detector, Outputs
from ppdet_lite.modeling.distillation.features import FeatureLoss, PKDFeatureLoss, resized
from ppdet_lite.modeling.grid import join_levels, join_points
from ppdet_lite.modeling.layers.precision import full_precision
from ppdet_lite.modeling.losses.classification import cross_entropy
from ppdet_lite.modeling.losses.regression import GIoULoss


class Pair(NamedTuple):
    """A student, and its outputs and the teacher's for one batch."""

    model: Detector
    student: Outputs
    teacher: Outputs


class Method(nn.Layer):
    """A constructor takes a `Pair` as an example of the shapes. `forward` gives the whole loss."""

    def forward(self, pair: Pair, batch: Batch) -> Losses:
        own = pair.model.compute_loss(pair.student, batch)
        return Losses(own.terms | self.terms(pair, batch), own.weights)

    def terms(self, pair: Pair, batch: Batch) -> dict[str, Tensor]:
        """The terms that are added to the student's own."""
        raise NotImplementedError


class LevelLosses(nn.Layer):
    """The sum of a feature loss over the levels that both models have."""

    def __init__(
        self, student: Sequence[Tensor], teacher: Sequence[Tensor], loss: Callable[..., FeatureLoss]
    ) -> None:
        super().__init__()
        self.levels = matching_levels(student, teacher)
        self.losses = nn.LayerList(
            loss(student_channels=student[own].shape[1], teacher_channels=teacher[other].shape[1])
            for own, other in self.levels
        )

    def forward(self, student: Sequence[Tensor], teacher: Sequence[Tensor], batch: Batch) -> Tensor:
        pairs = zip(self.levels, self.losses, strict=True)
        return paddle.add_n([loss(student[i], teacher[j], batch) for (i, j), loss in pairs])


class Imitation(Method):
    """The student's neck imitates the teacher's by PKD, which allows them different architectures.

    If both heads predict at anchor points, the teacher's scores and boxes are soft targets too.
    """

    def __init__(self, example: Pair) -> None:
        super().__init__()
        self.features = LevelLosses(example.student.neck, example.teacher.neck, _adapted_pkd)

    def terms(self, pair: Pair, batch: Batch) -> dict[str, Tensor]:
        features = self.features(pair.student.neck, pair.teacher.neck, batch)
        terms = {"loss_distill_feat": features * (5 / len(self.features.levels))}
        if all(hasattr(_box_head(one), "grid") for one in (pair.student, pair.teacher)):
            with full_precision():
                terms |= self._head_terms(pair, batch)
        return terms

    def _head_terms(self, pair: Pair, batch: Batch) -> dict[str, Tensor]:
        student_levels, teacher_levels = zip(*self.features.levels, strict=True)
        sizes = [pair.student.neck[level].shape[2:] for level in student_levels]

        def predictions(outputs: Outputs, levels: Sequence[int]) -> tuple[Tensor, Tensor]:
            def at_sizes(values: Tensor) -> list[Tensor]:
                maps = split_levels(values, outputs)
                return [resized(maps[n], size, "nearest") for n, size in zip(levels, sizes)]  # noqa: B905

            head = _box_head(outputs)
            scores = join_levels(at_sizes(head.scores[:, : pair.model.num_classes]))
            return scores, join_points(at_sizes(head.boxes().transpose([0, 2, 1])))

        scores, boxes = predictions(pair.student, student_levels)
        teacher_scores, teacher_boxes = predictions(pair.teacher, teacher_levels)
        best = teacher_scores.max(axis=1)
        weights = best * best  # no box is trained on the background
        totals = batch.mean_over_ranks(paddle.stack([best.sum(), weights.sum()])).clip(min=1.0)
        return {
            "loss_distill_cls": soft_focal_loss(scores, teacher_scores) / totals[0],
            "loss_distill_box": (GIoULoss(2.0)(boxes, teacher_boxes) * weights).sum() / totals[1],
        }


def matching_levels(student: Sequence[Tensor], teacher: Sequence[Tensor]) -> list[tuple[int, int]]:
    """The indices of the maps with the same stride. If there are none, of the two closest."""

    def octaves(pair: tuple[int, int]) -> float:
        areas = math.prod(student[pair[0]].shape[2:]), math.prod(teacher[pair[1]].shape[2:])
        return abs(math.log2(areas[0] / areas[1])) / 2

    pairs = itertools.product(range(len(student)), range(len(teacher)))
    ranked = sorted(pairs, key=lambda pair: (octaves(pair), abs(pair[0] - pair[1])))
    best = {own: other for own, other in reversed(ranked) if octaves((own, other)) < 0.5}
    return sorted(best.items()) or ranked[:1]


def split_levels(values: Tensor, outputs: Outputs) -> list[Tensor]:
    """From [B, C, M], a map [B, C, H, W] for each level of the neck."""
    sizes = [level.shape[2:] for level in outputs.neck]
    parts = values.split([math.prod(size) for size in sizes], axis=2)
    return [part.reshape([0, 0, *size]) for part, size in zip(parts, sizes, strict=True)]


def soft_focal_loss(scores: Tensor, targets: Tensor) -> Tensor:
    """The quality focal loss with a target for every score, summed."""
    error = scores - targets
    return (cross_entropy(scores, targets) * error * error).sum()


def require_same_outputs(example: Pair, shapes: Callable[[Any], object], family: str) -> None:
    """`shapes` describes a head's outputs, and is None for those of another family."""
    own = shapes(example.student.head)
    if own is None or own != shapes(example.teacher.head):
        raise ConfigError(
            f"This method needs a student and a teacher of {family}, whose heads have the same "
            "outputs. For other models, use --teacher WEIGHTS without --slim_config."
        )


def _box_head(outputs: Outputs) -> Any:
    """A head for masks or keypoints keeps the outputs for its boxes in `detection`."""
    return getattr(outputs.head, "detection", outputs.head)


def _adapted_pkd(student_channels: int, teacher_channels: int) -> FeatureLoss:
    """Maps of one width get an adapter too, since their channels do not correspond."""
    loss = PKDFeatureLoss(teacher_channels, teacher_channels)
    loss.adapter = ops.Conv2D(student_channels, teacher_channels, 1)
    return loss
