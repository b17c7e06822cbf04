"""A sequence of box heads with rising IoU thresholds (Cai and Vasconcelos, 2018)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn

from ppdet_lite.batches import Batch
from ppdet_lite.config import Blueprint, Count, NonNegative, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.deltas import DeltaWeights, apply_deltas
from ppdet_lite.modeling.detector import ShapeSpec
from ppdet_lite.modeling.heads.bbox import (
    BoxHeadLoss,
    BoxHeadOutputs,
    RoIHead,
    TwoFCHead,
    box_losses,
    make_box_predictors,
)
from ppdet_lite.modeling.layers.precision import full_precision, to_float32
from ppdet_lite.modeling.rois import RoIs, clip_to_sizes, decode_boxes


class StageHeads(nn.LayerList):
    """The base of the lists that hold a head of the class `keys_from` for each stage."""

    @property
    def out_shape(self) -> list[ShapeSpec]:
        return self[0].out_shape

    @classmethod
    def from_config(
        cls,
        section: Mapping[str, Any],
        input_shape: Sequence[ShapeSpec],
        resolution: int,
        stages: int = 1,
    ) -> dict[str, Any]:
        sizes = TwoFCHead.from_config(section, input_shape, resolution)
        return sizes | {"num_cascade_stage": stages}


@register
class CascadeTwoFCHead(StageHeads):
    keys_from = TwoFCHead

    def __init__(self, num_cascade_stage: Count = 3, **inherited: Any) -> None:
        super().__init__(TwoFCHead(**inherited) for _ in range(num_cascade_stage))


@register
class CascadeHead(RoIHead):
    """Each stage refines the boxes of the previous one. The stages' scores are averaged."""

    __shared__ = (*RoIHead.__shared__, "num_cascade_stages")

    def __init__(
        self,
        head: Blueprint[nn.Layer],
        bbox_weight: Sequence[DeltaWeights] = ((10, 10, 5, 5), (20, 20, 10, 10), (30, 30, 15, 15)),
        num_cascade_stages: Count = 3,
        reg_class_agnostic: Literal[True] = True,
        stage_loss_weights: Sequence[NonNegative] | None = None,
        add_gt_as_proposals: Sequence[bool] = (True, False, False),
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        stages = num_cascade_stages
        self.loss_weights = stage_loss_weights or [1 / stages] * stages
        for key, values in {
            "bbox_weight": bbox_weight,
            "stage_loss_weights": self.loss_weights,
            "add_gt_as_proposals": add_gt_as_proposals,
            "the assigner's cascade_iou": self.assigner.cascade_iou,
        }.items():
            if len(values) < stages:
                raise ConfigError(f"{key} needs an entry for each of {stages} stages.", key=key)
        self.adds_gt = add_gt_as_proposals
        self.stage_delta_weights, self.delta_weights = bbox_weight[:stages], bbox_weight[stages - 1]
        self.head: Any = self.build(head, stages=stages)
        if not isinstance(self.head, nn.LayerList):
            raise ConfigError("head needs a part for each stage. Use CascadeTwoFCHead.", key="head")
        self.score_layers, self.delta_layers = [], []
        width = self.head.out_shape[0].channels
        for stage in range(stages):
            score, delta = make_box_predictors(width, self.num_classes, 1)
            self.score_layers.append(self.add_sublayer(f"bbox_score_stage{stage}", score))
            self.delta_layers.append(self.add_sublayer(f"bbox_delta_stage{stage}", delta))

    def forward(self, features: list[Tensor], proposals: RoIs, im_shape: Tensor) -> BoxHeadOutputs:
        rois = proposals
        _, logits, deltas = self._run_stage(0, self.roi_extractor(features, rois))
        scores = F.softmax(logits)
        for stage in range(1, len(self.score_layers)):
            rois = self._refine(stage - 1, rois, deltas, im_shape)
            _, logits, deltas = self._run_stage(stage, self.roi_extractor(features, rois))
            scores = scores + F.softmax(logits)
        return BoxHeadOutputs(rois, scores / len(self.score_layers), deltas)

    def loss(self, features: list[Tensor], proposals: Tensor, batch: Batch) -> BoxHeadLoss:
        """The losses of all stages, with the samples and features of the first."""
        terms: dict[str, Tensor] = {}
        stage_losses = []
        for stage, weights in enumerate(self.stage_delta_weights):
            samples = self.assigner(proposals, batch.targets, stage, add_gt=self.adds_gt[stage])
            rois = self.roi_extractor.distribute(samples.boxes)
            roi_features, logits, deltas = self._run_stage(
                stage, self.roi_extractor.pool(features, rois)
            )
            pooled = samples.select(rois.rows)
            losses = box_losses(logits, deltas, pooled, batch.targets, weights, self.regression)
            for name, value in losses.items():
                terms[f"{name}_stage{stage}"] = value * self.loss_weights[stage]
            stage_losses.append(BoxHeadLoss(terms, samples, rois.rows, roi_features))
            if stage + 1 < len(self.stage_delta_weights):
                proposals = _refine_padded(
                    samples.boxes, rois.rows, deltas, weights, batch.images.im_shape
                )
        return stage_losses[0]

    def _run_stage(self, stage: int, pooled: Tensor) -> tuple[Tensor, ...]:
        """The stage's RoI features, logits and deltas."""
        x = self.head[stage](pooled)
        logits, deltas = self.score_layers[stage](x), self.delta_layers[stage](x)
        return x, to_float32(logits), to_float32(deltas).unsqueeze(1)

    def _refine(self, stage: int, rois: RoIs, deltas: Tensor, im_shape: Tensor) -> RoIs:
        with full_precision():
            boxes = decode_boxes(rois, deltas, self.stage_delta_weights[stage], im_shape)
            return RoIs(boxes.squeeze(1), rois.counts)


def _refine_padded(
    boxes: Tensor, rows: Tensor, deltas: Tensor, weights: DeltaWeights, im_shape: Tensor
) -> Tensor:
    """Apply `deltas` [R, 1, 4] to those `rows` of `boxes` [B, M, 4]. Empty boxes stay empty."""
    with full_precision(), paddle.no_grad():
        zeros = paddle.zeros([boxes.shape[0] * boxes.shape[1], 4], "float32")
        deltas = paddle.scatter(zeros, rows, deltas.squeeze(1)).reshape(boxes.shape)
        return clip_to_sizes(apply_deltas(boxes, deltas, weights), im_shape.unsqueeze(1))
