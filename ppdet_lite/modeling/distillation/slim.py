"""The methods that PaddleDetection's slim configs name, under their names there."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from types import MappingProxyType
from typing import Annotated, Any, Literal

import paddle
import paddle.nn.functional as F
from paddle import Tensor

from ppdet_lite.batches import Batch, Losses
from ppdet_lite.config import Between, NonNegative, Positive, Workspace, component, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.anchor_maps import BOX_FIELDS, AnchorMap
from ppdet_lite.modeling.architectures.one_stage import GFL
from ppdet_lite.modeling.architectures.ppyoloe import PPYOLOEWithAuxHead
from ppdet_lite.modeling.assigners.matching import Assignment
from ppdet_lite.modeling.distillation import features
from ppdet_lite.modeling.distillation.method import (
    LevelLosses,
    Method,
    Pair,
    require_same_outputs,
    soft_focal_loss,
    split_levels,
)
from ppdet_lite.modeling.distillation.regions import valuable_localization_region
from ppdet_lite.modeling.grid import GridOutputs
from ppdet_lite.modeling.heads.gfl import GFLHead
from ppdet_lite.modeling.heads.ppyoloe import PPYOLOEHead
from ppdet_lite.modeling.layers.precision import full_precision
from ppdet_lite.modeling.losses.classification import cross_entropy_with_logits
from ppdet_lite.modeling.losses.ignored import unassigned
from ppdet_lite.modeling.losses.regression import GIoULoss

_PPYOLOE_SCALE = 0.125  # of the whole loss, the student's own included
_PPYOLOE_FEATURE_LOSSES: Mapping[str, Callable[..., features.FeatureLoss]] = {
    "fgd": partial(
        features.FGDFeatureLoss, alpha_fgd=1e-5, beta_fgd=5e-6, gamma_fgd=1e-5, lambda_fgd=5e-8
    ),
    "cwd": features.CWDFeatureLoss,
    "pkd": features.PKDFeatureLoss,
    "mimic": features.MimicFeatureLoss,
}
_NONE: Any = MappingProxyType({})


def slim_method(slim: Workspace, example: Pair) -> Method:
    """The method of a config with `slim: Distill`."""
    config, name = slim.config, slim.config.get("slim_method")
    if name == "LD":
        return LocalizationDistillation(example)
    if not config.get("distill_loss"):
        raise ConfigError("it names no distill_loss.", where=config.origin("slim"))
    loss = slim.blueprint(config["distill_loss"], config.origin("distill_loss"))

    def build(**arguments: Any) -> Any:
        return replace(loss, arguments={**loss.arguments, **arguments})()

    if not issubclass(loss.cls, features.FeatureLoss if name in ("FGD", "CWD") else Method):
        message = f"{loss.cls.__name__} is no loss for 'slim_method: {name or 'null'}'."
        raise ConfigError(message, where=config.origin("distill_loss"))
    if name not in ("FGD", "CWD"):
        return build(example=example)
    levels = len(config.get("distill_loss_name") or example.student.neck)
    return NeckDistillation(example, build, levels, name == "CWD" and type(example.model) is GFL)


class NeckDistillation(Method):
    """A feature loss on the neck's first `levels`, and `with_logits` on their class logits too."""

    def __init__(
        self,
        example: Pair,
        loss: Callable[..., features.FeatureLoss],
        levels: int,
        with_logits: bool,
    ) -> None:
        super().__init__()
        self.neck = LevelLosses(example.student.neck[:levels], example.teacher.neck, loss)
        self.logits = None
        if with_logits:
            require_same_outputs(example, _grid_shapes, "GFL")
            student, teacher = _class_logit_maps(example)
            self.logits = LevelLosses(student[:levels], teacher, loss)

    def terms(self, pair: Pair, batch: Batch) -> dict[str, Tensor]:
        terms = {"loss_distill_feat": self.neck(pair.student.neck, pair.teacher.neck, batch)}
        if self.logits is not None:
            with full_precision():
                terms["loss_distill_cls"] = self.logits(*_class_logit_maps(pair), batch)
        return terms


@register
@dataclass(frozen=True)
class KnowledgeDistillationKLDivLoss:
    """The KL divergence at the temperature `T` (Hinton et al., 2015), averaged over the bins."""

    reduction: Literal["mean"] = "mean"
    loss_weight: NonNegative = 1.0
    T: Annotated[float, Between(1)] = 10.0

    def __call__(self, logits: Tensor, teacher_logits: Tensor) -> Tensor:
        student, teacher = (F.log_softmax(one / self.T) for one in (logits, teacher_logits))
        return (teacher.exp() * (teacher - student)).mean(axis=-1) * (self.T**2 * self.loss_weight)


@register
class LDGFLHead(GFLHead):
    """A GFLHead that also holds the losses of `slim_method: LD`."""

    __inject__ = (*GFLHead.__inject__, "loss_ld", "loss_ld_vlr", "loss_kd")

    def __init__(
        self,
        loss_ld: KnowledgeDistillationKLDivLoss = component("KnowledgeDistillationKLDivLoss"),
        loss_ld_vlr: KnowledgeDistillationKLDivLoss = component("KnowledgeDistillationKLDivLoss"),
        loss_kd: KnowledgeDistillationKLDivLoss = component("KnowledgeDistillationKLDivLoss"),
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        self.loss_ld, self.loss_ld_vlr, self.loss_kd = loss_ld, loss_ld_vlr, loss_kd


class LocalizationDistillation(Method):
    """Each side's distribution, at the positives and around them (Zheng et al., 2022)."""

    def __init__(self, example: Pair) -> None:
        super().__init__()
        if not isinstance(getattr(example.model, "head", None), LDGFLHead):
            raise ConfigError("'slim_method: LD' needs a student with an LDGFLHead.")
        require_same_outputs(example, _grid_shapes, "GFL")

    def terms(self, pair: Pair, batch: Batch) -> dict[str, Tensor]:
        head, student, teacher = pair.model.head, pair.student.head, pair.teacher.head
        with full_precision():
            assignment, (images, _, size) = head.assign(student, batch), student.scores.shape
            points, sides = assignment.points, (student.distance_logits, teacher.distance_logits)
            at_positives = head.loss_ld(*(one.flatten(0, 1).gather(points) for one in sides))
            region = valuable_localization_region(student.grid, batch.targets)
            positive = 1 - unassigned([images, size], points, assignment.valid)
            levels = positive.split(student.grid.level_sizes, axis=1)
            share = paddle.concat([one / one.sum().clip(min=1.0) for one in levels], axis=1)
            classes = (_logits(one.scores).transpose([0, 2, 1]) for one in (student, teacher))
            return {
                "loss_ld": (at_positives.mean(axis=1) * head.weights(student, assignment)[1]).sum(),
                "loss_ld_vlr": (head.loss_ld_vlr(*sides).mean(axis=2) * region).sum() / 4,
                "loss_kd": (head.loss_kd(*classes) * share).sum(),
            }


@register
class DistillPPYOLOELoss(Method):
    """Scores, boxes and features. After ATSS, the teacher's predictions choose the positives."""

    def __init__(
        self,
        example: Pair,
        loss_weight: Mapping[Literal["logits", "feat"], NonNegative] = _NONE,
        logits_distill: bool = True,
        logits_loss_weight: Mapping[Literal["class", "iou", "dfl"], NonNegative] = _NONE,
        logits_ld_distill: bool = False,
        logits_ld_params: Mapping[Literal["weight", "T"], Positive] = _NONE,
        feat_distill: bool = True,
        feat_distiller: Literal["fgd", "cwd", "pkd", "mimic"] = "fgd",
        feat_distill_place: Literal["neck_feats", "backbone_feats"] = "neck_feats",
    ) -> None:
        super().__init__()
        head = getattr(example.model, "yolo_head", None)
        if type(head) is not PPYOLOEHead or isinstance(example.model, PPYOLOEWithAuxHead):
            raise ConfigError("it needs a PP-YOLOE student with a PPYOLOEHead, and no other head.")
        require_same_outputs(example, _grid_shapes, "PP-YOLOE")
        self.logits_weight = loss_weight.get("logits", 4.0) * logits_distill
        self.feature_weight = loss_weight.get("feat", 1.0) * feat_distill
        self.weights = {"class": 1.0, "iou": 2.5, "dfl": 0.5, **logits_loss_weight}
        self.divergence = KnowledgeDistillationKLDivLoss(
            loss_weight=logits_ld_params.get("weight", 20000) * logits_ld_distill,
            T=logits_ld_params.get("T", 10),
        )
        self.place = feat_distill_place.removesuffix("_feats")
        if self.feature_weight:
            loss = partial(_PPYOLOE_FEATURE_LOSSES[feat_distiller], normalize=True)
            self.features = LevelLosses(*self._maps(example), loss)

    def forward(self, pair: Pair, batch: Batch) -> Losses:
        head, student, teacher = pair.model.yolo_head, pair.student.head, pair.teacher.head
        is_static = head.uses_static_assigner(batch)
        with full_precision():
            assignment = head.assign(student if is_static else teacher, batch)
            terms, weights = head.loss(student, batch, assignment=assignment)
            if self.logits_weight:
                normalizer = head.loss_normalizer(assignment, batch)
                logits_loss = self._logits_loss(student, teacher, assignment, normalizer)
                terms["logits_loss"] = logits_loss * self.logits_weight
        if self.feature_weight:
            terms["feat_loss"] = self.features(*self._maps(pair), batch) * self.feature_weight
        return Losses(terms, {name: weights.get(name, 1.0) * _PPYOLOE_SCALE for name in terms})

    def _maps(self, pair: Pair) -> tuple[list[Tensor], list[Tensor]]:
        return getattr(pair.student, self.place), getattr(pair.teacher, self.place)

    def _logits_loss(
        self, student: GridOutputs, teacher: GridOutputs, assignment: Assignment, normalizer: Tensor
    ) -> Tensor:
        points, quality, valid = assignment.points, assignment.quality, assignment.valid
        giou = GIoULoss()(student.boxes_at(points), teacher.boxes_at(points))
        teacher_bins = F.softmax(teacher.distance_logits_at(points))
        dfl = -(teacher_bins * F.log_softmax(student.distance_logits_at(points))).sum([1, 2]) / 4
        boxes = giou * self.weights["iou"] + dfl * self.weights["dfl"]
        # PaddleDetection takes the softmax of probabilities here, and its weight allows for that.
        scores = (one.scores.transpose([0, 2, 1]).flatten(0, 1) for one in (student, teacher))
        divergence = self.divergence(*(one.gather(points) for one in scores))
        return (
            soft_focal_loss(student.scores, teacher.scores) * self.weights["class"] / normalizer
            + (boxes * quality).sum() / quality.sum().clip(min=1e-9)
            + (divergence * valid).sum() / valid.sum().clip(min=1.0)
        )


@register
class DistillYOLOv3Loss(Method):
    """The teacher's objectness weights its boxes and its classes (Mehta and Ozturk, 2018)."""

    def __init__(self, example: Pair, weight: NonNegative = 1000) -> None:
        super().__init__()
        require_same_outputs(example, _anchor_shapes, "YOLOv3")
        self.weight = weight

    def terms(self, pair: Pair, batch: Batch) -> dict[str, Tensor]:
        levels = zip(pair.student.head, pair.teacher.head, strict=True)
        with full_precision():
            losses = [self._of_level(student.logits, teacher.logits) for student, teacher in levels]
            return {"distill_loss": paddle.add_n(losses) * self.weight}

    def _of_level(self, student: Tensor, teacher: Tensor) -> Tensor:
        entropy = cross_entropy_with_logits
        fields = [2, 2, 1, student.shape[2] - BOX_FIELDS - 1]
        offsets, sizes, objectness, classes = student.split(fields, axis=2)
        target_offsets, target_sizes, target_objectness, target_classes = teacher.split(fields, 2)
        boxes = entropy(offsets, F.sigmoid(target_offsets)) + (sizes - target_sizes).abs()
        of_classes = entropy(classes, F.sigmoid(target_classes)).mean(axis=2, keepdim=True)
        weighted = (boxes.sum(axis=2, keepdim=True) + of_classes) * F.sigmoid(target_objectness)
        return (weighted + entropy(objectness, (target_objectness > 0).astype("float32"))).mean()


def _grid_shapes(head: Any) -> object:
    if not isinstance(head, GridOutputs):
        return None
    return head.scores.shape, head.bin_distances.tolist(), head.grid.centers.tolist()


def _anchor_shapes(head: Any) -> object:
    if not (isinstance(head, list) and isinstance(head[0], AnchorMap)):
        return None
    return [(level.logits.shape, level.anchors) for level in head]


def _class_logit_maps(pair: Pair) -> tuple[list[Tensor], list[Tensor]]:
    student, teacher = (split_levels(_logits(one.head.scores), one) for one in pair[1:])
    return student, teacher


def _logits(probabilities: Tensor) -> Tensor:
    return (probabilities + 1e-12).log() - (1 - probabilities + 1e-12).log()
